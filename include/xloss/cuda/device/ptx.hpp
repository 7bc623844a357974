#pragma once

#include <cstddef>
#include <cstdint>

#include <xloss/cuda/device/warp.hpp>

// The hardware that CUDA C++ has no name for. All inline PTX is here, so the tests' emulator replaces this
// header and no other.

namespace xloss::detail::gpu {

/// The most blocks along a grid's y axis.
inline constexpr unsigned max_grid_height = 65535;

/// What one kernel can write and expect the next to find in the L2 cache.
inline constexpr std::size_t cached_bytes = 16 << 20;

/// Compute capability 9.0 brings the TMA and thread block clusters.
#if __CUDA_ARCH__ >= 900
inline constexpr bool has_sm_90 = true;
#else
inline constexpr bool has_sm_90 = false;
#endif

extern "C" __device__ int __nvvm_reflect(const char* setting);
extern "C" __device__ void xloss_needs_IEEE_arithmetic_so_drop_use_fast_math_and_its_parts();

/// No macro reveals --use_fast_math, but NVVM folds its settings to constants. Under them, a call is left to
/// a function that does not exist, and the assembler's error gives its name. A debug build folds no branch.
XLOSS_DEVICE void require_ieee_arithmetic() {
#ifndef __CUDACC_DEBUG__
    if (__nvvm_reflect("__CUDA_FTZ") || !__nvvm_reflect("__CUDA_PREC_DIV") ||
        !__nvvm_reflect("__CUDA_PREC_SQRT"))
        xloss_needs_IEEE_arithmetic_so_drop_use_fast_math_and_its_parts();
#endif
}

/// 2^x in one instruction, within 2 ulp. A subnormal result is flushed to 0.
XLOSS_DEVICE float exp2_approximate(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/// Bulk copies by the Tensor Memory Accelerator, which moves a run of aligned vectors between global and
/// shared memory on one instruction. The whole warp makes each call, and each warp has its own mbarrier.
class tma {
public:
    static XLOSS_DEVICE void init() {
        if (lane_in_warp() == 0)
            asm volatile("mbarrier.init.shared.b64 [%0], 32;" ::"r"(barrier()) : "memory");
    }

    /// Orders this thread's accesses to shared memory before the TMA's next.
    static XLOSS_DEVICE void fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

    static XLOSS_DEVICE void load(void* shared, const void* global, unsigned bytes) {
        if (lane_in_warp() != 0 || bytes == 0) return;
        asm volatile(
            "mbarrier.expect_tx.shared.b64 [%0], %1;"
            "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%2], [%3], %1, [%0];" ::"r"(
                barrier()),
            "r"(bytes), "r"(shared_address(shared)), "l"(global)
            : "memory");
    }

    static XLOSS_DEVICE void await_loads() {
        std::uint64_t phase = 0;
        asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(phase) : "r"(barrier()) : "memory");
        for (unsigned done = 0; done == 0;) {
            asm volatile("{ .reg .pred p; mbarrier.try_wait.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                         : "=r"(done)
                         : "r"(barrier()), "l"(phase)
                         : "memory");
        }
    }

    /// Returns once `shared` has been read, and may be written again.
    static XLOSS_DEVICE void store(void* global, const void* shared, unsigned bytes) {
        if (lane_in_warp() != 0 || bytes == 0) return;
        asm volatile(
            "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
            "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::"l"(global),
            "r"(shared_address(shared)), "r"(bytes)
            : "memory");
    }

private:
    static XLOSS_DEVICE unsigned barrier() {
        __shared__ std::uint64_t barriers[max_block_warps];
        return shared_address(&barriers[threadIdx.x / warp_size]);
    }
};

/// Rounds of asynchronous stores into a cluster's distributed shared memory. The receiver's mbarrier counts
/// the bytes as they land, which is much quicker than a cluster barrier with its fence over all memory.
/// Before compute capability 9.0 no cluster is launched, and these functions do nothing.
class cluster_channel {
public:
    /// One thread of each block calls it, before a `sync`.
    static XLOSS_DEVICE void init() {
        if constexpr (has_sm_90) {
            asm volatile(
                "mbarrier.init.shared.b64 [%0], 1; mbarrier.init.shared.b64 [%1], 1;" ::"r"(barrier(0)),
                "r"(barrier(1))
                : "memory");
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        }
    }

    static XLOSS_DEVICE void sync(bool fence) {
        if constexpr (has_sm_90) {
            if (fence) asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
            if (!fence) asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
        }
    }

    /// Writes to another block's copy of a shared variable.
    XLOSS_DEVICE void send(unsigned block, float* variable, float value) const {
        if constexpr (has_sm_90) {
            asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(
                             in_block(block, shared_address(variable))),
                         "f"(value), "r"(in_block(block, barrier(round_)))
                         : "memory");
        }
    }

    /// Ends a round by waiting for the `bytes` sent to this block. Every warp must have sent to every block.
    XLOSS_DEVICE void receive(unsigned bytes) {
        if constexpr (has_sm_90) {
            if (threadIdx.x == 0) {
                asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier(round_)),
                             "r"(bytes)
                             : "memory");
            }
            for (unsigned done = 0; done == 0;) {
                asm volatile(
                    "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%1], %2; "
                    "selp.u32 "
                    "%0, 1, 0, p; }"
                    : "=r"(done)
                    : "r"(barrier(round_)), "r"(round_ / 2 % 2)
                    : "memory");
            }
            ++round_;
        }
    }

private:
    /// A block is at most one round ahead of another, so rounds alternate between two mbarriers.
    static XLOSS_DEVICE unsigned barrier(unsigned round) {
        __shared__ std::uint64_t barriers[2];
        return shared_address(&barriers[round % 2]);
    }

    static XLOSS_DEVICE unsigned in_block(unsigned block, unsigned address) {
        asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
        return address;
    }

    unsigned round_ = 0;
};

}  // namespace xloss::detail::gpu
