#pragma once

#include <xloss/cuda/formation.hpp>

// Replaces the library's header of this name, which is inline PTX.

namespace xloss::detail::gpu {

/// Wide teams copy through this, and narrow ones through the pipeline primitives, so both ways are tested.
struct bulk {
    static constexpr bool exists = true;

    static void open() {}
    static void fence() {}

    static void fetch(void* image, const void* run, unsigned bytes) {
        if (lane_in_warp() == 0) emulator::start_copy(image, run, bytes);
    }

    static void await_fetches() {
        emulator::finish_copies();
        __syncwarp();
    }

    static void write_back(void* run, const void* image, unsigned bytes) {
        fetch(run, image, bytes);
        emulator::finish_copies();
    }
};

}  // namespace xloss::detail::gpu
