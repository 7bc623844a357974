#pragma once

#include <cstddef>
#include <type_traits>

#include <xloss/kernel/frame.hpp>
#include <xloss/kernel/totals.hpp>
#include <xloss/simd/simd.hpp>

namespace xloss::detail::XLOSS_ISA {

/// Rows narrower than this go across the lanes. It is no less than the lanes of any register.
inline constexpr std::size_t narrow_limit = simd::max_columns + 1;

/// Whether a program makes one pass that treats every element alike, given equal weights.
constexpr bool ignores_position(const program& p) {
    for (int id = 0; id < p.code.size; ++id) {
        const op code = p.code[id].code;
        if (p.plan.uses[id].needed && (code == op::row_input || code == op::column)) return false;
    }
    return p.plan.passes == 1;
}

/// The layout for narrow rows: each lane is a row, and a pass walks the columns of a transposed block.
///
/// If the elements' positions do not matter, a packed block is worked as it lies, and only the terms of its
/// reductions are transposed. That is the same arithmetic in the same order, so the bits do not change.
template <class Frame>
class across_rows {
    using P = typename Frame::program;
    using T = typename Frame::real;

public:
    using vector = simd::lanes<T, 4>;

    /// Apart from the layout's own variables, so that those can stay in registers.
    struct memory {
        using block = vector[simd::max_columns];
        block inputs[P::input_count], gradients[P::input_count], kept[Frame::kept + 1], transposed;
        cells<block, members<P, group::reductions, 0>> terms;
    };

    XLOSS_INLINE across_rows(const Frame& call, const chunk<T>& rows, memory& buffers)
        : memory_(buffers), packed_(call.width == 1 || (flattens && rows.unweighted)) {
        const auto width = static_cast<std::ptrdiff_t>(call.width);
        Frame::each_dense_input([&]<int Input>(index<Input>)
                                    XLOSS_INLINE_LAMBDA { packed_ &= call.inputs[Input].stride == width; });
        Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            packed_ &= call.gradients[Input].stride == width;
        });
    }

    static constexpr std::size_t block_rows() { return vector::size; }

    XLOSS_INLINE void begin(const Frame& call, std::size_t first, std::size_t rows) {
        flat_ = packed_ && rows == vector::size && (call.width == 1 || probabilities_are_valid(call, first));
        Frame::each_dense_input([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            sources_[Input] = open<true>(call.template input<Input>(first), call.inputs[Input].stride, rows,
                                         call.width, memory_.inputs[Input]);
        });
        Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            targets_[Input] = open<Frame::template port_of<Input>::adds>(
                call.template gradient<Input>(first), call.gradients[Input].stride, rows, call.width,
                memory_.gradients[Input]);
        });
    }

    /// Each row's element of an input in the column that `labels` names.
    template <int Input>
    XLOSS_INLINE vector gather(const Frame& call, std::size_t /*first*/, std::size_t /*rows*/,
                               const vector& labels) const {
        vector picked = vector::load(sources_[Input]);
        for (std::size_t column = 1; column < call.width; ++column) {
            picked = select(labels == count_in<vector>(column),
                            vector::load(sources_[Input] + column * vector::size), picked);
        }
        return picked;
    }

    template <int Pass, class Row>
    XLOSS_INLINE void sweep(const Frame& call, std::size_t first, std::size_t rows, Row& row) {
        using ids = members<P, group::pass, Pass>;
        using reductions = members<P, group::reductions, Pass>;
        constexpr bool last = Pass == Frame::passes - 1;
        const auto dead = vector::load(call.weights + first) == vector(0);

        totals<P, Pass, vector> sums;
        sums.clear();
        std::size_t column = 0;
        do {
            const std::size_t offset = column * vector::size;
            registers<P, vector, ids> r;
            const auto fetch = [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                if constexpr (origin_of<P, Id, Pass> == origin::row) {
                    return get<Id>(row);
                } else if constexpr (origin_of<P, Id, Pass> == origin::scratch) {
                    return vector::load(flat(memory_.kept[scratch_place<P, Id>]) + offset);
                } else if constexpr (step_of<P, Id>.code == op::column) {
                    return count_in<vector>(column);
                } else {
                    return vector::load(sources_[step_of<P, Id>.index] + offset);
                }
            };
            evaluate<P, vector, Pass>(ids{}, r, fetch);
            sums.take(r);
            each(members<P, group::keeps, Pass>{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                get<Id>(r).store(flat(memory_.kept[scratch_place<P, Id>]) + offset);
            });
            each(reductions{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                if constexpr (is_deferred<Id>)
                    get<step_of<P, Id>.operands[0]>(r).store(flat(get<Id>(memory_.terms)) + offset);
            });
            if constexpr (last) {
                Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                    T* const target = targets_[Input] + offset;
                    const vector gradient = drop(dead, get<Frame::template gradient_id<Input>>(r));
                    (Frame::template port_of<Input>::adds ? vector::load(target) + gradient : gradient)
                        .store(target);
                });
            }
        } while (++column < call.width);

        each(reductions{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            get<Id>(row) = get<Id>(sums);
            if constexpr (is_deferred<Id>) {
                if (flat_ && call.width != 1) get<Id>(row) = reduce_flat<Id>(call.width);
            }
        });
        if constexpr (last) {
            Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                close(call.template gradient<Input>(first), call.gradients[Input].stride, rows, call.width,
                      memory_.gradients[Input]);
            });
        }
    }

