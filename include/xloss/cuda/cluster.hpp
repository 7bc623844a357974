#pragma once

#include <cstdint>

#include <xloss/cuda/warp.hpp>

namespace xloss::detail::gpu {

/// Messages between the shared memories of a cluster's blocks, in rounds. A receiver counts the bytes as they
/// land, which is much quicker than a barrier with its fence over all memory.
///
/// Before compute capability 9.0 no cluster is launched, and these do nothing.
class cluster_mail {
public:
    /// One thread of each block calls it, before a `sync`.
    static XLOSS_DEVICE void open() {
#if __CUDA_ARCH__ >= 900
        asm volatile("mbarrier.init.shared.b64 [%0], 1; mbarrier.init.shared.b64 [%1], 1;" ::"r"(counter(0)),
                     "r"(counter(1))
                     : "memory");
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
    }

    static XLOSS_DEVICE void sync([[maybe_unused]] bool fence) {
#if __CUDA_ARCH__ >= 900
        if (fence) asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
        if (!fence) asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
    }

    /// Writes to another block's copy of a shared variable.
    XLOSS_DEVICE void send([[maybe_unused]] unsigned block, [[maybe_unused]] float* place,
                           [[maybe_unused]] float value) const {
#if __CUDA_ARCH__ >= 900
        asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(
                         in_block(block, shared_address(place))),
                     "f"(value), "r"(in_block(block, counter(round_)))
                     : "memory");
#endif
    }

    /// Ends a round by waiting for all that it sends to this block. Every warp must have sent to every block.
    XLOSS_DEVICE void receive([[maybe_unused]] unsigned bytes) {
#if __CUDA_ARCH__ >= 900
        if (threadIdx.x == 0) {
            asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(counter(round_)),
                         "r"(bytes)
                         : "memory");
        }
        for (unsigned done = 0; done == 0;) {
            asm volatile(
                "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%1], %2; selp.u32 "
                "%0, 1, 0, p; }"
                : "=r"(done)
                : "r"(counter(round_)), "r"(round_ / 2 % 2)
                : "memory");
        }
#endif
        ++round_;
    }

private:
    /// A block is at most one round ahead of another, so two counters take turns.
    static XLOSS_DEVICE unsigned counter(unsigned round) {
        __shared__ std::uint64_t counters[2];
        return shared_address(&counters[round % 2]);
    }

    static XLOSS_DEVICE unsigned in_block([[maybe_unused]] unsigned block, unsigned shared) {
#if __CUDA_ARCH__ >= 900
        asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(shared) : "r"(block));
#endif
        return shared;
    }

    unsigned round_ = 0;
};

}  // namespace xloss::detail::gpu
