#pragma once

#include <type_traits>

#include <xloss/reduction/rules.hpp>
#include <xloss/reduction/share.hpp>

namespace xloss::detail {

/// The handle that some strategy's `run` passes to its function, or a reference to one.
template <class Replica>
concept replica_of_any = strategy_policy<typename std::remove_cvref_t<Replica>::strategy_type>;

/// What `run` takes. `std::invocable` would put six lines of library frames above any error in the step.
template <class Step, class Replica>
concept step_for = requires(Step& step, Replica& replica) {
    step(replica);
};

/// How an error names the collective that adds up a `T`.
template <class T>
inline constexpr const char* collective_name =
    std::is_same_v<T, partial_loss> ? "reduce"
    : std::is_same_v<T, row_count>  ? "a loss's count of its divisor"
                                    : "sum";

}  // namespace xloss::detail
