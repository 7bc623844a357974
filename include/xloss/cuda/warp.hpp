#pragma once

#include <xloss/support/inline.hpp>

namespace xloss::detail::gpu {

inline constexpr unsigned warp_size = 32;
inline constexpr unsigned whole_warp = 0xffffffff;

XLOSS_DEVICE unsigned lane_in_warp() { return threadIdx.x % warp_size; }

/// The shuffle tells the compiler that the whole warp has one value, and so takes the same branches.
XLOSS_DEVICE unsigned warp_in_block() { return __shfl_sync(whole_warp, threadIdx.x / warp_size, 0); }

XLOSS_DEVICE int lowest_bit(unsigned bits) { return __ffs(static_cast<int>(bits)) - 1; }

/// A place in shared memory as the 32 bits that instructions take.
XLOSS_DEVICE unsigned shared_address(const void* place) {
    return static_cast<unsigned>(__cvta_generic_to_shared(place));
}

/// Combines the values of each group of `lanes` neighbours, a power of two, in a fixed tree. The whole warp
/// calls it, and each thread gets its group's result.
template <class T, class Combine>
XLOSS_DEVICE T fold_warp(T value, unsigned lanes, Combine combine) {
#pragma unroll
    for (unsigned distance = warp_size / 2; distance != 0; distance /= 2) {
        if (distance < lanes) value = combine(value, __shfl_xor_sync(whole_warp, value, distance));
    }
    return value;
}

template <class T>
XLOSS_DEVICE T sum_warp(T value) {
    return fold_warp(value, warp_size, [](T a, T b) { return a + b; });
}

/// The exact sum of a warp's integers.
XLOSS_DEVICE long long sum_warp_exactly(int value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(whole_warp, value >> 16) * 65536LL +
           __reduce_add_sync(whole_warp, value & 0xffff);
#else
    return sum_warp<long long>(value);
#endif
}

}  // namespace xloss::detail::gpu
