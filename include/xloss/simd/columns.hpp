#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>

#include <xloss/simd/lanes.hpp>
#include <xloss/simd/rows.hpp>
#include <xloss/simd/shuffle.hpp>

namespace xloss::simd::XLOSS_ISA {
namespace detail {

/// Transposes a block of narrow rows. Nothing here is inlined into a kernel: all formulas share one copy.
template <any_lanes V>
struct transposer {
    using T = typename V::value_type;
    using moves = shuffle<T, typename V::arch>;
    using type = typename V::register_type;

    static constexpr std::size_t tile = moves::block;
    static constexpr auto lane_count = static_cast<std::ptrdiff_t>(moves::size);
    static constexpr auto block_rows = static_cast<std::ptrdiff_t>(V::size);

    /// Whether rows of `S` need not be packed and converted first.
    template <class S>
    static XLOSS_INLINE bool takes(std::ptrdiff_t stride, std::size_t width) {
        return std::same_as<S, T> && (width >= tile || stride == static_cast<std::ptrdiff_t>(width));
    }

    /// Loads a multiple of `V::size` rows of two elements or more.
    [[gnu::noinline]] static void load_full(const T* first, std::ptrdiff_t stride, std::size_t rows,
                                            std::size_t width, V* columns) {
        for (; rows != 0; rows -= V::size, first += block_rows * stride, columns += width)
            load_block(first, stride, width, columns);
    }

    [[gnu::noinline]] static void store_full(const V* columns, T* first, std::ptrdiff_t stride,
                                             std::size_t rows, std::size_t width) {
        for (; rows != 0; rows -= V::size, first += block_rows * stride, columns += width)
            store_block(columns, first, stride, width);
    }

private:
    /// Calls `visit` with the first row of each register's rows, and the register's index.
    template <class Element, std::invocable<Element*, std::size_t> Visit>
    static XLOSS_INLINE void each_part(Element* rows, std::ptrdiff_t stride, Visit visit) {
        XLOSS_UNROLL_4
        for (std::size_t p = 0; p < V::parts; ++p) {
            if (p != 0) rows += lane_count * stride;
            asm("" : "+r"(rows));  // or the compiler keeps a pointer for every row, and spills them
            visit(rows, p);
        }
    }

    static XLOSS_INLINE void load_block(const T* first, std::ptrdiff_t stride, std::size_t width,
                                        V* columns) {
        if constexpr (tile == 4) {
            if (width == 2) return load_packed<2>(first, columns);
            if (width == 3) return load_packed<3>(first, columns);
        }
        for (std::size_t done = 0; done < width; done += tile) {
            // The last tile ends with the row, and so may overlap the one before.
            const std::size_t c = std::min(done, width - tile);
            each_part(first + c, stride, [&](const T* rows, std::size_t p) XLOSS_INLINE_LAMBDA {
                load_tile(rows, stride, columns + c, p);
            });
        }
    }

    static XLOSS_INLINE void load_tile(const T* first, std::ptrdiff_t stride, V* columns, std::size_t part) {
        type r[tile];
        moves::gather_rows(first, stride, r);
        moves::transpose_blocks(r);
        XLOSS_UNROLL_4
        for (std::size_t k = 0; k < tile; ++k) columns[k].reg[part] = r[k];
    }

    static XLOSS_INLINE void store_block(const V* columns, T* first, std::ptrdiff_t stride,
                                         std::size_t width) {
        if constexpr (tile == 4) {
            if (width == 2) return store_packed<2>(columns, first);
            if (width == 3) return store_packed<3>(columns, first);
        }
        for (std::size_t done = 0; done < width; done += tile) {
            const std::size_t c = std::min(done, width - tile);
            each_part(first + c, stride, [&](T* rows, std::size_t p) XLOSS_INLINE_LAMBDA {
                store_tile(columns + c, p, rows, stride);
            });
        }
    }

    static XLOSS_INLINE void store_tile(const V* columns, std::size_t part, T* first, std::ptrdiff_t stride) {
        const std::ptrdiff_t step = std::ptrdiff_t{tile} * stride;
        type r[tile];
        XLOSS_UNROLL_4
        for (std::size_t k = 0; k < tile; ++k) r[k] = columns[k].reg[part];
        moves::transpose_blocks(r);
        XLOSS_UNROLL_4
        for (std::ptrdiff_t k = 0; k < std::ptrdiff_t{tile}; ++k)
            moves::scatter_blocks(r[k], first + k * stride, step);
    }

    template <std::size_t Width>
    static XLOSS_INLINE void load_packed(const T* first, V* columns) {
        each_part(first, Width, [&](const T* rows, std::size_t p) XLOSS_INLINE_LAMBDA {
            type r[Width];
            moves::gather_rows(rows, tile, r);
            moves::to_columns(r);
            XLOSS_UNROLL_4
            for (std::size_t k = 0; k < Width; ++k) columns[k].reg[p] = r[k];
        });
    }

    template <std::size_t Width>
    static XLOSS_INLINE void store_packed(const V* columns, T* first) {
        each_part(first, Width, [&](T* rows, std::size_t p) XLOSS_INLINE_LAMBDA {
            type r[Width];
            XLOSS_UNROLL_4
            for (std::size_t k = 0; k < Width; ++k) r[k] = columns[k].reg[p];
            moves::to_rows(r);
            XLOSS_UNROLL_4
            for (std::size_t k = 0; k < Width; ++k)
                moves::scatter_blocks(r[k], rows + k * tile, Width * tile);
        });
    }
};

}  // namespace detail

/// Sets lane r of `columns[c]` to `first[r * stride + c]`, for c < `width` <= `max_columns`. Each further
/// `V::size` rows fill the next `width` columns. Lanes past `rows` become 0. No other element is read.
template <loadable S, any_lanes V>
[[gnu::noinline]] void load_columns(const S* first, std::ptrdiff_t stride, std::size_t rows,
                                    std::size_t width, V* columns) {
    using T = typename V::value_type;
    using moves = detail::transposer<V>;
    std::size_t done = moves::template takes<S>(stride, width) ? rows - rows % V::size : 0;
    if constexpr (std::same_as<S, T>) moves::load_full(first, stride, done, width, columns);
    for (; done < rows; done += V::size) {
        alignas(64) T packed[max_columns * V::size];
        load_rows<V>(first + static_cast<std::ptrdiff_t>(done) * stride, stride,
                     std::min(V::size, rows - done), width, packed);
        moves::load_full(packed, static_cast<std::ptrdiff_t>(width), V::size, width,
                         columns + done / V::size * width);
    }
}

/// The inverse of `load_columns`. Lanes past `rows` are dropped, and no other element is read or written.
template <storable S, any_lanes V>
[[gnu::noinline]] void store_columns(const V* columns, S* first, std::ptrdiff_t stride, std::size_t rows,
                                     std::size_t width) {
    using T = typename V::value_type;
    using moves = detail::transposer<V>;
    std::size_t done = moves::template takes<S>(stride, width) ? rows - rows % V::size : 0;
    if constexpr (std::same_as<S, T>) moves::store_full(columns, first, stride, done, width);
    for (; done < rows; done += V::size) {
        alignas(64) T packed[max_columns * V::size];
        moves::store_full(columns + done / V::size * width, packed, static_cast<std::ptrdiff_t>(width),
                          V::size, width);
        store_rows<V>(packed, first + static_cast<std::ptrdiff_t>(done) * stride, stride,
                      std::min(V::size, rows - done), width);
    }
}

}  // namespace xloss::simd::XLOSS_ISA
