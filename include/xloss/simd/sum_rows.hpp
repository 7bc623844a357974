#pragma once

#include <cstddef>

#include <xloss/simd/lanes.hpp>
#include <xloss/simd/shuffle.hpp>

namespace xloss::simd::XLOSS_ISA {
namespace detail {

/// Adds up narrow rows without transposing them.
///
/// A row is cut into pieces of 128 bits, the last of which ends with the row and counts only the elements
/// that are new. The pieces are added in turn, and then the lanes of their sum in pairs. A row that is
/// shorter than a piece is added from left to right.
template <any_lanes V>
struct row_adder {
    using T = typename V::value_type;
    using part = typename V::part_type;
    using moves = shuffle<T, typename V::arch>;
    using type = typename V::register_type;

    static constexpr std::size_t piece = moves::block;

    template <std::size_t Width>
    static XLOSS_INLINE void short_rows(const T* first, std::size_t rows, T* totals) {
        for (std::size_t row = 0; row < rows; row += part::size) {
            type r[Width];
            moves::gather_rows(first + row * Width, piece, r);
            moves::to_columns(r);
            part{Width == 2 ? r[0] + r[1] : r[0] + r[1] + r[Width - 1]}.store(totals + row);
        }
    }

    static XLOSS_INLINE void packed(const T* first, std::size_t rows, std::size_t width, T* totals) {
        if constexpr (piece == 4) {
            if (width == 2) return short_rows<2>(first, rows, totals);
            if (width == 3) return short_rows<3>(first, rows, totals);
        }
        const std::size_t whole = width - width % piece;
        T places[part::size];
        for (std::size_t lane = 0; lane < part::size; ++lane) places[lane] = static_cast<T>(lane % piece);
        const auto fresh =
            part::load(places) >= part(static_cast<T>(static_cast<int>(piece - width % piece)));

        const auto stride = static_cast<std::ptrdiff_t>(width);
        for (std::size_t row = 0; row < rows; row += part::size, first += part::size * width) {
            type sums[piece], more[piece];
            read_pieces(first, stride, sums);
            for (std::size_t column = piece; column < whole; column += piece) {
                read_pieces(first + column, stride, more);
                XLOSS_UNROLL_4
                for (std::size_t k = 0; k < piece; ++k) sums[k] += more[k];
            }
            if (whole != width) {
                read_pieces(first + width - piece, stride, more);
                XLOSS_UNROLL_4
                for (std::size_t k = 0; k < piece; ++k) sums[k] += keep(fresh, part{more[k]}).reg[0];
            }
            type total = add_pairs(sums[0], sums[1]);
            if constexpr (piece == 4) total = add_pairs(total, add_pairs(sums[2], sums[3]));
            part{total}.store(totals + row);
        }
    }

    static XLOSS_INLINE void read_pieces(const T* first, std::ptrdiff_t stride, type (&pieces)[piece]) {
        asm("" : "+r"(first));  // or clang keeps a pointer for every row, and spills them
        moves::gather_rows(first, stride, pieces);
    }

    /// In each block: the sums of a's neighbouring lanes, and then those of b's.
    static XLOSS_INLINE type add_pairs(type a, type b) {
        return moves::template unzip<0, 1, piece>(a, b) + moves::template unzip<1, 1, piece>(a, b);
    }
};

}  // namespace detail

/// The sum of each row, for a multiple of `V::size` rows that lie end to end, of a width from 2 to 15.
template <any_lanes V>
[[gnu::noinline]] void sum_rows(const typename V::value_type* packed, std::size_t rows, std::size_t width,
                                typename V::value_type* totals) {
    detail::row_adder<V>::packed(packed, rows, width, totals);
}

}  // namespace xloss::simd::XLOSS_ISA
