#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include <xloss/batch/position.hpp>
#include <xloss/estimator/values.hpp>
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
struct run_state {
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

}  // namespace xloss::detail