private:
    static constexpr bool flattens = ignores_position(P::value);

    /// Whether a reduction's terms may need transposing. Those of a check do not: a flat block has passed it.
    template <int Id>
    static constexpr bool is_deferred = flattens&& step_of<P, Id>.index != checking;

    static XLOSS_INLINE T* flat(vector* block) { return reinterpret_cast<T*>(block); }

    /// A block that fails a check is transposed, so that the check finds its row.
    static XLOSS_INLINE bool probabilities_are_valid([[maybe_unused]] const Frame& call,
                                                     [[maybe_unused]] std::size_t first) {
        bool valid = true;
        Frame::each_dense_input([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            if constexpr (flattens && P::value.offences[Input] != none) {
                vector excess(0);
                for (std::size_t i = 0; i < call.width; ++i) {
                    const vector x = vector::load(call.template input<Input>(first) + i * vector::size);
                    excess = larger(x * (x - vector(1)), excess);
                }
                valid &= !any(excess > vector(0));
            }
        });
        return valid;
    }

    /// Where the passes find a block of an array, which is read first if `Read`.
    template <bool Read, class S>
    XLOSS_INLINE auto open(S* first, std::ptrdiff_t stride, std::size_t rows, std::size_t width,
                           vector* buffer) const {
        using pointer = std::conditional_t<std::is_const_v<S>, const T*, T*>;
        if constexpr (std::is_same_v<S*, pointer>) {
            if (flat_) return first;
        } else if (Read && flat_) {
            for (std::size_t i = 0; i < width; ++i)
                vector::load(first + i * vector::size).store(flat(buffer + i));
        }
        if (Read && !flat_) simd::load_columns(first, stride, rows, width, buffer);
        return pointer{flat(buffer)};
    }

    template <class S>
    XLOSS_INLINE void close(S* first, std::ptrdiff_t stride, std::size_t rows, std::size_t width,
                            vector* buffer) const {
        if (!flat_) return simd::store_columns(buffer, first, stride, rows, width);
        if constexpr (!std::is_same_v<S, T>) {
            for (std::size_t i = 0; i < width; ++i)
                vector::load(flat(buffer + i)).store(first + i * vector::size);
        }
    }

    template <int Id>
    XLOSS_INLINE vector reduce_flat(std::size_t width) {
        simd::load_columns(flat(get<Id>(memory_.terms)), static_cast<std::ptrdiff_t>(width), vector::size,
                           width, memory_.transposed);
        vector total(identity_of<step_of<P, Id>.code, T>);
        for (std::size_t column = 0; column < width; ++column)
            total = combine<P, Id>{}(total, memory_.transposed[column]);
        return total;
    }

    memory& memory_;
    bool packed_;        ///< whether whole blocks can be worked as they lie
    bool flat_ = false;  ///< whether this one is
    const T* sources_[P::input_count];
    T* targets_[P::input_count];
};

}  // namespace xloss::detail::XLOSS_ISA
