#pragma once

#include <cstddef>
#include <cstring>
#include <utility>

#include <xloss/simd/native.hpp>

namespace xloss::simd::XLOSS_ISA::detail {

/// Rearranges registers. A register is a row of 128-bit blocks, and moves inside a block are the cheap ones.
template <real T, class Arch, class = std::make_index_sequence<native<T, Arch>::size>>
struct shuffle;

template <real T, class Arch, std::size_t... L>
struct shuffle<T, Arch, std::index_sequence<L...>> {
    using type = typename native<T, Arch>::type;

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

    /// Column `Column` of rows of `Width` (2 or 3) elements that lie end to end in a, b and c.
    template <std::size_t Column, std::size_t Width>
    static XLOSS_INLINE type column_of(type a, type b, [[maybe_unused]] type c) {
        const type early = pick<((L * Width + Column) % (2 * size))...>(a, b);
        if constexpr (Width == 2) {
            return early;
        } else {
            return pick<(L * 3 + Column < 2 * size ? L : L * 3 + Column - size)...>(early, c);
        }
    }

    /// The inverse of `column_of`: register `Index` of the rows whose columns are a, b and c.
    template <std::size_t Index, std::size_t Width>
    static XLOSS_INLINE type rows_of(type a, type b, [[maybe_unused]] type c) {
        constexpr std::size_t first = Index * size;
        const type early = pick<((first + L) % Width % 2 * size + (first + L) / Width)...>(a, b);
        if constexpr (Width == 2) {
            return early;
        } else {
            return pick<((first + L) % 3 < 2 ? L : size + (first + L) / 3)...>(early, c);
        }
    }

    /// Lane l from `first[l * step]`.
    static XLOSS_INLINE type gather(const T* first, std::ptrdiff_t step) {
        return type{first[std::ptrdiff_t{L} * step]...};
    }
    static XLOSS_INLINE void scatter(type a, T* first, std::ptrdiff_t step) {
        ((first[std::ptrdiff_t{L} * step] = a[L]), ...);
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
