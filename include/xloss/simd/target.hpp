#pragma once

#include <cmath>
#include <cstddef>

#include <xloss/support/inline.hpp>
#include <xloss/support/isa.hpp>

// The size of a register, and its masks. xsimd gives them on x86 and 64-bit Arm. Any other processor gets GNU
// vectors of 128 bits, which its compiler maps to what it has.

#if defined(__SSE2__) || defined(__aarch64__)
// nvcc drops a pack expansion from the shuffle that xsimd 13 and 14 use unless this is defined.
#if defined(__NVCC__) && !defined(XSIMD_WITH_EMULATED)
#define XSIMD_WITH_EMULATED 0
#endif
#include <xsimd/xsimd.hpp>
#endif

namespace xloss::simd::XLOSS_ISA {
namespace detail {

template <class T, std::size_t N>
struct vector_of {
    using type [[gnu::vector_size(N * sizeof(T))]] = T;
};

/// A GNU vector of `N` elements.
template <class T, std::size_t N>
using vector = typename vector_of<T, N>::type;

}  // namespace detail

#if defined(__SSE2__) || defined(__aarch64__)

/// The best instruction set that the compiler's flags allow. A processor with SVE has NEON too.
#if defined(__aarch64__)
using default_arch = xsimd::neon64;
#else
using default_arch = xsimd::default_arch;
#endif

/// Comparing two of `batch` gives `flags`, which have the bitwise operators.
template <class T, class Arch>
struct target {
    using batch = xsimd::batch<T, Arch>;
    using flags = xsimd::batch_bool<T, Arch>;
    static constexpr std::size_t size = batch::size;
    using type = detail::vector<T, size>;

    static XLOSS_INLINE auto bits_of(flags m) { return m.data; }
    static XLOSS_INLINE bool any(flags m) { return xsimd::any(m); }
    static XLOSS_INLINE bool all(flags m) { return xsimd::all(m); }
    static XLOSS_INLINE type select(flags m, type a, type b) {
        return xsimd::select(m, batch(a), batch(b)).data;
    }
    static XLOSS_INLINE type nearbyint(type a) { return xsimd::nearbyint(batch(a)).data; }
};

#else

struct default_arch {};

template <class T, class Arch>
struct target {
    static constexpr std::size_t size = 16 / sizeof(T);
    using type = detail::vector<T, size>;
    using batch = type;
    using flags = decltype(type{} < type{});

    static XLOSS_INLINE auto bits_of(flags m) { return detail::vector<unsigned long long, 2>(m); }
    static XLOSS_INLINE bool any(flags m) { return (bits_of(m)[0] | bits_of(m)[1]) != 0; }
    static XLOSS_INLINE bool all(flags m) { return !any(~m); }
    static XLOSS_INLINE type select(flags m, type a, type b) {
        return type((m & flags(a)) | (~m & flags(b)));
    }
    static XLOSS_INLINE type nearbyint(type a) {
        for (std::size_t lane = 0; lane < size; ++lane) a[lane] = std::nearbyint(a[lane]);
        return a;
    }
};

#endif

}  // namespace xloss::simd::XLOSS_ISA
