#pragma once

#include <cstddef>

#include <xloss/kernel/frame.hpp>
#include <xloss/kernel/totals.hpp>
#include <xloss/simd/simd.hpp>

namespace xloss::detail {

/// Rows narrower than this go across the lanes. It is no less than the lanes of any register.
inline constexpr std::size_t narrow_limit = 16;

/// The layout for narrow rows: each lane is a row, and a pass walks the columns of a transposed block.
template <class Frame>
class across_rows {
    using P = typename Frame::program;
    using T = typename Frame::real;

public:
    using vector = simd::lanes<T, 4>;

    XLOSS_INLINE across_rows(const Frame& /*call*/, std::size_t /*rows*/) {}

    static constexpr std::size_t block_rows() { return vector::size; }

    template <int Pass, class Row>
    XLOSS_INLINE void sweep(const Frame& call, std::size_t first, std::size_t rows, Row& row) {
        if constexpr (Pass == 0) load(call, first, rows);
        constexpr bool last = Pass == Frame::passes - 1;
        const auto dead = vector::load(call.weights + first) == vector(0);

        totals<P, Pass, vector> sums;
        sums.clear();
        for (std::size_t column = 0; column < call.width; ++column) {
            registers<P, vector, members<P, group::pass, Pass>> r;
            evaluate<P, vector, Pass>(members<P, group::pass, Pass>{}, r,
                                      [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                                          if constexpr (origin_of<P, Id, Pass> == origin::row) {
                                              return get<Id>(row);
                                          } else if constexpr (origin_of<P, Id, Pass> == origin::scratch) {
                                              return kept_[scratch_place<P, Id>][column];
                                          } else if constexpr (step_of<P, Id>.code == op::column) {
                                              return vector(static_cast<T>(static_cast<int>(column)));
                                          } else {
                                              return columns_[step_of<P, Id>.index][column];
                                          }
                                      });
            sums.take(r);
            each(members<P, group::keeps, Pass>{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                kept_[scratch_place<P, Id>][column] = get<Id>(r);
            });
            if constexpr (last) {
                // Nothing reads this column of the input again, so its gradient takes its place.
                Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                    columns_[Input][column] = drop(dead, get<Frame::template gradient_id<Input>>(r));
                });
            }
        }
        each(members<P, group::reductions, Pass>{},
             [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA { get<Id>(row) = get<Id>(sums); });
        if constexpr (last) store(call, first, rows);
    }

private:
    XLOSS_INLINE void load(const Frame& call, std::size_t first, std::size_t rows) {
        each(typename Frame::all_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            if constexpr (Frame::template per_element<Input>) {
                simd::load_columns(call.template input<Input>(first), call.inputs[Input].stride, rows,
                                   call.width, columns_[Input]);
            }
        });
    }

    XLOSS_INLINE void store(const Frame& call, std::size_t first, std::size_t rows) {
        Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            auto* const target = call.template gradient<Input>(first);
            const std::ptrdiff_t stride = call.gradients[Input].stride;
            vector* const gradient = columns_[Input];
            if constexpr (Frame::template port_of<Input>::adds) {
                vector before[narrow_limit];
                simd::load_columns(target, stride, rows, call.width, before);
                for (std::size_t c = 0; c < call.width; ++c) gradient[c] = before[c] + gradient[c];
            }
            simd::store_columns(gradient, target, stride, rows, call.width);
        });
    }

    vector columns_[P::input_count][narrow_limit];
    vector kept_[Frame::kept + 1][narrow_limit];
};

}  // namespace xloss::detail
