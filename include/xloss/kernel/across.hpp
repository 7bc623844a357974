#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include <xloss/kernel/pass.hpp>
#include <xloss/kernel/totals.hpp>
#include <xloss/simd/simd.hpp>

namespace xloss::detail::XLOSS_ISA {

/// Rows narrower than this go across the lanes. It is no less than the lanes of any register.
inline constexpr std::size_t narrow_limit = simd::max_columns + 1;

/// The layout for narrow rows: each lane is a row, and a pass walks the columns of a transposed block.
///
/// A plain mean or sum of elements does not care where they lie. Given equal weights, its packed blocks are
/// worked as they are, and only its sums cross the lanes. Those keep their order, so the bits do not change.
///
/// `Single` promises a width of 1, which leaves no loop over the columns and no division by the width.
template <class Frame, bool Single>
class across_rows {
    using P = typename Frame::program;
    using T = typename Frame::real;

    using stored = simd::lanes<T, 4>;

    /// The rows that are transposed together. Their columns follow each other, and then come the next rows'.
    using tile = std::conditional_t<Single, pass_lanes<P, T, 0>, stored>;

    /// A block this large stays in the first-level cache from one pass to the next. The odd tile keeps
    /// the blocks of two arrays out of the same sets.
    static constexpr std::size_t block_tiles =
        Single ? 1 : std::max(4096 / sizeof(tile) + 1, simd::max_columns);

public:
    using vector = std::conditional_t<Single, tile, simd::lanes<T, 2>>;
    static constexpr std::size_t most_rows = (Single ? 1 : 8) * tile::size;

    using waiting_values = row_values<P, T, most_rows>;

    /// Apart from the layout's own variables, so that those can stay in registers.
    struct memory {
        using block = stored[block_tiles];
        block inputs[P::input_count], gradients[P::input_count], kept[Frame::kept + 1];
        cells<block, members<P, group::reductions, 0>> terms;
    };

    XLOSS_INLINE across_rows(const Frame& call, const chunk<T>& rows, memory& buffers)
        : memory_(buffers),
          block_rows_(std::min(block_tiles / width(call) * tile::size, most_rows)),
          prefetches_(rows.past_cache),
          packed_(Single || (flattens && rows.unweighted)) {
        const auto stride = static_cast<std::ptrdiff_t>(width(call));
        Frame::each_dense_input([&]<int Input>(index<Input>)
                                    XLOSS_INLINE_LAMBDA { packed_ &= call.inputs[Input].stride == stride; });
        Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            packed_ &= call.gradients[Input].stride == stride;
            // A failed check reads its input again, to find the row.
            if constexpr (flattens && P::value.offences[Input] != none)
                packed_ &= call.gradients[Input].data != call.inputs[Input].data;
        });
    }

    /// Whether a lane of this block holds elements of several rows, so that a check cannot name its row.
    XLOSS_INLINE bool mixes_rows() const { return flattens && flat_; }

    /// The lanes of a block that must hold numbers.
    static XLOSS_INLINE std::size_t padded(std::size_t rows) {
        return Single ? tile::size : std::max(rows, tile::size);
    }
    static XLOSS_INLINE std::size_t width(const Frame& call) { return Single ? 1 : call.width; }

    /// Opens a block of whole tiles, or else of the last rows, and returns its size.
    XLOSS_INLINE std::size_t begin(const Frame& call, std::size_t first, std::size_t left) {
        const bool whole = left >= tile::size;
        const std::size_t rows = !whole   ? left
                                 : Single ? tile::size
                                          : std::min(block_rows_, left - left % tile::size);
        flat_ = packed_ && whole;
        Frame::each_dense_input([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            sources_[Input] = open<true>(call.template input<Input>(first), call.inputs[Input].stride, rows,
                                         width(call), memory_.inputs[Input]);
        });
        Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            targets_[Input] = open<Frame::template port_of<Input>::adds>(
                call.template gradient<Input>(first), call.gradients[Input].stride, rows, width(call),
                memory_.gradients[Input]);
        });
        return rows;
    }

    /// Each row's element of an input in the column that `labels` names.
    template <int Input>
    XLOSS_INLINE vector gather(const Frame& call, std::size_t /*first*/, std::size_t lane,
                               std::size_t /*rows*/, const vector& labels) const {
        const T* const elements = sources_[Input] + offset_of(lane, width(call));
        vector picked = vector::load(elements), number(0);
        for (std::size_t column = 1; column < width(call); ++column) {
            number = number + vector(1);
            picked = select(labels == number, vector::load(elements + column * tile::size), picked);
        }
        return picked;
    }

    template <int Pass>
    XLOSS_INLINE void sweep(const Frame& call, std::size_t first, std::size_t rows, waiting_values& waiting) {
        using reductions = members<P, group::reductions, Pass>;
        // Here each register of elements has totals of its own, which must leave room for the arithmetic.
        constexpr bool crowded = 2 * reductions::size() + 4 >= simd::register_count;
        using V = std::conditional_t<Single, tile,
                                     std::conditional_t<crowded, simd::lanes<T>, pass_lanes<P, T, Pass>>>;
        std::size_t lane = 0;
        do {
            totals<P, Pass, V> sums;
            sums.clear();
            walk<Pass>(call, first, lane, waiting, V::load(call.weights + first + lane), sums);
            each(reductions{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                if constexpr (!is_deferred<Id>) get<Id>(sums).store(get<Id>(waiting) + lane);
            });
        } while ((lane += V::size) < padded(rows));
        each(reductions{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            if constexpr (is_deferred<Id>)
                simd::sum_rows(get<Id>(memory_.terms), !is_flat(), padded(rows), call.width,
                               get<Id>(waiting));
        });
        if constexpr (Pass == Frame::passes - 1) {
            Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                close(call.template gradient<Input>(first), call.gradients[Input].stride, rows, width(call),
                      memory_.gradients[Input]);
            });
        }
    }

