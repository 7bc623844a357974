#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstring>

#include <xloss/simd/lanes.hpp>
#include <xloss/simd/rows.hpp>
#include <xloss/simd/shuffle.hpp>

namespace xloss::simd::XLOSS_ISA {
namespace detail {

/// Transposes a block of rows. Nothing here is inlined into a kernel: all formulas share one copy.
template <any_lanes V>
struct transposer {
    using T = typename V::value_type;
    using moves = shuffle<T, typename V::arch>;
    using type = typename V::register_type;

    static constexpr std::size_t tile = moves::block;
    static constexpr auto lane_count = static_cast<std::ptrdiff_t>(moves::size);

    /// Whether rows of `S` need not be packed and converted first.
    template <class S>
    static XLOSS_INLINE bool takes(std::ptrdiff_t stride, std::size_t width) {
        return std::same_as<S, T> && (width >= tile || stride == static_cast<std::ptrdiff_t>(width));
    }

    /// Loads a multiple of `V::size` rows of two elements or more, to columns that start `pitch` apart.
    [[gnu::noinline]] static void load_full(const T* first, std::ptrdiff_t stride, std::size_t rows,
                                            std::size_t width, T* columns, std::ptrdiff_t pitch) {
        if constexpr (tile == 4) {
            if (width == 2) return load_packed<2>(first, rows, columns, pitch);
            if (width == 3) return load_packed<3>(first, rows, columns, pitch);
        }
        each_tile(first, stride, rows, 0, width, columns, pitch,
                  [=](const T* from, T* to) XLOSS_INLINE_LAMBDA { transpose(from, stride, to, pitch); });
    }

    [[gnu::noinline]] static void store_full(const T* columns, std::ptrdiff_t pitch, T* first,
                                             std::ptrdiff_t stride, std::size_t rows, std::size_t width) {
        if constexpr (tile == 4) {
            if (width == 2) return store_packed<2>(columns, pitch, first, rows);
            if (width == 3) return store_packed<3>(columns, pitch, first, rows);
        }
        // Stores are the bottleneck, so whole registers go first. The last may overlap the one before.
        std::size_t done = 0;
        for (; width >= part::size && done + tile < width; done += part::size) {
            const auto c = static_cast<std::ptrdiff_t>(std::min(done, width - part::size));
            for (std::ptrdiff_t row = 0; row < static_cast<std::ptrdiff_t>(rows); row += tile)
                transpose(columns + c * pitch + row, pitch, first + c + row * stride, stride);
        }
        each_tile(first, stride, rows, done, width, columns, pitch,
                  [=](T* to, const T* from) XLOSS_INLINE_LAMBDA {
                      asm("" : "+r"(from), "+r"(to));
                      type r[tile];
                      load_each(from, pitch, r);
                      moves::transpose_blocks(r);
                      XLOSS_UNROLL_4
                      for (std::ptrdiff_t k = 0; k < std::ptrdiff_t{tile}; ++k)
                          moves::scatter_blocks(r[k], to + k * stride, std::ptrdiff_t{tile} * stride);
                  });
    }

private:
    using part = typename V::part_type;

    /// Calls `visit` with the corner of each tile of `lane_count` rows, among the rows and among the columns,
    /// from the column `begin` on.
    template <class InRows, class InColumns>
    static XLOSS_INLINE void each_tile(InRows* first, std::ptrdiff_t stride, std::size_t rows,
                                       std::size_t begin, std::size_t width, InColumns* columns,
                                       std::ptrdiff_t pitch, std::invocable<InRows*, InColumns*> auto visit) {
        for (std::ptrdiff_t row = 0; row < static_cast<std::ptrdiff_t>(rows); row += V::size) {
            for (std::size_t done = begin; done < width; done += tile) {
                // The last tile ends with the row, and so may overlap the one before.
                const auto c = static_cast<std::ptrdiff_t>(std::min(done, width - tile));
                InRows* in_rows = first + row * stride + c;
                InColumns* const in_columns = columns + c * pitch + row;
                XLOSS_UNROLL_4
                for (std::size_t p = 0; p < V::parts; ++p) {
                    if (p != 0) in_rows += lane_count * stride;
                    visit(in_rows, in_columns + p * lane_count);
                }
            }
        }
    }

    /// From `lane_count` lines of `tile` elements to `tile` lines of `lane_count`.
    static XLOSS_INLINE void transpose(const T* from, std::ptrdiff_t from_stride, T* to,
                                       std::ptrdiff_t to_stride) {
        asm("" : "+r"(from), "+r"(to));  // or the compiler keeps a pointer for every line, and spills them
        type r[tile];
        moves::gather_rows(from, from_stride, r);
        moves::transpose_blocks(r);
        store_each(r, to, to_stride);
    }

    template <std::size_t Count>
    static XLOSS_INLINE void load_each(const T* columns, std::ptrdiff_t pitch, type (&r)[Count]) {
        XLOSS_UNROLL_4
        for (std::ptrdiff_t k = 0; k < std::ptrdiff_t{Count}; ++k)
            r[k] = part::load(columns + k * pitch).reg[0];
    }

    template <std::size_t Count>
    static XLOSS_INLINE void store_each(const type (&r)[Count], T* columns, std::ptrdiff_t pitch) {
        XLOSS_UNROLL_4
        for (std::ptrdiff_t k = 0; k < std::ptrdiff_t{Count}; ++k) part{r[k]}.store(columns + k * pitch);
    }

    template <std::size_t Width>
    static XLOSS_INLINE void load_packed(const T* first, std::size_t rows, T* columns, std::ptrdiff_t pitch) {
        XLOSS_UNROLL_4
        for (std::size_t row = 0; row < rows; row += part::size) {
            type r[Width];
            moves::gather_rows(first + row * Width, tile, r);
            moves::to_columns(r);
            store_each(r, columns + row, pitch);
        }
    }

