#pragma once

#include <math.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "grid.hpp"

// What nvcc gives to device code. Every mask of a warp's collectives is taken to name all 32 lanes.

#define XLOSS_DEVICE inline
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ thread_local  // which, unlike static, may follow extern

inline std::size_t __cvta_generic_to_shared(const void* place) {
    return reinterpret_cast<std::size_t>(place);
}

inline void __syncthreads() { emulator::sync_block(); }
inline void __syncwarp() { emulator::sync_warp(); }

template <class T>
T __shfl_sync(unsigned /*mask*/, T value, std::int64_t lane) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof value);
    std::memcpy(&value, emulator::all_gather(bits).data() + lane % 32, sizeof value);
    return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned distance) {
    return __shfl_sync(mask, value, threadIdx.x ^ distance);
}

inline unsigned __ballot_sync(unsigned /*mask*/, bool vote) {
    const std::uint64_t* const votes = emulator::all_gather(vote).data();
    unsigned all = 0;
    for (unsigned lane = 0; lane < 32; ++lane) all |= static_cast<unsigned>(votes[lane]) << lane;
    return all;
}

// No other thread runs during these.
template <class T>
T atomicAdd(T* place, T more) {
    return std::exchange(*place, *place + more);
}

template <class T>
T atomicMax(T* place, T other) {
    return std::exchange(*place, *place < other ? other : *place);
}

template <class T>
T atomicCAS(T* place, T expected, T other) {
    return std::exchange(*place, *place == expected ? other : *place);
}

inline void __threadfence_system() {}

inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
inline unsigned max(unsigned a, unsigned b) { return a < b ? b : a; }
inline int __ffs(int bits) { return __builtin_ffs(bits); }

// The build turns contraction off, so that each of these rounds once.
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fsqrt_rn(float a) { return sqrtf(a); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __dmul_rn(double a, double b) { return a * b; }

inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline long long __double_as_longlong(double x) { return std::bit_cast<long long>(x); }
inline double __hiloint2double(int high, int low) {
    return std::bit_cast<double>(std::int64_t{high} << 32 | static_cast<unsigned>(low));
}
