#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <xloss/batch/plan.hpp>
#include <xloss/estimator/checkpoint/state.hpp>
#include <xloss/estimator/named_values.hpp>
#include <xloss/estimator/run/undo_log.hpp>
#include <xloss/estimator/schedules.hpp>

namespace xloss::detail::XLOSS_ISA {
class training_loop;
}

namespace xloss {

/// A call of `train`, as its hooks see it. Hooks run between steps, on the calling thread of each process.
class training {
public:
    training(const training&) = delete;

    /// The steps done, over all calls.
    std::uint64_t step() const { return state_.at.steps_done; }

    /// The step at which this call ends, unless a hook stops it.
    std::uint64_t last_step() const { return state_.at.last_step; }

    /// The training data's plan, which has no end. The next step is `plan()[step()]`.
    const batch_plan& plan() const { return plan_; }

    /// Whether this is the process that writes the files.
    bool is_chief() const { return chief_; }

    /// The metrics in `after_evaluation`, and elsewhere the values of the last step.
    const named_values& values() const { return *shown_; }

    /// Adds to `values()`, for the later hooks and the summaries.
    void report(const std::string& name, double value) {
        detail::check_utf8("the name", name);
        shown_->insert_or_assign(name, value);
    }

    /// The last evaluation, with NaN before the first. It is empty under plain `train`.
    const named_values& metrics() const { return state_.metrics; }

    std::vector<std::string> variable_names() const { return state_.variables.names(); }

    /// A variable, as `variable<const float>("weights")`. Without the const it may be changed, until this
    /// call of the hook returns. All processes then take the chief's variables.
    template <class T>
    variable_view<T> variable(std::string_view name) {
        const detail::variable& found = state_.variables.at(name);
        if (!std::is_const_v<T>) will_change(found);
        return detail::view_of<T>(found);
    }

    /// The names of the phases, in their order. One that has none is "".
    std::vector<std::string> phases() const {
        std::vector<std::string> names;
        for (const detail::phase_rate& each : rates_) names.push_back(each.phase);
        return names;
    }

    /// The rate of a phase, by default the first, at the next step.
    double learning_rate(std::optional<std::string_view> phase = {}) const {
        return rates_of(phase)[0](step());
    }

    /// Gives a phase, by default each, this rate in place of its schedule. The checkpoints keep it, and all
    /// processes take the chief's.
    void set_learning_rate(double rate, std::optional<std::string_view> phase = {}) {
        for (detail::phase_rate& each : rates_of(phase)) change_rate(each, rate, 0);
    }

    /// In the same way, multiplies the rate from now on. A schedule keeps its shape.
    void scale_learning_rate(double factor, std::optional<std::string_view> phase = {}) {
        for (detail::phase_rate& each : rates_of(phase))
            change_rate(each, factor * each.fixed, factor * each.scale);
    }

    /// Keeps an object until this call of `train` returns or throws, after its last checkpoint.
    void hold(std::shared_ptr<const void> resource) { held_.push_back(std::move(resource)); }

    /// A number that checkpoints keep. It is `initial` when it is first asked for.
    double& remember(const std::string& key, double initial = 0) {
        const std::string name = detail::hook_prefix + key;
        const bool is_new = !state_.of_hooks.contains(name);
        double& number = saved_tensor({name, detail::dtype_of<double>, {}}).scalar<double>();
        if (is_new) number = initial;
        committed_numbers_.try_emplace(&number, number);
        return number;
    }

    /// Whether `remember` has a number under this key.
    bool remembers(const std::string& key) const {
        return state_.of_hooks.contains(detail::hook_prefix + key);
    }

    /// Keeps a copy of all variables under `key`, in the checkpoints too.
    void keep_variables(const std::string& key) {
        const std::size_t before = state_.of_hooks.size();
        for (const detail::variable& v : state_.variables) {
            const std::size_t kept = state_.of_hooks.size();
            const std::span<std::byte> copy = saved_tensor(header_of_copy(v, key)).bytes();
            if (kept == state_.of_hooks.size()) undo_.keep(copy);
            v.read(0, copy);
        }
        if (before != state_.of_hooks.size()) state_.check_storable();
    }

    /// Goes back to the copy under `key`, if there is one, and says whether there was.
    bool restore_variables(const std::string& key) {
        const auto is_kept = [&](const detail::variable& v) {
            return state_.of_hooks.contains(header_of_copy(v, key).name);
        };
        if (!std::all_of(state_.variables.begin(), state_.variables.end(), is_kept)) return false;
        for (const detail::variable& v : state_.variables) {
            will_change(v);
            v.write(0, saved_tensor(header_of_copy(v, key)).bytes());
        }
        return true;
    }

    /// Ends the call on all processes, once the other hooks have had their turn. The reason is logged.
    void request_stop(std::string reason = "a hook asked to stop") {
        if (!std::exchange(stopping_, true)) stop_reason_ = std::move(reason);
    }

private:
    friend detail::training_loop;

    training(detail::checkpoint_state& state, const batch_plan& steps, std::span<detail::phase_rate> rates,
             bool chief)
        : state_(state), plan_(steps), rates_(rates), chief_(chief) {}

