#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <xloss/estimator/hook.hpp>
#include <xloss/estimator/model_folder.hpp>

namespace xloss::detail {

/// The part of training that needs the model's type.
struct training_work {
    std::function<std::string(const batch_step&)> step;  ///< returns what was not finite, or nothing
    const named_values& step_values;
    std::function<const named_values&()> evaluate{};  ///< null under plain `train`
    named_values metric_names{};
};

/// One call of `train`: restores, steps, calls the hooks, evaluates and saves. Each process runs one.
///
/// What it does at a step depends on that step's number and on saved state alone, but for the clock, which
/// only decides when to save. So a run that resumes does what an unbroken one would.
class training_loop {
    using clock = std::chrono::steady_clock;

public:
    /// `plan` has no end. A collective.
    training_loop(const run_config& config, const processes& hosts, run_state& state, const batch_plan& plan,
                  training_work work, std::span<hook* const> hooks)
        : config_(config),
          hosts_(hosts),
          state_(state),
          work_(std::move(work)),
          hooks_(hooks),
          run_(state, plan, hosts.is_chief()) {
        if (work_.evaluate && !work_.metric_names.contains(config.best.name)) {
            fail("the best checkpoint is picked by \"", config.best.name,
                 "\", but the evaluation has only: ", work_.metric_names.names());
        }
        state.at = {plan.position()};
        hosts.on_chief([&] { folder_.emplace(config, state); });
        broadcast_state(hosts, state);
        plan.resume(state.at);  // throws if the data has changed
    }

    /// Trains to `last_step`, or for `steps` if that is not 0.
    void operator()(std::uint64_t steps, std::uint64_t last_step) {
        progress& at = state_.at;
        // Whether the checkpoint is from this very call, which was broken off. It may be from a later call of
        // a program that is run again.
        const bool resumes = step() != 0 && at.finished == 0 && at.steps_asked == steps &&
                             (steps != 0 || at.last_step == last_step);
        if (steps != 0) last_step = resumes ? at.last_step : step() + steps;
        if (step() >= last_step)
            return say(config_.model_dir, " is already at step ", step(),
                       ". Ask for more steps, or use a new folder");
        if (step() != 0) say("resuming ", config_.model_dir, " from step ", step());
        at.finished = 0;
        at.steps_asked = steps;
        at.last_step = last_step;

        const std::uint64_t first_step = summarised_ = step();
        complete_values();
        call(&hook::begin);
        const bool has_begun = goes_on();
        while (goes_on() && (call(&hook::before_step), goes_on())) take_step();

        // A call that takes no step leaves the checkpoint as it is, unless all that it had missed is its end.
        const bool has_news = step() != first_step || (resumes && has_begun);
        if (has_news && work_.evaluate && !evaluation_due()) evaluate();
        if (step() != summarised_) summarise();
        call(&hook::end);
        if (run_.stopping_) say("stopped at step ", step(), ": ", run_.stop_reason_);
        at.finished = 1;
        if (has_news) save();
    }

    /// The evaluation of the last checkpoint, if the loop has made it.
    std::optional<named_values> final_metrics() const {
        return metrics_are_current_ ? std::optional(state_.metrics) : std::nullopt;
    }

private:
    enum vote : unsigned { stop = 1, changed = 2, time_to_save = 4 };

    std::uint64_t step() const { return state_.at.steps_done; }
    bool goes_on() const { return !run_.stopping_ && step() < run_.last_step(); }

    bool evaluation_due() const {
        return config_.evaluation_steps ? falls_on(config_.evaluation_steps, step())
                                        : run_.plan()[step() - 1].ends_epoch();
    }

    /// What the checkpoint has no number for is NaN. Such metrics get a trial, so that a fault in them costs
    /// no training.
    void complete_values() {
        const auto complete = [](named_values& saved, const named_values& names) {
            const std::size_t before = saved.size();
            for (const auto& each : names)
                saved.emplace(each.first, std::numeric_limits<double>::quiet_NaN());
            return saved.size() != before;
        };
        complete(state_.values, work_.step_values);
        if (!work_.evaluate) state_.metrics.clear();
        if (complete(state_.metrics, work_.metric_names)) work_.evaluate();
    }

    void take_step() {
        const std::string fault = work_.step(run_.plan()[step()]);
        if (!fault.empty() && config_.non_finite == on_non_finite::stop) {
            fail<non_finite_error>("at step ", step() + 1, ' ', fault,
                                   ". Training stopped, and no checkpoint has it");
        }
        ++state_.at.steps_done;
        if (!fault.empty()) say("skipped step ", step(), ": ", fault);
        metrics_are_current_ = false;
        state_.values = work_.step_values;

        const bool late =
            config_.checkpoint_seconds && seconds_since(saved_at_) >= *config_.checkpoint_seconds;
        const bool due = (call(&hook::after_step, late ? time_to_save : 0U) & time_to_save) != 0;
        if (falls_on(config_.summary_steps, step())) summarise();
        if (work_.evaluate && evaluation_due()) evaluate();
        // The last step's checkpoint waits for `end`. A resume from an earlier one would miss the stop.
        if ((due || falls_on(config_.checkpoint_steps, step())) && goes_on()) save();
    }

    /// Calls the hooks, and has all processes agree on what they asked for.
    unsigned call(void (hook::*point)(training&), unsigned votes = 0) {
        for (hook* each : hooks_) (each->*point)(run_);
        votes = hosts_.any(votes | (run_.stopping_ ? stop : 0U) |
                           (std::exchange(run_.changed_, false) ? changed : 0U));
        if (votes & stop) run_.request_stop("a hook of another process asked to stop");
        if (votes & changed) {
            hosts_.share(state_.variables);
            metrics_are_current_ = false;
        }
        return votes;
    }

    void evaluate() {
        state_.metrics = work_.evaluate();
        metrics_are_current_ = true;
        hosts_.on_chief([&] { folder_->keep_if_best(); });
        run_.shown_ = &state_.metrics;
        call(&hook::after_evaluation);
        run_.shown_ = &state_.values;
        hosts_.on_chief([&] { folder_->summarise_evaluation(); });
    }

    void summarise() {
        named_values values = state_.values;
        values.emplace("steps_per_second",
                       static_cast<double>(step() - summarised_) / seconds_since(summarised_at_));
        hosts_.on_chief([&] { folder_->summarise_step(values); });
        summarised_ = step();
        summarised_at_ = clock::now();
    }

    void save() {
        hosts_.on_chief([&] { folder_->save_checkpoint(); });
        saved_at_ = clock::now();
    }

    static double seconds_since(clock::time_point then) {
        return std::chrono::duration<double>(clock::now() - then).count();
    }

    template <class... Parts>
    void say(const Parts&... parts) const {
        if (hosts_.is_chief()) notify(config_, "xloss: ", parts...);
    }

    const run_config& config_;
    const processes& hosts_;
    run_state& state_;
    training_work work_;
    std::span<hook* const> hooks_;
    training run_;
    std::optional<model_folder> folder_;  // on the chief
    clock::time_point saved_at_ = clock::now(), summarised_at_ = clock::now();
    std::uint64_t summarised_ = 0;
    bool metrics_are_current_ = false;
};

}  // namespace xloss::detail