private:
    /// This decides the order of a row's sums, so it must not depend on which gradients are wanted.
    static constexpr bool plain = !Single && P::value.plain &&
                                  std::all_of(P::inputs, P::inputs + P::input_count,
                                              [](const input_role& role) { return role.per_element; });
    static constexpr bool flattens = plain && Frame::passes == 1;

    /// Whether a reduction's terms are added after the pass. A check in a flat block needs no such care: it
    /// fails all the same, if in the wrong row.
    template <int Id>
    static constexpr bool is_deferred = (plain && step_of<P, Id>.code == op::sum &&
                                         step_of<P, Id>.stage == 1);

    static XLOSS_INLINE T* flat(stored* block) { return reinterpret_cast<T*>(block); }

    /// Where a row's first element lies in a transposed block.
    static XLOSS_INLINE std::size_t offset_of(std::size_t lane, std::size_t width) {
        return (lane - lane % tile::size) * width + lane % tile::size;
    }

    XLOSS_INLINE bool is_flat() const { return (Single || flattens) && __builtin_expect(flat_, true); }

    /// Fetches a piece of each array of the next block.
    template <std::size_t Count>
    XLOSS_INLINE void prefetch(const Frame& call, std::size_t first, std::size_t offset) const {
        Frame::each_dense_input([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            prefetch_lines<0, Count>(call.template input<Input>(first + block_rows_) + offset);
        });
        Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            prefetch_lines<1, Count>(call.template gradient<Input>(first + block_rows_) + offset);
        });
    }

    /// A pass over the columns, for the `V::size` rows from `lane`.
    template <int Pass, class V>
    XLOSS_INLINE void walk(const Frame& call, std::size_t first, std::size_t lane,
                           const waiting_values& given, const V& weights, totals<P, Pass, V>& sums) {
        using ids = members<P, group::pass, Pass>;
        const std::size_t columns = width(call);
        const bool as_it_lies = mixes_rows();
        const std::size_t step = as_it_lies ? V::size : tile::size;
        std::size_t column = 0, offset = as_it_lies ? lane * columns : offset_of(lane, columns);
        V number(0);
        do {
            if constexpr (!Single && Pass == std::max(prefetching_pass<P>, 0)) {
                if (prefetches_) [[unlikely]]
                    prefetch<V::size>(call, first, lane * columns + column * V::size);
            }
            registers<P, V, ids> r;
            evaluate<P, V, Pass>(ids{}, r, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                if constexpr (origin_of<P, Id, Pass> == origin::row) {
                    return as_register<P, Id>(V::load(get<Id>(given) + lane));
                } else if constexpr (origin_of<P, Id, Pass> == origin::scratch) {
                    return V::load(flat(memory_.kept[scratch_place<P, Id>]) + offset);
                } else if constexpr (step_of<P, Id>.code == op::column) {
                    return number;
                } else {
                    return V::load(sources_[step_of<P, Id>.index] + offset);
                }
            });
            sums.take(r);
            each(members<P, group::keeps, Pass>{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                get<Id>(r).store(flat(memory_.kept[scratch_place<P, Id>]) + offset);
            });
            each(members<P, group::reductions, Pass>{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                if constexpr (is_deferred<Id>)
                    get<step_of<P, Id>.operands[0]>(r).store(flat(get<Id>(memory_.terms)) + offset);
            });
            if constexpr (Pass == Frame::passes - 1) {
                Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                    T* const target = targets_[Input] + offset;
                    const V gradient = drop(weights == V(0), get<Frame::template gradient_id<Input>>(r));
                    (Frame::template port_of<Input>::adds ? V::load(target) + gradient : gradient)
                        .store(target);
                });
            }
            offset += step;
            number = number + V(1);
        } while (++column < columns);
    }

    /// Where the passes find a block of an array, which is read first if `Read`.
    template <bool Read, class S>
    XLOSS_INLINE auto open(S* first, std::ptrdiff_t stride, std::size_t rows, std::size_t width,
                           stored* buffer) const {
        using pointer = std::conditional_t<std::is_const_v<S>, const T*, T*>;
        if constexpr (std::is_same_v<S*, pointer>) {
            if (is_flat()) return first;
        } else if (Read && is_flat()) {
            for (std::size_t i = 0; i < rows * width; i += tile::size)
                tile::load(first + i).store(flat(buffer) + i);
        }
        if (Read && !is_flat()) simd::load_columns(first, stride, rows, width, buffer);
        return pointer{flat(buffer)};
    }

    template <class S>
    XLOSS_INLINE void close(S* first, std::ptrdiff_t stride, std::size_t rows, std::size_t width,
                            stored* buffer) const {
        if (!is_flat()) return simd::store_columns(buffer, first, stride, rows, width);
        if constexpr (!std::is_same_v<S, T>) {
            for (std::size_t i = 0; i < rows * width; i += tile::size)
                tile::load(flat(buffer) + i).store(first + i);
        }
    }

    memory& memory_;
    std::size_t block_rows_;
    bool prefetches_;
    bool packed_;        ///< whether whole blocks can be worked as they lie
    bool flat_ = false;  ///< whether this one is
    const T* sources_[P::input_count];
    T* targets_[P::input_count];
};

}  // namespace xloss::detail::XLOSS_ISA
