#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include <xloss/simd/native.hpp>

namespace xloss::simd::XLOSS_ISA::detail {

/// Rearranges registers. A register is a sequence of 128-bit blocks, and shuffles within a block are
/// cheapest.
template <real T, class Arch, class = std::make_index_sequence<native<T, Arch>::size>>
struct shuffle;

template <real T, class Arch, std::size_t... L>
struct shuffle<T, Arch, std::index_sequence<L...>> {
    using type = typename native<T, Arch>::type;
    using bits = typename native<T, Arch>::bits;

    static constexpr std::size_t size = sizeof...(L);
    static constexpr std::size_t block = 16 / sizeof(T);

    /// Within each span of `Span` lanes: the even (`Odd` = 0) or odd runs of `Run` lanes of a, then of b.
    template <std::size_t Odd, std::size_t Run, std::size_t Span>
    static XLOSS_INLINE type unzip(type a, type b) {
        constexpr std::size_t half = Span / 2;
        return pick<(L % Span / half * size + L / Span * Span + (L % half / Run * 2 + Odd) * Run +
                     L % Run)...>(a, b);
    }

    /// Lane l from lane l xor `Distance`.
    template <std::size_t Distance>
    static XLOSS_INLINE type exchange(type a) {
        return pick<(L ^ Distance)...>(a, a);
    }

    /// The lanes of a, moved up by one or `Down`. The nearest lane of b fills the gap.
    template <bool Down>
    static XLOSS_INLINE type slide(type a, type b) {
        return Down ? pick<(L + 1)...>(a, b) : pick<(L + size - 1)...>(b, a);
    }

    /// Numbers that are not negative, rounded down to whole ones.
    static XLOSS_INLINE bits places(type numbers) {
        return __builtin_convertvector(__builtin_convertvector(numbers, vector<std::int32_t, size>), bits);
    }

    /// Lane l from lane `from[l]`.
    static XLOSS_INLINE type look_up(type a, bits from) {
#if defined(__clang__) || defined(__NVCC__)
        return type{a[from[L]]...};
#else
        return __builtin_shuffle(a, from);
#endif
    }

    /// How many numbers a look-up in memory chooses from. AVX is quick only within a block.
    static constexpr std::size_t table_size = sizeof(type) == 32 ? block : size;

    /// Lane l from `table[from[l]]`.
    static XLOSS_INLINE type look_up(const T* table, bits from) {
        if constexpr (table_size == size) {
            return look_up(gather_blocks(table, block), from);
        } else {
#if defined(__AVX__)
            const __m256 twice = _mm256_broadcast_ps(reinterpret_cast<const __m128*>(table));
            if constexpr (block == 4) return _mm256_permutevar_ps(twice, __m256i(from));
            if constexpr (block == 2) return _mm256_permutevar_pd(__m256d(twice), __m256i(from << 1));
#endif
        }
    }

    /// Transposes the `block` x `block` square in each block of `block` registers.
    static XLOSS_INLINE void transpose_blocks(type (&r)[block]) {
        if constexpr (block == 2) {
            const type first = unzip<0, 1, 2>(r[0], r[1]);
            r[1] = unzip<1, 1, 2>(r[0], r[1]);
            r[0] = first;
        } else {
            const type even01 = unzip<0, 1, 4>(r[0], r[1]), odd01 = unzip<1, 1, 4>(r[0], r[1]);
            const type even23 = unzip<0, 1, 4>(r[2], r[3]), odd23 = unzip<1, 1, 4>(r[2], r[3]);
            r[0] = unzip<0, 1, 4>(even01, even23);
            r[1] = unzip<0, 1, 4>(odd01, odd23);
            r[2] = unzip<1, 1, 4>(even01, even23);
            r[3] = unzip<1, 1, 4>(odd01, odd23);
        }
    }

    /// In each block of floats: from four rows of two or three that lie end to end, to their columns.
    template <std::size_t Width>
    static XLOSS_INLINE void to_columns(type (&r)[Width]) {
        const type a = r[0], b = r[1];
        if constexpr (Width == 2) {
            r[0] = mix<0, 2, 0, 2>(a, b);
            r[1] = mix<1, 3, 1, 3>(a, b);
        } else {
            const type late_xy = mix<2, 3, 1, 2>(b, r[2]), early_yz = mix<1, 2, 0, 1>(a, b);
            r[0] = mix<0, 3, 0, 2>(a, late_xy);
            r[1] = mix<0, 2, 1, 3>(early_yz, late_xy);
            r[2] = mix<1, 3, 0, 3>(early_yz, r[2]);
        }
    }