    template <std::size_t Width>
    static XLOSS_INLINE void store_packed(const T* columns, std::ptrdiff_t pitch, T* first,
                                          std::size_t rows) {
        XLOSS_UNROLL_4
        for (std::size_t row = 0; row < rows; row += part::size) {
            type r[Width];
            load_each(columns + row, pitch, r);
            moves::to_rows(r);
            XLOSS_UNROLL_4
            for (std::size_t k = 0; k < Width; ++k)
                moves::scatter_blocks(r[k], first + row * Width + k * tile, Width * tile);
        }
    }
};

/// Converts `count` elements, and touches no others. The last register steps back to end with them.
template <any_lanes V, loadable From, storable To>
XLOSS_INLINE void convert_exactly(const From* from, std::size_t count, To* to) {
    if (count >= V::size) {
        for (std::size_t i = 0; i + V::size < count; i += V::size) V::load(from + i).store(to + i);
        return V::load(from + count - V::size).store(to + count - V::size);
    }
    for (std::size_t i = 0; i < count; ++i) {
        From element;
        std::memcpy(static_cast<void*>(&element), from + i, sizeof element);
        const auto converted = static_cast<To>(element);
        std::memcpy(static_cast<void*>(to + i), &converted, sizeof converted);
    }
}

/// `load_columns` for one row that is repeated.
template <any_lanes V, loadable S, class T>
void repeat_in_columns(const S* row, std::size_t rows, std::size_t width, T* columns, std::ptrdiff_t pitch) {
    for (std::size_t c = 0; c < width; ++c, columns += pitch) {
        T number;
        convert_exactly<typename V::part_type>(row + c, 1, &number);
        std::size_t done = 0;
        for (; done + V::size <= rows; done += V::size) V(number).store(columns + done);
        if (done != rows)
            keep(V::iota() < V(static_cast<T>(static_cast<int>(rows - done))), V(number))
                .store(columns + done);
    }
}

/// Calls `move(first, count)` for slices of up to `max_columns` columns. The last may overlap the one before.
XLOSS_INLINE void each_slice(std::size_t width, std::invocable<std::ptrdiff_t, std::size_t> auto move) {
    const std::size_t count = std::min(width, max_columns);
    for (std::size_t done = 0; done < width; done += count)
        move(static_cast<std::ptrdiff_t>(std::min(done, width - count)), count);
}

}  // namespace detail

/// Sets `columns[c * pitch + r]` to `first[r * stride + c * column_stride]`, where one of the strides is 1,
/// and adds rows of zeros up to a multiple of `V::size`. No other element is read.
template <any_lanes V, loadable S, class T = typename V::value_type>
[[gnu::noinline]] void load_columns(const S* first, std::ptrdiff_t stride, std::ptrdiff_t column_stride,
                                    std::size_t rows, std::size_t width, T* columns, std::ptrdiff_t pitch) {
    using moves = detail::transposer<V>;
    if (column_stride != 1) {
        for (std::ptrdiff_t c = 0; c < static_cast<std::ptrdiff_t>(width); ++c) {
            if (rows % V::size != 0) V(0).store(columns + c * pitch + (rows - rows % V::size));
            detail::convert_exactly<typename V::part_type>(first + c * column_stride, rows,
                                                           columns + c * pitch);
        }
        return;
    }
    if (stride == 0) return detail::repeat_in_columns<V>(first, rows, width, columns, pitch);
    std::size_t done = moves::template takes<S>(stride, width) ? rows - rows % V::size : 0;
    if constexpr (std::same_as<S, T>) moves::load_full(first, stride, done, width, columns, pitch);
    for (; done < rows; done += V::size) {
        detail::each_slice(width, [&](std::ptrdiff_t c, std::size_t count) XLOSS_INLINE_LAMBDA {
            alignas(64) T packed[max_columns * V::size];
            load_rows<V>(first + static_cast<std::ptrdiff_t>(done) * stride + c, stride,
                         std::min(V::size, rows - done), count, packed);
            moves::load_full(packed, static_cast<std::ptrdiff_t>(count), V::size, count,
                             columns + c * pitch + done, pitch);
        });
    }
}

/// The inverse of `load_columns`. No other element is read or written.
template <any_lanes V, storable S, class T = typename V::value_type>
[[gnu::noinline]] void store_columns(const T* columns, std::ptrdiff_t pitch, S* first, std::ptrdiff_t stride,
                                     std::ptrdiff_t column_stride, std::size_t rows, std::size_t width) {
    using moves = detail::transposer<V>;
    if (column_stride != 1) {
        for (std::ptrdiff_t c = 0; c < static_cast<std::ptrdiff_t>(width); ++c)
            detail::convert_exactly<typename V::part_type>(columns + c * pitch, rows,
                                                           first + c * column_stride);
        return;
    }
    std::size_t done = moves::template takes<S>(stride, width) ? rows - rows % V::size : 0;
    if constexpr (std::same_as<S, T>) moves::store_full(columns, pitch, first, stride, done, width);
    for (; done < rows; done += V::size) {
        detail::each_slice(width, [&](std::ptrdiff_t c, std::size_t count) XLOSS_INLINE_LAMBDA {
            alignas(64) T packed[max_columns * V::size];
            moves::store_full(columns + c * pitch + done, pitch, packed, static_cast<std::ptrdiff_t>(count),
                              V::size, count);
            store_rows<V>(packed, first + static_cast<std::ptrdiff_t>(done) * stride + c, stride,
                          std::min(V::size, rows - done), count);
        });
    }
}

}  // namespace xloss::simd::XLOSS_ISA
