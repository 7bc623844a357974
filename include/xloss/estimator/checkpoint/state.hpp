#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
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
#include <xloss/estimator/run/replicas.hpp>

// What a checkpoint holds. docs/files.md describes the format, which later versions must go on reading.

namespace xloss::detail {

inline constexpr char optimizer_prefix[] = "xloss.optimizer/";
inline constexpr char hook_prefix[] = "xloss.hook/";
inline constexpr char value_prefix[] = "xloss.value/";
inline constexpr char metric_prefix[] = "xloss.metric/";
inline constexpr char pending_key[] = "xloss.pending";
inline constexpr char last_loss_key[] = "xloss.probe";

/// The work that a step has yet to do after its update. Each value includes the work of the smaller ones.
enum class pending_work : std::uint64_t { nothing, evaluation, hooks_and_evaluation };

/// How far training has come.
struct progress : plan_position {
    std::uint64_t finished = 0;     ///< whether the call that got here has run its hooks' `end`
    std::uint64_t steps_asked = 0;  ///< that call's `steps`, if it gave any
    std::uint64_t last_step = 0;    ///< where that call was to end
    pending_work pending = pending_work::nothing;

    /// The loss of the saved weights on the last step's batch, by which a resume detects a changed loss.
    double last_loss = std::numeric_limits<double>::quiet_NaN();
};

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
bool all_finite(const named_tensor& tensor) {
    // A count vectorises, and a search that stops at the first does not.
    const std::span elements(reinterpret_cast<const T*>(tensor.data), tensor.count());
    return std::count_if(elements.begin(), elements.end(), [](T x) { return !std::isfinite(x); }) == 0;
}

/// Throws if an overflow or a hook has made a trained variable infinite or NaN.
inline void check_finite(const variable& v, std::uint64_t step) {
    if (v.is_frozen()) return;
    if (v.type == dtype_of<float> ? all_finite<float>(v) : all_finite<double>(v)) return;
    fail<non_finite_error>("after step ", step, " the variable \"", v.name,
                           "\" is not finite, and no checkpoint has that value");
}

/// Appends each finite value as a scalar tensor.
inline void append_finite(std::vector<named_tensor>& tensors, const char* prefix,
                          const named_values& values) {
    for (const auto& [name, value] : values) {
        if (std::isfinite(value)) tensors.push_back(scalar_tensor(prefix + name, value));
    }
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
    at.pending = static_cast<pending_work>(file.number(pending_key).value_or(0));
    if (const auto bits = file.number(last_loss_key)) at.last_loss = std::bit_cast<double>(*bits);
    return at;
}

/// The live state of a training run: everything that a checkpoint holds.
struct checkpoint_state {
    const variable_list& variables;
    const std::vector<named_tensor> optimizer;
    std::map<std::string, named_tensor> of_hooks{};
    named_values values{}, metrics{};  ///< of the last step, and of the last evaluation
    progress at{};

    std::vector<named_tensor> tensors() const {
        std::vector<named_tensor> all(variables.begin(), variables.end());
        all.insert(all.end(), optimizer.begin(), optimizer.end());
        for (const auto& [name, tensor] : of_hooks) all.push_back(tensor);
        append_finite(all, value_prefix, values);
        append_finite(all, metric_prefix, metrics);
        return all;
    }

    /// The checkpoint to write, which refers to the live tensors. Throws if a weight is not finite.
    file_contents contents() const {
        for (const variable& v : variables) check_finite(v, at.steps_done);
        metadata meta;
        for (const auto& [key, field] : progress_fields) meta[key] = std::to_string(at.*field);
        if (at.pending != pending_work::nothing)
            meta[pending_key] = std::to_string(static_cast<std::uint64_t>(at.pending));
        if (std::isfinite(at.last_loss))
            meta[last_loss_key] = std::to_string(std::bit_cast<std::uint64_t>(at.last_loss));
        return {tensors(), std::move(meta)};
    }

    /// Throws now, rather than at the next save, if the names do not fit in a file's header.
    void check_storable() const {
        const file_contents all{tensors(), {}};
        // The filler leaves room for the metadata, and for values and metrics that are yet to come.
        safetensors::preamble(safetensors::place(all.stored()), {{"", std::string(16384, ' ')}});
    }

    void read(const weights_file& file) {
        at = read_progress(file);
        file.check_variables(variables);
        file.check_holds(optimizer, "optimizer",
                         [](const std::string& name) { return name.starts_with(optimizer_prefix); });
        for (const variable& each : variables) file.read_into(each);
        for (const named_tensor& each : optimizer) file.read_into(each);
        for (const tensor_header& each : file.tensors()) {
            if (each.name.starts_with(hook_prefix)) of_hooks.emplace(each.name, file.load(each));
        }
        values = file.scalars(value_prefix);
        metrics = file.scalars(metric_prefix);
    }

    /// Gives all ranks the chief's state. It is a collective.
    void take_from_chief(const process_group& ranks) {
        if (ranks.count() == 1) return;
        at = broadcast(ranks, at);
        broadcast_tensors(ranks, variables);
        broadcast_tensors(ranks, optimizer);
        of_hooks = broadcast(ranks, of_hooks);
        values = broadcast(ranks, values);
        metrics = broadcast(ranks, metrics);
    }
};

}  // namespace xloss::detail
