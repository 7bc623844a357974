#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <xloss/batch/sampler.hpp>
#include <xloss/estimator/checkpoint/weights_file.hpp>
#include <xloss/estimator/config.hpp>
#include <xloss/estimator/named_values.hpp>
#include <xloss/estimator/run/replicas.hpp>
#include <xloss/estimator/variables.hpp>

namespace xloss::detail {

inline constexpr char optimizer_prefix[] = "xloss.optimizer/";
inline constexpr char hook_prefix[] = "xloss.hook/";
inline constexpr char value_prefix[] = "xloss.value/";
inline constexpr char metric_prefix[] = "xloss.metric/";

/// What is still to do of the last step, after its update. Each includes those before it.
enum class unfinished : std::uint64_t { nothing, evaluation, hooks_and_evaluation };

/// How far training has come.
struct progress : plan_position {
    std::uint64_t finished = 0;     ///< whether the call that got here has run its hooks' `end`
    std::uint64_t steps_asked = 0;  ///< that call's `steps`, if it gave any
    std::uint64_t last_step = 0;    ///< where that call was to end
    unfinished pending = unfinished::nothing;

    /// The loss of the saved weights on the last step's batch, by which a resume notices a changed loss.
    double probe = std::numeric_limits<double>::quiet_NaN();
};

inline void add_finite(std::vector<tensor_ref>& tensors, const char* prefix, named_values& numbers) {
    for (auto& [name, value] : numbers) {
        if (std::isfinite(value)) tensors.push_back(number_tensor(prefix + name, value));
    }
}

/// All that a checkpoint holds.
struct checkpoint_state {
    const variable_list& variables;
    const std::vector<tensor_ref>& optimizer;
    std::map<std::string, owned_tensor> of_hooks{};
    named_values values{}, metrics{};  ///< of the last step, and of the last evaluation
    progress at{};

    std::vector<tensor_ref> tensors() {
        std::vector<tensor_ref> all(variables.begin(), variables.end());
        all.insert(all.end(), optimizer.begin(), optimizer.end());
        for (auto& [name, tensor] : of_hooks) all.push_back(tensor.ref());
        add_finite(all, value_prefix, values);
        add_finite(all, metric_prefix, metrics);
        return all;
    }

