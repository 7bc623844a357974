#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <xloss/simd/strict.hpp>
#include <xloss/simd/target.hpp>
#include <xloss/support/inline.hpp>
#include <xloss/support/isa.hpp>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace xloss::simd::XLOSS_ISA {

/// Whether `fma` rounds once.
#if defined(__FMA__) || defined(__AVX512F__) || defined(__aarch64__) || \
    (!defined(__SSE2__) && defined(__FP_FAST_FMA))
constexpr bool has_fma = true;
#else
constexpr bool has_fma = false;
#endif

/// How many vector registers there are.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int register_count = 32;
#else
constexpr int register_count = 16;
#endif

/// The types that lanes compute in.
template <class T>
concept real = std::same_as<T, float> || std::same_as<T, double>;

namespace detail {

/// One register of `T`, and the operations on it whose meaning xsimd leaves to the target or to its version.
template <real T, class Arch, class = std::make_index_sequence<target<T, Arch>::size>>
struct native;

template <real T, class Arch, std::size_t... L>
struct native<T, Arch, std::index_sequence<L...>> : target<T, Arch> {
    static constexpr std::size_t size = sizeof...(L);
    static constexpr std::size_t bytes = size * sizeof(T);
    static constexpr bool single = std::same_as<T, float>;

    using value_type = T;
    using word = std::conditional_t<single, std::uint32_t, std::uint64_t>;
    using type = vector<T, size>;
    template <std::size_t>
    using nth = type;  // spells a pack of registers
    using bits = vector<word, size>;
    using base = target<T, Arch>;
    using typename base::flags;

    static constexpr word sign = word{1} << (8 * sizeof(T) - 1);

    static XLOSS_INLINE type broadcast(T value) { return type{(void(L), value)...}; }
    static XLOSS_INLINE type iota(std::size_t first) { return type{static_cast<T>(first + L)...}; }

    /// An optimisation barrier. It hides where a value came from, so that the compiler cannot fuse it into an
    /// addition here and not there. On x86, Arm and POWER it emits no instruction.
    static XLOSS_INLINE type rounded(type a) {
#if defined(__aarch64__)
        asm("" : "+w"(a));
#elif defined(__AVX512F__)
        asm("" : "+v"(a));
#elif defined(__FMA__) || defined(__FMA4__)
        asm("" : "+x"(a));
#elif defined(__VSX__)
        asm("" : "+wa"(a));
#elif !defined(__SSE2__)
        asm("" : "+m"(a));
#endif
        return a;
    }

    /// The result of a comparison. g++ 12.2 may spill an AVX-512 mask as one byte and load it as four, when
    /// it has merged the comparison with a zero extension. This barrier keeps those apart.
    static XLOSS_INLINE flags compared(flags m) {
#if defined(__AVX512F__) && !defined(__clang__) && !defined(__NVCC__)
        if constexpr (bytes == 64) asm("" : "+k"(m.data));
#endif
        return m;
    }

    static XLOSS_INLINE type keep(flags m, type a) {
        if constexpr (bytes == 64) {
            return base::select(m, a, type{});
        } else {
            return type(bits(base::bits_of(m)) & bits(a));
        }
    }

    static XLOSS_INLINE type drop(flags m, type a) {
        if constexpr (bytes == 64) {
            return base::select(m, type{}, a);
        } else {
            return type(~bits(base::bits_of(m)) & bits(a));
        }
    }

    static XLOSS_INLINE type abs(type a) { return type(bits(a) & ~sign); }
    static XLOSS_INLINE type copysign(type a, type b) { return type((bits(a) & ~sign) | (bits(b) & sign)); }

    static XLOSS_INLINE type round(type a) {
#if defined(__AVX512F__)
        if constexpr (bytes == 64 && single) return _mm512_maskz_roundscale_ps(0xffff, a, 0);
        if constexpr (bytes == 64 && !single) return _mm512_maskz_roundscale_pd(0xff, a, 0);
#endif
        if constexpr (bytes < 64) return base::nearbyint(a);
    }

#if !defined(__SSE2__)
    static XLOSS_INLINE type larger(type a, type b) { return a > b ? a : b; }
    static XLOSS_INLINE type smaller(type a, type b) { return a < b ? a : b; }
#endif

#if defined(__aarch64__)
    // xsimd 8 only estimates the square root of a float.
    static XLOSS_INLINE type sqrt(type a) {
        if constexpr (single) {
            return vsqrtq_f32(a);
        } else {
            return vsqrtq_f64(a);
        }
    }

    static XLOSS_INLINE type fma(type a, type b, type c) {
        if constexpr (single) {
            return vfmaq_f32(c, a, b);
        } else {
            return vfmaq_f64(c, a, b);
        }
    }
#elif !defined(__SSE2__)
    static XLOSS_INLINE type sqrt(type a) { return type{std::sqrt(a[L])...}; }

    static XLOSS_INLINE type fma(type a, type b, type c) {
        return has_fma ? type{std::fma(a[L], b[L], c[L])...} : rounded(a * b) + c;
    }
#else
// Returns the intrinsic of this name for the register's size and type. The unmasked AVX-512 forms make g++ 12
// warn about its own header; a full mask gives the same instruction.
#define XLOSS_RETURN_X86(name, ...)                                                            \
    if constexpr (bytes == 16 && single) return _mm_##name##_ps(__VA_ARGS__);                  \
    if constexpr (bytes == 16 && !single) return _mm_##name##_pd(__VA_ARGS__);                 \
    if constexpr (bytes == 32 && single) return _mm256_##name##_ps(__VA_ARGS__);               \
    if constexpr (bytes == 32 && !single) return _mm256_##name##_pd(__VA_ARGS__);              \
    if constexpr (bytes == 64 && single) return _mm512_maskz_##name##_ps(0xffff, __VA_ARGS__); \
    if constexpr (bytes == 64 && !single) return _mm512_maskz_##name##_pd(0xff, __VA_ARGS__)

    static XLOSS_INLINE type larger(type a, type b) { XLOSS_RETURN_X86(max, a, b); }
    static XLOSS_INLINE type smaller(type a, type b) { XLOSS_RETURN_X86(min, a, b); }
    static XLOSS_INLINE type sqrt(type a) { XLOSS_RETURN_X86(sqrt, a); }

    static XLOSS_INLINE type fma(type a, type b, type c) {
#if defined(__FMA__)
        XLOSS_RETURN_X86(fmadd, a, b, c);
#else
        if constexpr (bytes == 64) {
            XLOSS_RETURN_X86(fmadd, a, b, c);
        } else {
            return rounded(a * b) + c;
        }
#endif
    }
#undef XLOSS_RETURN_X86
#endif
};

}  // namespace detail

/// The instruction set that `Arch` stands for, such as "AVX2+FMA".
template <class Arch = default_arch>
constexpr const char* instruction_set() {
#if defined(__aarch64__)
    return "NEON";
#elif defined(__SSE2__)
    if (std::derived_from<Arch, xsimd::avx512f>) return "AVX-512";
    if (std::derived_from<Arch, xsimd::avx2>) return has_fma ? "AVX2+FMA" : "AVX2";
    if (std::derived_from<Arch, xsimd::avx>) return has_fma ? "AVX+FMA" : "AVX";
    if (std::derived_from<Arch, xsimd::sse4_2>) return "SSE4.2";
    if (std::derived_from<Arch, xsimd::sse4_1>) return "SSE4.1";
    return "SSE2";
#else
    return "portable";
#endif
}

}  // namespace xloss::simd::XLOSS_ISA
