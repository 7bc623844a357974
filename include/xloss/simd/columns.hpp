#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstring>

#include <xloss/simd/lanes.hpp>
#include <xloss/simd/shuffle.hpp>

namespace xloss::simd::XLOSS_ISA {

/// The widest rows that `load_columns` and `store_columns` take.
inline constexpr std::size_t max_columns = 15;

namespace detail {

/// Transposes a block of narrow rows. Nothing here is inlined into a kernel: all formulas share one copy.
template <any_lanes V>
struct transposer {
    using T = typename V::value_type;
    using moves = shuffle<T, typename V::arch>;
    using memory = convert<T, typename V::arch>;
    using type = typename V::register_type;

    static constexpr std::size_t tile = moves::block;
    static constexpr auto lane_count = static_cast<std::ptrdiff_t>(moves::size);

    /// Loads `V::size` rows of `T`.
    [[gnu::noinline]] static void load_full(const T* first, std::ptrdiff_t stride, std::size_t width,
                                            V* columns) {
        if (width == 2 && stride == 2) return load_packed<2>(first, columns);
        if (width == 3 && stride == 3) return load_packed<3>(first, columns);
        if (width < tile) {
            for (std::size_t c = 0; c < width; ++c) {
                each_part(first + c, stride, [&](const T* rows, std::size_t p) XLOSS_INLINE_LAMBDA {
                    columns[c].reg[p] = moves::gather(rows, stride);
                });
            }
            return;
        }
        for (std::size_t done = 0; done < width; done += tile) {
            // The last tile ends with the row, and so may overlap the one before.
            const std::size_t c = std::min(done, width - tile);
            each_part(first + c, stride, [&](const T* rows, std::size_t p) XLOSS_INLINE_LAMBDA {
                load_tile(rows, stride, columns + c, p);
            });
        }
    }

    [[gnu::noinline]] static void store_full(const V* columns, T* first, std::ptrdiff_t stride,
                                             std::size_t width) {
        if (width == 2 && stride == 2) return store_packed<2>(columns, first);
        if (width == 3 && stride == 3) return store_packed<3>(columns, first);
        if (width < tile) {
            for (std::size_t c = 0; c < width; ++c) {
                each_part(first + c, stride, [&](T* rows, std::size_t p) XLOSS_INLINE_LAMBDA {
                    moves::scatter(columns[c].reg[p], rows, stride);
                });
            }
            return;
        }
        for (std::size_t done = 0; done < width; done += tile) {
            const std::size_t c = std::min(done, width - tile);
            each_part(first + c, stride, [&](T* rows, std::size_t p) XLOSS_INLINE_LAMBDA {
                store_tile(columns + c, p, rows, stride);
            });
        }
    }

    /// Loads a short block or another element type, by way of a full and packed block of `T`.
    template <loadable S>
    [[gnu::noinline]] static void load_staged(const S* first, std::ptrdiff_t stride, std::size_t rows,
                                              std::size_t width, V* columns) {
        const auto packed_stride = static_cast<std::ptrdiff_t>(width);
        S raw[max_columns * V::size];
        if (rows < V::size || stride != packed_stride) {
            copy_rows(first, stride, raw, packed_stride, rows, width);
            std::memset(static_cast<void*>(raw + rows * width), 0, (V::size - rows) * width * sizeof(S));
            first = raw;
        }
        if constexpr (std::same_as<S, T>) {
            load_full(first, packed_stride, width, columns);
        } else {
            alignas(64) T converted[max_columns * V::size];
            for (std::size_t i = 0; i < width * V::size; i += V::size)
                V::load(first + i).store(converted + i);
            load_full(converted, packed_stride, width, columns);
        }
    }

