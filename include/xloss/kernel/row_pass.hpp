#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>

#include <xloss/kernel/partial_totals.hpp>
#include <xloss/kernel/pass.hpp>
#include <xloss/simd/simd.hpp>

namespace xloss::detail::XLOSS_ISA {

/// Zeroes the rows whose weight is 0.
template <class T>
[[gnu::noinline]] void clear_unweighted(const T* weights, std::size_t rows, operand gradient,
                                        std::size_t width, std::size_t element_size) {
    using V = simd::lanes<T, 4>;
    for (std::size_t first = 0; first < rows; first += V::size) {
        if (!any(V::load(weights + first) == V(0))) continue;
        for (std::size_t row = first; row < std::min(first + V::size, rows); ++row) {
            if (weights[row] == 0)
                std::memset(gradient.from_row(row, element_size).data, 0, width * element_size);
        }
    }
}

/// How a pass covers the columns [begin, end), which fill a register at least: whole groups of four
/// registers, then one at a time, and then a tail that steps back to finish at `end`.
template <class T>
struct column_run {
    using part = simd::lanes<T>;

    XLOSS_INLINE column_run(std::size_t first, std::size_t end)
        : begin(first),
          wide_end(end - (end - first) % (4 * part::size)),
          single_end(end - (end - first) % part::size),
          tail(end - part::size),
          has_tail(single_end != end),
          fresh(part::iota() >= count_in<part>(single_end - tail)),
          first_columns(part::iota() + count_in<part>(begin)),
          tail_columns(part::iota() + count_in<part>(tail)) {}

    std::size_t begin, wide_end, single_end, tail;
    bool has_tail;
    typename part::mask fresh;  ///< the lanes of the tail that no other register covers
    part first_columns, tail_columns;
};

/// Consecutive rows that go through the passes together.
template <class T>
struct row_block {
    std::size_t first, rows;
    T* scratch;         ///< for each row, a plane for each value that the passes keep
    std::size_t plane;  ///< the width, in whole registers
};

/// One pass along one row after another. With `Streams`, its gradients go past the cache.
template <class Frame, int Pass, bool Streams = false>
class row_pass {
    using P = typename Frame::program;
    using T = typename Frame::real;
    using part = simd::lanes<T>;
    using wide = pass_lanes<P, T, Pass>;
    using ids = members<P, group::pass, Pass>;

    using sums = totals<P, Pass, part>;
    using broadcasts = members<P, group::broadcasts, Pass>;

public:
    /// Passes over the columns [begin, end) of a block's rows that count. It is not inlined, so that its loop
    /// has all the registers.
    template <std::size_t Rows>
    [[gnu::noinline]] static void over_block(const Frame& call, const row_block<T>& block, std::size_t begin,
                                             std::size_t end, const row_values<P, T, Rows>& values,
                                             pass_totals<P, T, typename sums::ids>& results) {
        const column_run<T> columns(begin, end);
        const T* const weights = call.weights + block.first;
        const std::size_t rows = block.rows;
        row_pass pass(call, block);
        for (std::size_t row = 0; row < rows; ++row) {
            sums total;
            total.clear();
            if (weights[row] > 0) [[likely]] {
                each(broadcasts{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                    get<Id>(pass.row_values_) = part(get<Id>(values)[row]);
                });
                pass.run(columns, centres_are_finite(values, row), total);
            }
            each(typename sums::ids{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                get<Id>(results).by_row[row] = get<Id>(total);
            });
            pass.rows_.advance(1);
            pass.scratch_ += Frame::kept * pass.plane_;
        }
    }

private:
    XLOSS_INLINE row_pass(const Frame& call, const row_block<T>& block)
        : rows_(call), scratch_(block.scratch), plane_(block.plane), ahead_(block.rows) {
        rows_.advance(block.first);
    }

    /// The answer decides the order of this pass's sums. So it also covers the centres of earlier passes,
    /// which a gradient would bring into this one.
    template <std::size_t Rows>
    static XLOSS_INLINE bool centres_are_finite(const row_values<P, T, Rows>& values, std::size_t row) {
        bool finite = true;
        each(std::make_integer_sequence<int, Pass + 1>{}, [&]<int Seen>(index<Seen>) XLOSS_INLINE_LAMBDA {
            each(members<P, group::pass, Seen>{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                constexpr instruction step = step_of<P, Id>;
                if constexpr (step.code == op::centre && step.per_element &&
                              (Seen == Pass || sums::ids::size() != 0)) {
                    finite &= std::isfinite(get<step.operands[1]>(values)[row]);
                }
            });
        });
        return finite;
    }

