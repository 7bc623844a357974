#pragma once

#include <xloss/support/inline.hpp>

// What every card has, and CUDA C++ has no name for.

namespace xloss::detail::gpu {

/// The most blocks along a grid's y axis.
inline constexpr unsigned max_grid_height = 65535;

/// 2^x in one instruction, within 2 ulp. A subnormal result is flushed to 0.
XLOSS_DEVICE float exp2_approximate(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

}  // namespace xloss::detail::gpu
