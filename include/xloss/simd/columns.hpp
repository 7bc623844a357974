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
    using type = typename V::register_type;

    static constexpr std::size_t tile = moves::block;
    static constexpr auto lane_count = static_cast<std::ptrdiff_t>(moves::size);
    static constexpr auto block_rows = static_cast<std::ptrdiff_t>(V::size);

    /// Loads a multiple of `V::size` rows of `T`.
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
        if (width == 1) {
            V::load(first).store(reinterpret_cast<T*>(columns));
        } else if constexpr (std::same_as<S, T>) {
            load_full(first, packed_stride, V::size, width, columns);
        } else {
            alignas(64) T converted[max_columns * V::size];
            for (std::size_t i = 0; i < width * V::size; i += V::size)
                V::load(first + i).store(converted + i);
            load_full(converted, packed_stride, V::size, width, columns);
        }
    }

    template <storable S>
    [[gnu::noinline]] static void store_staged(const V* columns, S* first, std::ptrdiff_t stride,
                                               std::size_t rows, std::size_t width) {
        const auto packed_stride = static_cast<std::ptrdiff_t>(width);
        alignas(64) T packed[max_columns * V::size];
        if (width == 1) {
            columns->store(packed);
        } else {
            store_full(columns, packed, packed_stride, V::size, width);
        }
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

    static XLOSS_INLINE void load_block(const T* first, std::ptrdiff_t stride, std::size_t width,
                                        V* columns) {
        if constexpr (tile == 4) {
            if (width == 2 && stride == 2) return load_packed<2>(first, columns);
            if (width == 3 && stride == 3) return load_packed<3>(first, columns);
        }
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
            if (width == 2 && stride == 2) return store_packed<2>(columns, first);
            if (width == 3 && stride == 3) return store_packed<3>(columns, first);
        }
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

/// Sets lane r of `columns[c]` to `first[r * stride + c]`, for c < `width` <= `max_columns`. Each further
/// `V::size` rows fill the next `width` columns. Lanes past `rows` become 0. No other element is read.
template <loadable S, any_lanes V>
[[gnu::noinline]] void load_columns(const S* first, std::ptrdiff_t stride, std::size_t rows,
                                    std::size_t width, V* columns) {
    using T = typename V::value_type;
    std::size_t done = 0;
    if (width == 1 && stride == 1) {
        for (; done + V::size <= rows; done += V::size)
            V::load(first + done).store(reinterpret_cast<T*>(columns) + done);
    } else if constexpr (std::same_as<S, T>) {
        done = rows - rows % V::size;
        detail::transposer<V>::load_full(first, stride, done, width, columns);
    }
    for (; done < std::max<std::size_t>(rows, 1); done += V::size) {
        detail::transposer<V>::load_staged(first + static_cast<std::ptrdiff_t>(done) * stride, stride,
                                           std::min(V::size, rows - done), width,
                                           columns + done / V::size * width);
    }
}

/// The inverse of `load_columns`. Lanes past `rows` are dropped, and no other element is read or written.
template <storable S, any_lanes V>
[[gnu::noinline]] void store_columns(const V* columns, S* first, std::ptrdiff_t stride, std::size_t rows,
                                     std::size_t width) {
    using T = typename V::value_type;
    std::size_t done = 0;
    if (width == 1 && stride == 1) {
        for (; done + V::size <= rows; done += V::size)
            V::load(reinterpret_cast<const T*>(columns) + done).store(first + done);
    } else if constexpr (std::same_as<S, T>) {
        done = rows - rows % V::size;
        detail::transposer<V>::store_full(columns, first, stride, done, width);
    }
    for (; done < rows; done += V::size) {
        detail::transposer<V>::store_staged(columns + done / V::size * width,
                                            first + static_cast<std::ptrdiff_t>(done) * stride, stride,
                                            std::min(V::size, rows - done), width);
    }
}

}  // namespace xloss::simd::XLOSS_ISA