    template <storable S>
    [[gnu::noinline]] static void store_staged(const V* columns, S* first, std::ptrdiff_t stride,
                                               std::size_t rows, std::size_t width) {
        const auto packed_stride = static_cast<std::ptrdiff_t>(width);
        alignas(64) T packed[max_columns * V::size];
        store_full(columns, packed, packed_stride, width);
        if constexpr (std::same_as<S, T>) {
            copy_rows(packed, packed_stride, first, stride, rows, width);
        } else {
            S raw[max_columns * V::size];
            const bool direct = rows == V::size && stride == packed_stride;
            S* converted = direct ? first : raw;
            for (std::size_t i = 0; i < width * V::size; i += V::size)
                V::load(packed + i).store(converted + i);
            if (!direct) copy_rows(raw, packed_stride, first, stride, rows, width);
        }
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

    static XLOSS_INLINE void load_tile(const T* first, std::ptrdiff_t stride, V* columns, std::size_t part) {
        const std::ptrdiff_t step = std::ptrdiff_t{tile} * stride;
        type r[tile];
        XLOSS_UNROLL_4
        for (std::ptrdiff_t k = 0; k < std::ptrdiff_t{tile}; ++k)
            r[k] = moves::gather_blocks(first + k * stride, step);
        moves::transpose_blocks(r);
        XLOSS_UNROLL_4
        for (std::size_t k = 0; k < tile; ++k) columns[k].reg[part] = r[k];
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
        for (std::size_t p = 0; p < V::parts; ++p, first += Width * moves::size) {
            const type a = memory::load(first), b = memory::load(first + moves::size);
            const type c = memory::load(first + (Width - 1) * moves::size);
            columns[0].reg[p] = moves::template column_of<0, Width>(a, b, c);
            columns[1].reg[p] = moves::template column_of<1, Width>(a, b, c);
            if constexpr (Width == 3) columns[2].reg[p] = moves::template column_of<2, Width>(a, b, c);
        }
    }

    template <std::size_t Width>
    static XLOSS_INLINE void store_packed(const V* columns, T* first) {
        for (std::size_t p = 0; p < V::parts; ++p, first += Width * moves::size) {
            const type a = columns[0].reg[p], b = columns[1].reg[p], c = columns[Width - 1].reg[p];
            memory::store(moves::template rows_of<0, Width>(a, b, c), first);
            memory::store(moves::template rows_of<1, Width>(a, b, c), first + moves::size);
            if constexpr (Width == 3)
                memory::store(moves::template rows_of<2, Width>(a, b, c), first + 2 * moves::size);
        }
    }

    template <class S>
    static void copy_rows(const S* from, std::ptrdiff_t from_stride, S* to, std::ptrdiff_t to_stride,
                          std::size_t rows, std::size_t width) {
        if (rows != 0 && from_stride == to_stride) {  // one side is packed, so both are
            std::memcpy(static_cast<void*>(to), from, rows * width * sizeof(S));
            return;
        }
        for (std::ptrdiff_t r = 0; r < static_cast<std::ptrdiff_t>(rows); ++r) {
            std::memcpy(static_cast<void*>(to + r * to_stride), from + r * from_stride, width * sizeof(S));
        }
    }
};

}  // namespace detail

/// Sets lane r of `columns[c]` to `first[r * stride + c]`, for r < `rows` <= `V::size` and
/// c < `width` <= `max_columns`. Lanes past `rows` become 0. No other element is read.
template <loadable S, any_lanes V>
XLOSS_INLINE void load_columns(const S* first, std::ptrdiff_t stride, std::size_t rows, std::size_t width,
                               V* columns) {
    if (rows == V::size) {
        if (width == 1 && stride == 1) {
            columns[0] = V::load(first);
            return;
        }
        if constexpr (std::same_as<S, typename V::value_type>) {
            return detail::transposer<V>::load_full(first, stride, width, columns);
        }
    }
    detail::transposer<V>::load_staged(first, stride, rows, width, columns);
}

/// The inverse of `load_columns`. Lanes past `rows` are dropped, and no other element is read or written.
template <storable S, any_lanes V>
XLOSS_INLINE void store_columns(const V* columns, S* first, std::ptrdiff_t stride, std::size_t rows,
                                std::size_t width) {
    if (rows == V::size) {
        if (width == 1 && stride == 1) return columns[0].store(first);
        if constexpr (std::same_as<S, typename V::value_type>) {
            return detail::transposer<V>::store_full(columns, first, stride, width);
        }
    }
    detail::transposer<V>::store_staged(columns, first, stride, rows, width);
}

}  // namespace xloss::simd::XLOSS_ISA
