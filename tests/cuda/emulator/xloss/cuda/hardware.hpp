#pragma once

#include <cfloat>
#include <cmath>

// Replaces the library's header of this name, which is inline PTX.

namespace xloss::detail::gpu {

/// It is low, so that blocks take several turns even in a small batch.
inline constexpr unsigned max_grid_height = 15;

inline float exp2_approximate(float x) {
    const float power = std::exp2(x);
    return power < FLT_MIN ? 0 : power;
}

}  // namespace xloss::detail::gpu
