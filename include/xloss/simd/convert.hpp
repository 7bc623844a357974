#pragma once

#include <concepts>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <xloss/simd/native.hpp>
#include <xloss/simd/shuffle.hpp>
#include <xloss/support/half.hpp>

namespace xloss::simd::XLOSS_ISA {

/// The element types that lanes can be stored to.
template <class S>
concept storable = real<S> || xloss::detail::half_precision<S>;

/// The element types that lanes can be loaded from.
template <class S>
concept loadable = storable<S> || std::integral<S>;

namespace detail {

/// Moves one register of `T` from and to unaligned memory of any element type, rounding to nearest even.
/// Memory is touched through memcpy alone, since a half may really be another library's type.
template <real T, class Arch>
struct convert {
    using type = typename native<T, Arch>::type;
    static constexpr std::size_t size = native<T, Arch>::size;

    template <loadable S>
    static XLOSS_INLINE type load(const S* source) {
        if constexpr (xloss::detail::half_precision<S>) {
            return from_floats(load_halves(source));
        } else if constexpr (sizeof(S) < 4) {
            return __builtin_convertvector(load_widened(source), type);
        } else if constexpr (std::same_as<S, T>) {
            return read<type>(source);
        } else if constexpr (std::same_as<S, float>) {
            return from_floats(read<floats>(source));
        } else {
#if defined(__AVX2__) && !defined(__AVX512DQ__)
            if constexpr (std::integral<S> && sizeof(S) == 8 && size == 8 && std::same_as<T, float>) {
                if (ints small; load_small(source, small)) [[likely]]
                    return __builtin_convertvector(small, type);
            }
#endif
            vector<S, size> values;
            std::memcpy(&values, source, sizeof values);
            return __builtin_convertvector(values, type);
        }
    }

    template <storable S>
    static XLOSS_INLINE void store(type a, S* target) {
        if constexpr (real<S>) {
            const auto values = __builtin_convertvector(a, vector<S, size>);
            std::memcpy(target, &values, sizeof values);
        } else if constexpr (std::same_as<T, float>) {
            store_halves(a, target);
        } else {
            // Rounding to odd first keeps the second rounding right (Boldo and Melquiond, 2008).
            const type odd = xloss::detail::round_to_odd<typename native<T, Arch>::bits>(a);
            store_halves(__builtin_convertvector(odd, floats), target);
        }
    }

private:
    using floats = vector<float, size>;
    using ints = vector<std::int32_t, size>;
    using words = vector<std::uint32_t, size>;
    using halves = vector<std::uint16_t, size>;

    template <class Vector, std::size_t Bytes = sizeof(Vector)>
    static XLOSS_INLINE Vector read(const void* source) {
        if constexpr (Bytes == sizeof(Vector)) {
            Vector values;
            std::memcpy(&values, source, Bytes);
            return values;
        } else {
            std::uint64_t low = 0;
            std::memcpy(&low, source, Bytes);
            return Vector(vector<std::uint64_t, 2>{low, 0});
        }
    }

    static XLOSS_INLINE type from_floats(floats a) {
#if defined(__AVX__)
        // g++ 12 would convert each half and join them.
        if constexpr (std::same_as<T, double> && size == 4) return _mm256_cvtps_pd(a);
        if constexpr (std::same_as<T, double> && size == 8) return _mm512_maskz_cvtps_pd(0xff, a);
#endif
        return __builtin_convertvector(a, type);
    }

#if defined(__AVX2__)
    /// Loads 64-bit integers if all fit in 32 bits. Only those convert a register at a time.
    template <class S>
    static XLOSS_INLINE bool load_small(const S* source, ints& small) {
        const ints a = read<ints>(source), b = read<ints>(source + size / 2);
        const auto low = ints(shuffle<float, Arch>::template unzip<0, 1, 4>(floats(a), floats(b)));
        const auto high = ints(shuffle<float, Arch>::template unzip<1, 1, 4>(floats(a), floats(b)));
        const auto excess = __m256i(std::is_signed_v<S> ? high ^ (low >> 31) : high | (low >> 31));
        small = ints(_mm256_permute4x64_epi64(__m256i(low), 0xd8));
        return _mm256_testz_si256(excess, excess) != 0;
    }
#endif

