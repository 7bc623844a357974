#pragma once

#include <cstddef>

#include <xloss/kernel/totals.hpp>
#include <xloss/simd/simd.hpp>

namespace xloss::detail::XLOSS_ISA {

/// One reduction over a block of wide rows, while each row's total is still spread over a register's lanes.
/// Nothing here is inlined into a kernel: all formulas share one copy.
template <op Code, class T>
struct partial_totals {
    using part = simd::lanes<T>;

    static constexpr std::size_t most_rows = 4 * part::size;

    part by_row[most_rows];

    /// Takes in what a pass has left in `by_row`. A long row is a block of its own, and comes in runs that
    /// are numbered from 0. They are added as a binary counter carries, so that the rounding error grows with
    /// the logarithm of the row's length. After the last run, `totals` has a number for each row, and others
    /// up to a multiple of two registers.
    [[gnu::noinline]] void take(std::size_t run, bool is_last, std::size_t rows, T* totals) {
        if (run == 0 && is_last) [[likely]]
            return fold(rows, totals);
        part total{by_row->reg[0]};
        std::size_t level = 0;
        for (; is_last ? run != 0 : run % 2 != 0; run /= 2, ++level) {
            if (run % 2 != 0) total = combine<Code>{}(total, pending_[level]);
        }
        (is_last ? *by_row : pending_[level]).reg[0] = total.reg[0];
        if (is_last) fold(rows, totals);
    }

private:
    [[gnu::noinline]] void fold(std::size_t rows, T* totals) {
        part folded(0);
        std::size_t first = 0;
        for (; first < rows; first += part::size) {
            if (rows - first == 1) {
                folded = part(simd::fold_lanes(by_row[first], combine<Code>{}));
            } else {
                for (std::size_t row = rows; row < first + part::size; ++row)
                    by_row[row].reg[0] = by_row[first].reg[0];
                folded = simd::fold_rows(by_row + first, combine<Code>{});
            }
            folded.store(totals + first);
        }
        if (first % (2 * part::size) != 0) folded.store(totals + first);
    }

    part pending_[40];  ///< the total of 2^level runs, for each bit of the next run's number
};

/// Those of each reduction in a pass.
template <class P, class T, class Ids>
struct pass_totals;
template <class P, class T, int... Ids>
struct pass_totals<P, T, indices<Ids...>> : cell<Ids, partial_totals<instruction_of<P, Ids>.code, T>>... {};

}  // namespace xloss::detail::XLOSS_ISA