    /// The inverse of `to_columns`.
    template <std::size_t Width>
    static XLOSS_INLINE void to_rows(type (&r)[Width]) {
        const type x = r[0], y = r[1];
        if constexpr (Width == 2) {
            r[0] = pick<(L % 2 * size + L / 4 * 4 + L % 4 / 2)...>(x, y);
            r[1] = pick<(L % 2 * size + L / 4 * 4 + L % 4 / 2 + 2)...>(x, y);
        } else {
            const type xy = mix<0, 2, 0, 2>(x, y), yz = mix<1, 3, 1, 3>(y, r[2]),
                       zx = mix<0, 2, 1, 3>(r[2], x);
            r[0] = mix<0, 2, 0, 2>(xy, zx);
            r[1] = mix<0, 2, 1, 3>(yz, xy);
            r[2] = mix<1, 3, 1, 3>(zx, yz);
        }
    }

    /// Block k from `first + k * step`.
    static XLOSS_INLINE type gather_blocks(const T* first, [[maybe_unused]] std::ptrdiff_t step) {
        if constexpr (size == block) {
            return type(read(first));
        } else {
#if defined(__AVX__)
            if constexpr (size == 2 * block) {
                return type(read_two(first, step));
            } else {
                return pick<L...>(vector<T, size / 2>(read_two(first, step)),
                                  vector<T, size / 2>(read_two(first + 2 * step, step)));
            }
#endif
        }
    }

    /// Pieces of one block that lie `stride` apart, dealt out in turn: piece i goes to register i % `Count`.
    template <std::size_t Count>
    static XLOSS_INLINE void gather_rows(const T* first, std::ptrdiff_t stride, type (&r)[Count]) {
        constexpr auto count = static_cast<std::ptrdiff_t>(Count);
        XLOSS_UNROLL_4
        for (std::ptrdiff_t k = 0; k < count; ++k) r[k] = gather_blocks(first + k * stride, count * stride);
    }

    static XLOSS_INLINE void scatter_blocks(type a, T* first, [[maybe_unused]] std::ptrdiff_t step) {
        write<0>(a, first);
        if constexpr (size >= 2 * block) write<1>(a, first + step);
        if constexpr (size == 4 * block) {
            write<2>(a, first + 2 * step);
            write<3>(a, first + 3 * step);
        }
    }

private:
    /// The lanes `I` of a and b laid end to end.
    template <std::size_t... I, class Source>
    static XLOSS_INLINE type pick(Source a, Source b) {
#if defined(__NVCC__)  // it drops a pack expansion from the arguments of the builtin
        constexpr std::size_t count = sizeof(Source) / sizeof(T);
        return type{(I < count ? a[I % count] : b[I % count])...};
#else
        return __builtin_shufflevector(a, b, I...);
#endif
    }

    /// In each block of floats: the lanes `A0` and `A1` of a, and then `B0` and `B1` of b.
    template <std::size_t A0, std::size_t A1, std::size_t B0, std::size_t B1>
    static XLOSS_INLINE type mix(type a, type b) {
        constexpr std::size_t from[] = {A0, A1, size + B0, size + B1};
        return pick<(L / 4 * 4 + from[L % 4])...>(a, b);
    }

    static XLOSS_INLINE vector<float, 4> read(const T* source) {
        vector<float, 4> bytes;
        std::memcpy(&bytes, source, sizeof bytes);
        return bytes;
    }

#if defined(__AVX__)
    static XLOSS_INLINE __m256 read_two(const T* first, std::ptrdiff_t step) {
        return _mm256_insertf128_ps(_mm256_castps128_ps256(read(first)), read(first + step), 1);
    }
#endif

    template <std::size_t K>
    static XLOSS_INLINE void write(type a, T* target) {
        const auto bytes = vector<float, sizeof(type) / 4>(a);
        auto piece = __builtin_shufflevector(bytes, bytes, 4 * K, 4 * K + 1, 4 * K + 2, 4 * K + 3);
#if defined(__AVX__)
        // g++ 12 would swap the blocks first.
        if constexpr (sizeof(type) == 32 && K == 1) piece = _mm256_extractf128_ps(bytes, 1);
#endif
        std::memcpy(target, &piece, sizeof piece);
    }
};

}  // namespace xloss::simd::XLOSS_ISA::detail
