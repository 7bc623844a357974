#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include <xloss/kernel/frame.hpp>
#include <xloss/kernel/row_pass.hpp>
#include <xloss/kernel/totals.hpp>
#include <xloss/simd/simd.hpp>

namespace xloss::detail::XLOSS_ISA {

/// The layout for wide rows: a pass runs along each row of a block, and the block's row values lie across
/// the lanes. The order in which a row's elements are added depends on its width alone.
template <class Frame>
class along_rows {
    using P = typename Frame::program;
    using T = typename Frame::real;
    using part = simd::lanes<T>;

public:
    using vector = simd::lanes<T, 2>;

    struct memory {};

    XLOSS_INLINE along_rows(const Frame& call, const chunk<T>& rows, memory& /*buffers*/)
        : block_rows_(std::clamp<std::size_t>(block_elements / call.width, 1, vector::size)),
          plane_((call.width + part::size - 1) / part::size * part::size),
          scratch_(Frame::kept == 0 ? nullptr : simd::scratch<T>(block_rows_ * Frame::kept * plane_)) {
        if (rows.unweighted) return;
        // The passes skip the rows that do not count.
        Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            using port = typename Frame::template port_of<Input>;
            if constexpr (!port::adds) {
                clear_unweighted(call.weights, rows.rows, call.gradients[Input], call.width,
                                 sizeof(typename port::gradient));
            }
        });
    }

    XLOSS_INLINE std::size_t block_rows() const { return block_rows_; }

    static void begin(const Frame& /*call*/, std::size_t /*first*/, std::size_t /*rows*/) {}

    /// Each row's element of an input in the column that `labels` names. Lanes past `rows` hold 0.
    template <int Input>
    static XLOSS_INLINE vector gather(const Frame& call, std::size_t first, std::size_t rows,
                                      const vector& labels) {
        T columns[vector::size];
        labels.store(columns);
        typename Frame::template port_of<Input>::element picked[vector::size]{};
        for (std::size_t lane = 0; lane < rows; ++lane) {
            const auto* const element =
                call.template input<Input>(first + lane) + static_cast<int>(columns[lane]);
            std::memcpy(picked + lane, element, sizeof *element);
        }
        return vector::load(picked);
    }

    template <int Pass, class Row>
    XLOSS_INLINE void sweep(const Frame& call, std::size_t first, std::size_t rows, Row& row) const {
        using broadcasts = members<P, group::broadcasts, Pass>;
        using sums = totals<P, Pass, vector>;
        using reductions = typename sums::ids;
        using pass = row_pass<Frame, Pass>;

        typename pass::template given<vector::size> by_lane;
        each(broadcasts{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            if constexpr (is_condition(step_of<P, Id>.code)) {
                keep(get<Id>(row), vector(1)).store(get<Id>(by_lane));
            } else {
                get<Id>(row).store(get<Id>(by_lane));
            }
        });

        const row_block<T> block{first, rows, scratch_, plane_};
        sums total;
        pairwise<sums> earlier;
        for (std::size_t begin = 0;; begin += run_length, earlier.take(total)) {
            const bool is_last = reductions::size() == 0 || call.width - begin < 2 * run_length;
            typename pass::template found<vector::size> by_row;
            pass::template over_block<vector::size>(
                call, block, begin, is_last ? call.width : begin + run_length, by_lane, by_row);
            each(reductions{}, [&]<int Id>(index<Id>)
                                   XLOSS_INLINE_LAMBDA { get<Id>(total) = fold<Id>(get<Id>(by_row), rows); });
            if (is_last) [[likely]]
                break;
        }
        earlier.add_to(total);
        each(reductions{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA { get<Id>(row) = get<Id>(total); });
    }

private:
    /// A block this large stays in the first-level cache from one pass to the next.
    static constexpr std::size_t block_elements = 4096 / sizeof(T);

    /// The columns that are added in sequence. Longer rows add such runs pairwise.
    static constexpr std::size_t run_length = 128 * part::size;

    /// Each row's total in its lane, from a register of partial totals a row.
    template <int Id>
    static XLOSS_INLINE vector fold(part* by_row, std::size_t rows) {
        if (rows == 1) return vector(simd::fold_lanes(*by_row, combine<P, Id>{}));
        for (std::size_t lane = rows; lane < vector::size; ++lane) by_row[lane] = *by_row;
        part folded[vector::parts];
        each(std::make_integer_sequence<int, vector::parts>{}, [&](std::size_t k) XLOSS_INLINE_LAMBDA {
            folded[k] = simd::fold_rows(by_row + k * part::size, combine<P, Id>{});
        });
        return vector::join(folded);
    }

    std::size_t block_rows_;
    std::size_t plane_;
    T* scratch_;
};

}  // namespace xloss::detail::XLOSS_ISA
