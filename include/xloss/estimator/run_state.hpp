#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <xloss/batch/position.hpp>
#include <xloss/estimator/variables.hpp>

namespace xloss::detail {

inline constexpr char optimizer_prefix[] = "xloss.optimizer/";
inline constexpr char hook_prefix[] = "xloss.hook/";
inline constexpr char metric_prefix[] = "xloss.metric/";

/// How far training has come.
struct progress : plan_position {
    std::uint64_t finished = 0;     ///< whether the call that got here has run its hooks' `end`
    std::uint64_t steps_asked = 0;  ///< that call's `steps`, if it gave any
    std::uint64_t last_step = 0;    ///< where that call was to end
};

/// All that a checkpoint holds.
struct run_state {
    const variable_list& variables;
    const std::vector<tensor_ref>& optimizer;
    std::map<std::string, owned_tensor> of_hooks{};
    progress at{};

    std::vector<tensor_ref> tensors() {
        std::vector<tensor_ref> all(variables.begin(), variables.end());
        all.insert(all.end(), optimizer.begin(), optimizer.end());
        for (auto& [name, tensor] : of_hooks) all.push_back(tensor.ref());
        return all;
    }
};

}  // namespace xloss::detail
