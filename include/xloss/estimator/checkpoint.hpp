#pragma once

#include <algorithm>
#include <array>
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

/// Throws rather than save weights that an overflow or a hook has spoilt.
inline void write_checkpoint(const std::filesystem::path& path, run_state& state) {
    for (const variable& v : state.variables) {
        if (v.role.treatment == variable_role::kept) continue;
        if (v.type == dtype_of<float> ? all_finite<float>(v) : all_finite<double>(v)) continue;
        fail<non_finite_error>("after step ", state.at.steps_done, " the variable \"", v.name,
                               "\" is not finite, so no checkpoint was written");
    }
    metadata meta;
    for (const auto& [key, field] : progress_fields) meta[key] = std::to_string(state.at.*field);
    write_tensors(path, state.tensors(), std::move(meta));
}

inline void read_checkpoint(const weights_file& file, run_state& state) {
    for (const auto& [key, field] : progress_fields) {
        const std::optional<std::uint64_t> number = file.number(key);
        if (!number) {
            fail<std::runtime_error>(
                file.path(), " is no checkpoint: its metadata has no number ", key,
                ". To start from an export, give the estimator a model filled by xl::load_weights");
        }
        state.at.*field = *number;
    }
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
