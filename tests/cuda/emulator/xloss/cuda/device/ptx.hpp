#pragma once

#include <cfloat>
#include <cmath>

#include <xloss/cuda/device/warp.hpp>

// Replaces the library's header of this name, which is inline PTX.

namespace xloss::detail::gpu {

/// It is low, so that blocks take several turns even in a small batch.
inline constexpr unsigned max_grid_height = 15;

/// Likewise, so that a sweep's terms come in several chunks.
inline constexpr std::size_t cached_bytes = 4096;

/// So whole warps copy through `tma` and subwarps through the pipeline primitives, and both ways are tested.
inline constexpr bool has_sm_90 = true;

inline void require_ieee_arithmetic() {}

inline float exp2_approximate(float x) {
    const float power = std::exp2(x);
    return power < FLT_MIN ? 0 : power;
}

struct tma {
    static void init() {}
    static void fence() {}

    static void load(void* shared, const void* global, unsigned bytes) {
        if (lane_in_warp() == 0) emulator::start_copy(shared, global, bytes);
    }

    static void await_loads() {
        emulator::finish_copies();
        __syncwarp();
    }

    static void store(void* global, const void* shared, unsigned bytes) {
        load(global, shared, bytes);
        emulator::finish_copies();
    }
};

/// The emulated runtime refuses to launch a cluster, so nothing calls these.
struct cluster_channel {
    static void init() {}
    static void sync(bool /*fence*/) {}
    static void send(unsigned /*block*/, float* /*variable*/, float /*value*/) {}
    static void receive(unsigned /*bytes*/) {}
};

}  // namespace xloss::detail::gpu
