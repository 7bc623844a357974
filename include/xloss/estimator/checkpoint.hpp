#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <xloss/estimator/config.hpp>
#include <xloss/estimator/processes.hpp>
#include <xloss/estimator/run_state.hpp>
#include <xloss/estimator/values.hpp>
#include <xloss/estimator/weights_file.hpp>

// A run's state as a file. docs/files.md describes it, and later versions must go on reading it.

namespace xloss::detail {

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
inline file_contents checkpoint_of(run_state& state) {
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
inline void check_storable(run_state& state) {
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

inline void read_checkpoint(const weights_file& file, run_state& state) {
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
inline void broadcast_state(const processes& hosts, run_state& state) {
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