    /// Only a `finite` row takes several registers at a time, so that loop need not allow for infinities.
    XLOSS_INLINE void run(const column_run<T>& run, bool finite, sums& total) const {
        // The tail reads columns that the register before it may overwrite with their gradient. So it is
        // computed first, and its own gradients wait.
        part waiting[P::input_count]{};
        if (run.has_tail) {
            const auto r = elements(run.tail, run.single_end, run.tail_columns);
            total.take(r, run.fresh);
            each_gradient([&]<int Input>(index<Input>)
                              XLOSS_INLINE_LAMBDA { waiting[Input] = gradient<Input, part>(r, run.tail); });
        }

        std::size_t column = run.begin;
        part columns = run.first_columns;
        const std::size_t wide_end = finite ? run.wide_end : column;
        for (; column != wide_end; column += wide::size, columns = columns + part(wide::size)) {
            if constexpr (Pass == prefetching_pass<P>) prefetch(column);
            const part numbers[] = {columns, columns + part(part::size), columns + part(2 * part::size),
                                    columns + part(3 * part::size)};
            step(column, wide::join(numbers), total);
        }
        for (; column != run.single_end; column += part::size, columns = columns + part(part::size)) {
            step(column, columns, total);
        }

        if (run.has_tail) {
            each_gradient([&]<int Input>(index<Input>)
                              XLOSS_INLINE_LAMBDA { write<Input>(waiting[Input], run.tail); });
        }
    }

    template <class F>
    static XLOSS_INLINE void each_gradient([[maybe_unused]] F f) {
        if constexpr (Pass == Frame::passes - 1) Frame::each_dense_gradient(f);
    }

    template <int Input>
    XLOSS_INLINE auto* target(std::size_t column) const {
        return rows_.template gradient<Input>(0) + column;
    }

    template <int Input, class V>
    XLOSS_INLINE void write(const V& gradient, std::size_t column) const {
        if constexpr (Streams) {
            gradient.stream(target<Input>(column));
        } else {
            gradient.store(target<Input>(column));
        }
    }

    template <class V>
    XLOSS_INLINE void step(std::size_t column, const V& columns, sums& total) const {
        const auto r = elements(column, column, columns);
        total.take_folded(r);
        each_gradient([&]<int Input>(index<Input>)
                          XLOSS_INLINE_LAMBDA { write<Input>(gradient<Input, V>(r, column), column); });
    }

    /// The pass's registers for the columns from `column`, whose scratch lies at `place`.
    template <class V>
    XLOSS_INLINE registers<P, V, ids> elements(std::size_t column, std::size_t place,
                                               const V& columns) const {
        const auto kept = [&](int slot) XLOSS_INLINE_LAMBDA {
            return scratch_ + static_cast<std::size_t>(slot) * plane_ + place;
        };
        registers<P, V, ids> r;
        evaluate<P, V, Pass, (V::parts > 1)>(ids{}, r, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            constexpr instruction step = step_of<P, Id>;
            if constexpr (origin_of<P, Id, Pass> == origin::scratch) {
                return V::load(kept(scratch_place<P, Id>));
            } else if constexpr (step.code == op::element_input) {
                return V::load(rows_.template input<step.index>(0) + column);
            } else if constexpr (step.code == op::column) {
                return columns;
            } else {
                const part& value = get<Id>(row_values_);
                const part parts[] = {value, value, value, value};
                return as_register<P, Id>(V::join(parts));
            }
        });
        each(members<P, group::keeps, Pass>{},
             [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA { get<Id>(r).store(kept(scratch_place<P, Id>)); });
        return r;
    }

    template <int Input, class V>
    XLOSS_INLINE V gradient(const registers<P, V, ids>& r, [[maybe_unused]] std::size_t column) const {
        const V& value = get<Frame::template gradient_id<Input>>(r);
        if constexpr (Frame::template port_of<Input>::adds) return V::load(target<Input>(column)) + value;
        return value;
    }

    XLOSS_INLINE void prefetch(std::size_t column) const {
        each(typename Frame::all_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            if constexpr (Frame::template per_element<Input>)
                prefetch_lines<0, wide::size>(rows_.template input<Input>(ahead_) + column);
        });
        if constexpr (Pass != Frame::passes - 1) {
            Frame::each_dense_gradient([&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                prefetch_lines<1, wide::size>(target<Input>(column));
            });
        }
    }

    Frame rows_;
    T* scratch_;
    std::size_t plane_;
    std::size_t ahead_;  ///< how many rows further on the prefetches reach
    cells<part, broadcasts> row_values_;
};

}  // namespace xloss::detail::XLOSS_ISA
