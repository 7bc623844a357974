#pragma once

#include <cstdint>

#include <xloss/cuda/formation.hpp>

namespace xloss::detail::gpu {

/// A warp's use of the copy engine of compute capability 9.0, which moves a run of aligned vectors on one
/// instruction. The whole warp makes each call.
struct bulk {
#if __CUDA_ARCH__ >= 900
    static constexpr bool exists = true;
#else
    static constexpr bool exists = false;
#endif

    static XLOSS_DEVICE void open() {
        if (lane_in_warp() == 0)
            asm volatile("mbarrier.init.shared.b64 [%0], 32;" ::"r"(counter()) : "memory");
    }

    /// Puts what this thread has done to shared memory before what the engine does to it next.
    static XLOSS_DEVICE void fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

    static XLOSS_DEVICE void fetch(void* image, const void* run, unsigned bytes) {
        if (lane_in_warp() != 0 || bytes == 0) return;
        asm volatile(
            "mbarrier.expect_tx.shared.b64 [%0], %1;"
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%2], [%3], %1, [%0];" ::"r"(
                counter()),
            "r"(bytes), "r"(shared_address(image)), "l"(run)
            : "memory");
    }

    static XLOSS_DEVICE void await_fetches() {
        std::uint64_t phase = 0;
        asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(phase) : "r"(counter()) : "memory");
        for (unsigned done = 0; done == 0;) {
            asm volatile("{ .reg .pred p; mbarrier.try_wait.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                         : "=r"(done)
                         : "r"(counter()), "l"(phase)
                         : "memory");
        }
    }

    /// It returns once the image has been read.
    static XLOSS_DEVICE void write_back(void* run, const void* image, unsigned bytes) {
        if (lane_in_warp() != 0 || bytes == 0) return;
        asm volatile(
            "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
            "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::"l"(run),
            "r"(shared_address(image)), "r"(bytes)
            : "memory");
    }

private:
    static XLOSS_DEVICE unsigned counter() {
        __shared__ std::uint64_t counters[max_block_warps];
        return shared_address(&counters[threadIdx.x / warp_size]);
    }
};

}  // namespace xloss::detail::gpu
