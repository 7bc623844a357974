#pragma once

#include <cstddef>

#include <xloss/kernel/pass.hpp>

// A stage that only adds up `where(condition, x, 0)`, for conditions on whole rows, is skipped for a block
// whose rows meet none of them. Its sums would be 0, so no bit changes.

namespace xloss::detail::XLOSS_ISA {

/// Whether the stage needs no passes for the `rows` rows of a block, in which case this has left its sums.
template <class P, int Stage, class T, class Waiting>
XLOSS_INLINE bool skip_stage(const T* weights, std::size_t rows, Waiting& spilled) {
    if constexpr (P::value.schedule.is_conditional(P::value.code, Stage)) {
        using V = simd::lanes<T>;
        using sums = members<P, group::reductions, P::value.schedule.first_pass[Stage + 1] - 1>;
        for (std::size_t lane = 0; lane < rows; lane += V::size) {
            V met(0);
            each(sums{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                met = met +
                      V::load(get<instruction_of<P, instruction_of<P, Id>.operands[0]>.operands[0]>(spilled) +
                              lane);
                V(0).store(get<Id>(spilled) + lane);
            });
            const auto counts = (V::iota() < count_in<V>(rows - lane)) & (V::load(weights + lane) != V(0));
            if (any(counts & (met > V(0)))) return false;
        }
        return true;
    }
    return false;
}

}  // namespace xloss::detail::XLOSS_ISA
