#pragma once

#include <xloss/support/inline.hpp>

namespace xloss::detail::gpu {

inline constexpr unsigned warp_size = 32;
inline constexpr unsigned whole_warp = 0xffffffff;
inline constexpr unsigned max_block_warps = 16;

XLOSS_DEVICE unsigned lane_in_warp() { return threadIdx.x % warp_size; }

/// The shuffle tells the compiler that the result is warp-uniform, so that branches on it do not diverge.
XLOSS_DEVICE unsigned warp_in_block() { return __shfl_sync(whole_warp, threadIdx.x / warp_size, 0); }

XLOSS_DEVICE int lowest_bit(unsigned bits) { return __ffs(static_cast<int>(bits)) - 1; }

/// A pointer into shared memory as the 32-bit address that instructions take.
XLOSS_DEVICE unsigned shared_address(const void* pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// A butterfly all-reduce within each run of `lanes` threads, a power of two. The whole warp calls it.
template <class T, class Combine>
XLOSS_DEVICE T warp_reduce(T value, unsigned lanes, Combine combine) {
#pragma unroll
    for (unsigned distance = warp_size / 2; distance != 0; distance /= 2) {
        if (distance < lanes) value = combine(value, __shfl_xor_sync(whole_warp, value, distance));
    }
    return value;
}

template <class T>
XLOSS_DEVICE T warp_sum(T value) {
    return warp_reduce(value, warp_size, [](T a, T b) { return a + b; });
}

/// The sum of a warp's integers, without overflow. The hardware adds in 32 bits, so it gets 16 at a time.
XLOSS_DEVICE long long widening_warp_sum(int value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(whole_warp, value >> 16) * 65536LL +
           __reduce_add_sync(whole_warp, value & 0xffff);
#else
    return warp_sum<long long>(value);
#endif
}

}  // namespace xloss::detail::gpu