    std::span<detail::phase_rate> rates_of(std::optional<std::string_view> phase) const {
        if (!phase) return rates_;
        for (detail::phase_rate& each : rates_) {
            if (each.phase == *phase) return {&each, 1};
        }
        detail::fail("there is no phase \"", *phase, "\". There are: ",
                     detail::list_names(rates_, [](const auto& each) { return '"' + each.phase + '"'; }));
    }

    static std::string key_of_rate(const detail::phase_rate& rate, const char* field) {
        return "learning_rate(" + rate.phase + "):" + field;
    }

    void change_rate(detail::phase_rate& rate, double fixed, double scale) {
        for (const double number : {fixed, scale}) {
            if (number >= 0 && std::isfinite(number)) continue;
            detail::fail("a hook gave a learning rate or its factor the value ", number,
                         ", but it must be finite and not negative");
        }
        remember(key_of_rate(rate, "fixed"), 0) = rate.fixed = fixed;
        remember(key_of_rate(rate, "scale"), 1) = rate.scale = scale;
        remember(key_of_rate(rate, "first")) = rate.planned(0);
        has_changed_rates_ = true;
    }

    /// Takes up the changes that a checkpoint kept, unless the program now starts from another rate.
    void resume_rates() {
        for (detail::phase_rate& each : rates_) {
            if (!remembers(key_of_rate(each, "scale"))) continue;
            if (remember(key_of_rate(each, "first")) != each.planned(0)) change_rate(each, 0, 1);
            each.fixed = remember(key_of_rate(each, "fixed"));
            each.scale = remember(key_of_rate(each, "scale"));
        }
    }

    /// It is a collective.
    void take_rates_of_chief(const detail::process_group& ranks) {
        for (detail::phase_rate& each : rates_) {
            const double fixed = detail::broadcast(ranks, each.fixed),
                         scale = detail::broadcast(ranks, each.scale);
            if (fixed != each.fixed || scale != each.scale) change_rate(each, fixed, scale);
        }
        has_changed_rates_ = false;
    }

    void will_change(const detail::variable& v) {
        undo_.keep(v.bytes());
        changed_.insert(&v);
    }

    /// Whether the hooks have changed a variable since the last call. Throws if one is no longer finite,
    /// while that can still be rolled back.
    bool take_changes() {
        if (changed_.empty()) return false;
        for (const detail::variable* v : std::exchange(changed_, {})) detail::check_finite(*v, step());
        return true;
    }

    /// Accepts what the hooks have changed so far.
    void commit() {
        undo_.commit();
        added_.clear();
        for (auto& [number, committed] : committed_numbers_) committed = *number;
    }

    /// Undoes what the hooks have changed since the last commit. No hook may run after it.
    void roll_back() {
        undo_.roll_back();
        for (const auto& [number, committed] : committed_numbers_) *number = committed;
        for (const std::string& name : added_) state_.of_hooks.erase(name);
    }

    static detail::tensor_header header_of_copy(const detail::variable& v, const std::string& key) {
        detail::tensor_header header = v.header();
        header.name = detail::hook_prefix + key + '/' + v.name;
        return header;
    }

    /// The hooks' tensor of this name, which is created if there is none.
    const detail::named_tensor& saved_tensor(const detail::tensor_header& header) {
        auto found = state_.of_hooks.find(header.name);
        if (found == state_.of_hooks.end()) {
            detail::check_utf8("the key", header.name);
            found = state_.of_hooks.emplace(header.name, detail::allocate_tensor(header)).first;
            added_.push_back(header.name);
        }
        if (found->second.header() != header)
            detail::fail("hooks keep two different things as \"", header.name, '"');
        return found->second;
    }

    detail::checkpoint_state& state_;
    batch_plan plan_;
    std::span<detail::phase_rate> rates_;
    bool chief_;
    bool has_changed_rates_ = false;
    std::vector<std::shared_ptr<const void>> held_;
    named_values* shown_ = &state_.values;
    std::set<const detail::variable*> changed_;
    bool stopping_ = false;
    std::string stop_reason_;
    detail::undo_log undo_;
    std::vector<std::string> added_;               // the tensors created since the last commit
    std::map<double*, double> committed_numbers_;  // not in the undo log, as a hook may keep a reference
};

/// Derive from it, and pass the object to `train`. At each point the hooks are called in the order given.
/// A hook's members do not outlive the program: state that must survive a resume goes in `run.remember`.
struct hook {
    virtual ~hook() = default;

    /// After the checkpoint is restored, so on a resume too.
    virtual void begin(training& /*run*/) {}
    virtual void before_step(training& /*run*/) {}
    virtual void after_step(training& /*run*/) {}
    virtual void after_evaluation(training& /*run*/) {}

    /// Before the last checkpoint is written. It is not called if training throws.
    virtual void end(training& /*run*/) {}
};

namespace detail {

template <class T>
concept any_hook = std::derived_from<std::remove_cvref_t<T>, hook>;

/// The hook itself, or a copy if it is const, since its members are not.
template <any_hook Hook>
std::conditional_t<std::is_const_v<Hook>, std::remove_const_t<Hook>, Hook&> callable(Hook& given) {
    return given;
}

}  // namespace detail
}  // namespace xloss
