#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include <xloss/simd/lanes.hpp>
#include <xloss/simd/scratch.hpp>
#include <xloss/simd/shuffle.hpp>

// Narrow rows that lie end to end in a buffer: moving them from and to an array of any element type, and
// adding them up. Nothing
// here is inlined into a kernel: all formulas share one copy.

namespace xloss::simd::XLOSS_ISA {

/// The widest rows that count as narrow.
inline constexpr std::size_t max_columns = 31;

namespace detail {

template <std::size_t Piece>
XLOSS_INLINE void copy_in_pieces(const std::byte* from, std::ptrdiff_t from_stride, std::byte* to,
                                 std::ptrdiff_t to_stride, std::size_t rows, std::size_t bytes) {
    for (std::size_t done = 0; done < bytes; done += Piece) {
        const auto place = static_cast<std::ptrdiff_t>(std::min(done, bytes - Piece));
        for (std::ptrdiff_t row = 0; row < static_cast<std::ptrdiff_t>(rows); ++row)
            std::memcpy(to + row * to_stride + place, from + row * from_stride + place, Piece);
    }
}

/// Copies rows of `bytes` bytes, which are packed on one side.
[[gnu::noinline]] inline void copy_rows(const void* from, std::ptrdiff_t from_stride, void* to,
                                        std::ptrdiff_t to_stride, std::size_t rows, std::size_t bytes) {
    const auto* const source = static_cast<const std::byte*>(from);
    auto* const target = static_cast<std::byte*>(to);
    if (from_stride == to_stride) {
        std::memcpy(to, from, rows * bytes);
    } else if (bytes >= 16) {
        copy_in_pieces<16>(source, from_stride, target, to_stride, rows, bytes);
    } else if (bytes >= 4) {
        copy_in_pieces<4>(source, from_stride, target, to_stride, rows, bytes);
    } else {
        copy_in_pieces<1>(source, from_stride, target, to_stride, rows, bytes);
    }
}

/// Converts a multiple of `V::size` elements.
template <any_lanes V, loadable From, storable To>
[[gnu::noinline]] void convert_all(const From* from, std::size_t count, To* to) {
    using pair = lanes<typename V::value_type, std::min<std::size_t>(V::parts, 2), typename V::arch>;
    for (std::size_t i = 0; i < count; i += pair::size) pair::load(from + i).store(to + i);
}

/// `V::size` narrow rows. Those of AVX-512 may be too large for the stack.
template <any_lanes V, class S>
using raw_rows = local<S[max_columns * V::size], 8 << 10>;

}  // namespace detail

/// Reads `rows` rows of up to `max_columns` elements, and adds rows of zeros up to a multiple of `V::size`.
/// No other element is read.
template <any_lanes V, loadable S>
[[gnu::noinline]] void load_rows(const S* first, std::ptrdiff_t stride, std::size_t rows, std::size_t width,
                                 typename V::value_type* packed) {
    constexpr std::ptrdiff_t size = sizeof(S);
    const auto packed_stride = static_cast<std::ptrdiff_t>(width);
    std::size_t done = stride == packed_stride ? rows - rows % V::size : 0;
    detail::convert_all<V>(first, done * width, packed);
    for (; done < rows; done += V::size) {
        detail::raw_rows<V, S> memory;
        S* const raw = *memory;
        const std::size_t count = std::min(V::size, rows - done);
        detail::copy_rows(first + static_cast<std::ptrdiff_t>(done) * stride, stride * size, raw,
                          packed_stride * size, count, width * size);
        std::memset(static_cast<void*>(raw + count * width), 0, (V::size - count) * width * size);
        detail::convert_all<V>(raw, V::size * width, packed + done * width);
    }
}

/// The inverse of `load_rows`. No other element is read or written.
template <any_lanes V, storable S>
[[gnu::noinline]] void store_rows(const typename V::value_type* packed, S* first, std::ptrdiff_t stride,
                                  std::size_t rows, std::size_t width) {
    constexpr std::ptrdiff_t size = sizeof(S);
    const auto packed_stride = static_cast<std::ptrdiff_t>(width);
    std::size_t done = stride == packed_stride ? rows - rows % V::size : 0;
    detail::convert_all<V>(packed, done * width, first);
    for (; done < rows; done += V::size) {
        detail::raw_rows<V, S> memory;
        S* const raw = *memory;
        detail::convert_all<V>(packed + done * width, V::size * width, raw);
        detail::copy_rows(raw, packed_stride * size, first + static_cast<std::ptrdiff_t>(done) * stride,
                          stride * size, std::min(V::size, rows - done), width * size);
    }
}

/// Gives each element of a packed row that row's value, for a multiple of `V::size` rows of width 2 or more.
template <any_lanes V>
[[gnu::noinline]] void spread_over_rows(const typename V::value_type* values, std::size_t rows,
                                        std::size_t width, typename V::value_type* packed) {
    using T = typename V::value_type;
    using part = typename V::part_type;
    using moves = detail::shuffle<T, typename V::arch>;
    const T per_row = 1 / static_cast<T>(static_cast<int>(width));
    part elements = part::iota() + part(T(0.5));
    for (std::size_t k = 0; k < width; ++k, elements = elements + part(part::size)) {
        // A register of values fills `width` registers. These are the rows of the k-th.
        const auto owners = moves::places((elements * part(per_row)).reg[0]);
        const auto skipped = std::min<typename V::word>(owners[0], part::size - moves::table_size);
        for (std::size_t first = 0; first < rows; first += V::size) {
            XLOSS_UNROLL_4
            for (std::size_t p = 0; p < V::parts; ++p) {
                const std::size_t row = first + p * part::size;
                part{moves::look_up(values + row + skipped, owners - skipped)}.store(packed + row * width +
                                                                                     k * part::size);
            }
        }
    }
}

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

/// The sum of each row, for a multiple of `V::size` rows that lie end to end, of a width from 2 to
/// `max_columns`.
template <any_lanes V>
[[gnu::noinline]] void sum_rows(const typename V::value_type* packed, std::size_t rows, std::size_t width,
                                typename V::value_type* totals) {
    detail::row_adder<V>::packed(packed, rows, width, totals);
}

}  // namespace xloss::simd::XLOSS_ISA