    /// Makes room for a saved tensor, if it is one that the model and the optimizers do not settle.
    void admit(const tensor_header& saved) {
        if (saved.name.starts_with(hook_prefix)) of_hooks.emplace(saved.name, saved);
        if (saved.type != dtype_of<double> || !saved.shape.empty()) return;
        const std::string name = saved.name.substr(saved.name.find('/') + 1);
        if (saved.name.starts_with(value_prefix)) values.emplace(name, 0);
        if (saved.name.starts_with(metric_prefix)) metrics.emplace(name, 0);
    }
};

// A run's state as a file. docs/files.md describes it, and later versions must go on reading it.

inline constexpr std::array<std::pair<const char*, std::uint64_t progress::*>, 9> progress_fields{{
    {step_key, &progress::steps_done},
    {"xloss.examples", &progress::examples},
    {"xloss.batch_size", &progress::batch_size},
    {"xloss.remainder", &progress::remainder},
    {"xloss.shuffled", &progress::shuffled},
    {"xloss.seed", &progress::seed},
    {"xloss.finished", &progress::finished},
    {"xloss.steps_asked", &progress::steps_asked},
    {"xloss.last_step", &progress::last_step},
}};

template <std::floating_point T>
bool all_finite(const tensor_ref& tensor) {
    // Counting vectorises, where stopping at the first does not.
    const std::span elements(reinterpret_cast<const T*>(tensor.data), tensor.count());
    return std::count_if(elements.begin(), elements.end(), [](T x) { return !std::isfinite(x); }) == 0;
}

inline constexpr char pending_key[] = "xloss.pending";
inline constexpr char probe_key[] = "xloss.probe";

/// Throws if an overflow or a hook has spoilt a variable that is trained.
inline void check_finite(const variable& v, std::uint64_t step) {
    if (v.role.treatment == variable_role::kept) return;
    if (v.type == dtype_of<float> ? all_finite<float>(v) : all_finite<double>(v)) return;
    fail<non_finite_error>("after step ", step, " the variable \"", v.name,
                           "\" is not finite, and no checkpoint has that value");
}

/// Throws rather than give weights that are not finite.
inline file_contents checkpoint_of(checkpoint_state& state) {
    for (const variable& v : state.variables) check_finite(v, state.at.steps_done);
    metadata meta;
    for (const auto& [key, field] : progress_fields) meta[key] = std::to_string(state.at.*field);
    if (state.at.pending != unfinished::nothing)
        meta[pending_key] = std::to_string(static_cast<std::uint64_t>(state.at.pending));
    if (std::isfinite(state.at.probe))
        meta[probe_key] = std::to_string(std::bit_cast<std::uint64_t>(state.at.probe));
    return {state.tensors(), std::move(meta)};
}

/// Throws now what a save would throw later, if the state's names do not fit in a file.
inline void check_storable(checkpoint_state& state) {
    const file_contents contents{state.tensors(), {}};
    // The filler leaves room for the metadata, and for values and metrics that are yet to come.
    safetensors::preamble(safetensors::place(contents.stored()), {{"", std::string(16384, ' ')}});
}

inline progress read_progress(const weights_file& file) {
    progress at;
    for (const auto& [key, field] : progress_fields) {
        const std::optional<std::uint64_t> number = file.number(key);
        if (!number) {
            fail<std::runtime_error>(file.path(), " is no checkpoint: its metadata has no number ", key,
                                     ". Move it away. To start from an export, give the estimator a model "
                                     "filled by xl::load_weights");
        }
        at.*field = *number;
    }
    at.pending = static_cast<unfinished>(file.number(pending_key).value_or(0));
    if (const auto bits = file.number(probe_key)) at.probe = std::bit_cast<double>(*bits);
    return at;
}

inline void read_checkpoint(const weights_file& file, checkpoint_state& state) {
    state.at = read_progress(file);
    file.check_variables(state.variables);
    file.check_holds(state.optimizer, "optimizer",
                     [](const std::string& name) { return name.starts_with(optimizer_prefix); });
    for (const tensor_header& each : file.tensors()) state.admit(each);
    for (const tensor_ref& each : state.tensors()) file.read(each);
}

/// The value of a metric at a checkpoint that was kept for its evaluation.
inline std::optional<double> read_metric(const weights_file& file, const std::string& name) {
    double value = 0;
    const tensor_ref tensor = number_tensor(metric_prefix + name, value);
    if (std::count(file.tensors().begin(), file.tensors().end(), tensor.header()) == 0) return std::nullopt;
    file.read(tensor);
    return value;
}

/// A checkpoint that is held in memory until it can be written.
class checkpoint_copy {
public:
    explicit checkpoint_copy(const file_contents& original) : meta_(original.meta) {
        for (const tensor_ref& each : original.tensors)
            each.read(0, tensors_.emplace_back(each.header()).ref().bytes());
    }

    /// Of a file, with other metrics.
    checkpoint_copy(const weights_file& file, named_values metrics)
        : meta_(file.meta()), metrics_(std::move(metrics)) {
        for (const tensor_header& each : file.tensors()) {
            if (!each.name.starts_with(metric_prefix)) file.read(tensors_.emplace_back(each).ref());
        }
    }

    file_contents contents() {
        file_contents all{{}, meta_};
        for (owned_tensor& each : tensors_) all.tensors.push_back(each.ref());
        add_finite(all.tensors, metric_prefix, metrics_);
        return all;
    }

private:
    std::vector<owned_tensor> tensors_;
    metadata meta_;
    named_values metrics_;
};

/// A collective: gives all processes the chief's state.
inline void broadcast_state(const processes& hosts, checkpoint_state& state) {
    if (hosts.count() == 1) return;
    state.at = hosts.chiefs(state.at);
    const std::vector<tensor_ref> ours = state.tensors();
    const std::size_t count = hosts.chiefs(ours.size());
    for (std::size_t i = state.variables.size() + state.optimizer.size(); i < count; ++i) {
        const tensor_header mine = hosts.is_chief() ? ours[i].header() : tensor_header{};
        state.admit({hosts.from(0, mine.name), hosts.chiefs(mine.type), hosts.from(0, mine.shape)});
    }
    hosts.share(state.tensors());
}

}  // namespace xloss::detail