    /// Loads elements of one or two bytes as 32-bit integers.
    template <class S>
    static XLOSS_INLINE ints load_widened(const S* source) {
        constexpr bool is_signed = std::is_signed_v<S>;
#if defined(__AVX2__)
        if constexpr (size == 8) {
            const auto packed = read<__m128i, 8 * sizeof(S)>(source);
            if constexpr (sizeof(S) == 1) {
                return ints(is_signed ? _mm256_cvtepi8_epi32(packed) : _mm256_cvtepu8_epi32(packed));
            } else {
                return ints(is_signed ? _mm256_cvtepi16_epi32(packed) : _mm256_cvtepu16_epi32(packed));
            }
        }
#endif
        using byte = std::conditional_t<is_signed, std::int8_t, std::uint8_t>;
        using pair = std::conditional_t<is_signed, std::int16_t, std::uint16_t>;
        const auto packed = read<vector<std::conditional_t<sizeof(S) == 1, byte, pair>, size>>(source);
        // g++ 12 vectorises a conversion only one doubling at a time.
        return __builtin_convertvector(__builtin_convertvector(packed, vector<pair, size>), ints);
    }

    template <class S>
    static XLOSS_INLINE floats load_halves(const S* source) {
        if constexpr (std::same_as<S, float16>) {
#if defined(__aarch64__)
            if constexpr (size == 4) return vcvt_f32_f16(float16x4_t(read<halves>(source)));
#elif defined(__F16C__)
            if constexpr (size == 4) return _mm_cvtph_ps(read<__m128i, 2 * size>(source));
            if constexpr (size == 8) return _mm256_cvtph_ps(read<__m128i, 2 * size>(source));
            if constexpr (size == 16) return _mm512_maskz_cvtph_ps(0xffff, __m256i(read<halves>(source)));
#endif
        }
#if defined(__AVX2__)
        if constexpr (std::same_as<S, bfloat16> && size == 8) {  // one shuffle widens and shifts
            const auto both = _mm256_broadcastsi128_si256(read<__m128i>(source));
            const ints spread = ints{0, 1, 2, 3, 4, 5, 6, 7} * 0x02020000 + 0x01008080;
            return floats(_mm256_shuffle_epi8(both, __m256i(spread)));
        }
#endif
        return S::format::template decode<floats>(words(load_widened(source)));
    }

    template <class S>
    static XLOSS_INLINE void store_halves(floats a, S* target) {
        const auto packed = pack<S>(a);
        std::memcpy(static_cast<void*>(target), &packed, size * sizeof(S));
    }

    /// A vector that starts with `a` as halves.
    template <class S>
    static XLOSS_INLINE auto pack(floats a) {
        [[maybe_unused]] constexpr bool ieee = std::same_as<S, float16>;
#if defined(__aarch64__)
        if constexpr (ieee && size == 4) {
            return vcvt_f16_f32(a);
        } else
#elif defined(__F16C__)
        if constexpr (ieee && size == 4) {
            return _mm_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT);
        } else if constexpr (ieee && size == 8) {
            return _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT);
        } else if constexpr (ieee && size == 16) {
            return _mm512_maskz_cvtps_ph(0xffff, a, _MM_FROUND_TO_NEAREST_INT);
        } else
#endif
        {
#if defined(__AVX2__)
            if constexpr (!ieee && size == 8) {  // one shuffle both shifts and narrows
                constexpr int low = 0x07060302, high = 0x0f0e0b0a;
                const auto x = _mm256_shuffle_epi8(__m256i(S::format::template encode_high<words>(a)),
                                                   __m256i(ints{low, high, -1, -1, -1, -1, low, high}));
                return halves(_mm256_castsi256_si128(x) | _mm256_extracti128_si256(x, 1));
            }
#endif
            return __builtin_convertvector(S::format::template encode<words>(a), halves);
        }
    }
};

}  // namespace detail
}  // namespace xloss::simd::XLOSS_ISA
