#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <type_traits>

#include <xloss/kernel/partial_totals.hpp>
#include <xloss/kernel/pass.hpp>
#include <xloss/kernel/prefetch.hpp>
#include <xloss/kernel/row_block.hpp>
#include <xloss/simd/simd.hpp>

namespace xloss::detail::XLOSS_ISA {

/// One pass along one row after another. With `Streams`, its gradients go past the cache.
template <class Frame, int Pass, bool Streams = false>
class row_pass {
    using P = typename Frame::program;
    using T = typename Frame::real;
    using part = simd::lanes<T>;
    using wide = std::conditional_t<Streams, simd::lanes<T, 2>, pass_lanes<P, T, Pass>>;
    using ids = members<P, group::pass, Pass>;

    using sums = totals<P, Pass, part>;
    using outflows = std::array<simd::outflow<T>, Streams ? P::input_count : 0>;
    using broadcasts = members<P, group::broadcasts, Pass>;

    static constexpr bool is_last = Pass == Frame::passes - 1;
    using gradients = std::conditional_t<is_last, typename Frame::dense_gradients, indices<>>;

    /// A light pass over data that are in a cache would only lose time.
    static constexpr bool prefetches_here = Streams || is_busy<P>(Pass);

public:
    /// Passes over the rows that count of a block, with which `arrays` start. It is not inlined, so that its
    /// loop has all the registers.
    template <class Results>
    [[gnu::noinline]] static void over_block(const Frame& arrays, const row_block<Frame>& block,
                                             const row_values<P, T>& values, Results& results) {
        const column_run<T> columns(block.first_column, block.columns);
        const std::size_t rows = block.rows;
        row_pass pass(arrays, block);
        for (std::size_t row = 0; row < rows; ++row) {
            sums total;
            total.clear();
            if (*pass.rows_.weights > 0) [[likely]] {
                each(broadcasts{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                    get<Id>(pass.row_values_) = part(get<Id>(values)[row]);
                });
                pass.run(columns, are_finite(members<P, group::centres, Pass>{}, values, row), total);
            }
            each(typename sums::ids{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                get<Id>(results).by_row[row] = get<Id>(total);
            });
            pass.rows_.advance(1);
            ++pass.row_;
        }
    }

private:
    XLOSS_INLINE row_pass(const Frame& arrays, const row_block<Frame>& block)
        : rows_(arrays), lasting_(block.lasting), brief_(block.brief), plane_(block.plane) {
        if constexpr (prefetches_here) aim_prefetches(arrays, block);
    }

    XLOSS_INLINE void aim_prefetches(const Frame& arrays, const row_block<Frame>& block) {
        // The prefetches reach into the next block. A single stage goes on with the next run of a long row.
        const bool by_runs = Frame::stages == 1 && comes_in_runs<T>(block.plane);
        // A single light pass over shorter rows is quicker without.
        const auto rows = static_cast<std::ptrdiff_t>(is_light<P> && Frame::passes == 1 ? 0 : block.rows);
        constexpr auto run = static_cast<std::ptrdiff_t>(run_length<T>);
        each(typename Frame::dense_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            next_inputs_[Input] = by_runs ? run : rows * arrays.inputs[Input].stride;
            // An earlier pass than the last fetches this block's gradients, ahead of its own stores to them.
            next_gradients_[Input] = !is_last  ? run / 4
                                     : by_runs ? run
                                               : rows * arrays.gradients[Input].stride;
        });
    }

    template <int... Centres>
    static XLOSS_INLINE bool are_finite(indices<Centres...> /*list*/,
                                        [[maybe_unused]] const row_values<P, T>& values,
                                        [[maybe_unused]] std::size_t row) {
        return (std::isfinite(get<Centres>(values)[row]) && ...);
    }

    /// Only a `finite` row takes several registers at a time, so that loop need not allow for infinities.
    XLOSS_INLINE void run(const column_run<T>& run, bool finite, sums& total) const {
        // The tail reads columns that the register before it may overwrite with their gradient. So it is
        // computed first, and its own gradients wait.
        part waiting[P::input_count]{};
        if (run.has_tail) {
            local_registers<P, part, ids> r;
            compute(*r, run.tail, run.tail_columns);
            total.take(*r, run.fresh);
            each(gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                waiting[Input] = gradient<Input, part>(*r, run.tail);
            });
        }

        outflows streams;
        if constexpr (Streams) {
            each(gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                streams[Input] = simd::outflow<T>(target<Input>(0));
            });
        }

        std::size_t column = 0;
        part columns = run.first_columns;
        const std::size_t wide_end = finite ? run.wide_end : 0;
        for (; column != wide_end; column += wide::size, columns = columns + part(wide::size)) {
            if constexpr (prefetches_here) prefetch(column);
            const part numbers[] = {columns, columns + part(part::size), columns + part(2 * part::size),
                                    columns + part(3 * part::size)};
            step(column, wide::join(numbers), total, streams);
        }
        for (; column != run.single_end; column += part::size, columns = columns + part(part::size)) {
            step(column, columns, total, streams);
        }

        each(gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            if constexpr (Streams) {
                streams[Input].finish(waiting[Input], run.tail + part::size - run.single_end);
            } else if (run.has_tail) {
                waiting[Input].store(target<Input>(run.tail));
            }
        });
    }

    template <int Input>
    XLOSS_INLINE auto* target(std::size_t column) const {
        return rows_.template gradient<Input>(0) + column;
    }

    template <class V>
    XLOSS_INLINE void step(std::size_t column, const V& columns, sums& total, outflows& streams) const {
        local_registers<P, V, ids> r;
        compute(*r, column, columns);
        total.take_folded(*r);
        each(gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            if constexpr (Streams) {
                streams[Input].push(gradient<Input, V>(*r, column));
            } else {
                gradient<Input, V>(*r, column).store(target<Input>(column));
            }
        });
    }

    template <int Id>
    XLOSS_INLINE T* kept(std::size_t column) const {
        constexpr auto place = static_cast<std::size_t>(scratch_place<P, Id>);
        if constexpr (place < Frame::lasting) {
            return static_cast<T*>(lasting_[place].from_row(row_, sizeof(T)).data) + column;
        } else {
            return brief_[place - Frame::lasting].data + row_ * plane_ + column;
        }
    }

    /// Fills the pass's registers for the columns from `column`.
    template <class V>
    XLOSS_INLINE void compute(registers<P, V, ids>& r, std::size_t column, const V& columns) const {
        evaluate<Pass, (V::parts > 1)>(ids{}, r, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            constexpr instruction step = step_of<P, Id>;
            if constexpr (origin_of<P, Id, Pass> == origin::scratch) {
                return as_register<P, Id>(V::load(kept<Id>(column)));
            } else if constexpr (step.code == op::element_input) {
                return V::load(rows_.template input<step.index>(0) + column);
            } else if constexpr (step.code == op::column) {
                return columns;
            } else {
                return as_register<P, Id>(V::repeat(get<Id>(row_values_)));
            }
        });
        each(members<P, group::keeps, Pass>{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            as_numbers<V>(get<Id>(r)).store(kept<Id>(column));
        });
    }

    template <int Input, class V>
    XLOSS_INLINE V gradient(const registers<P, V, ids>& r, [[maybe_unused]] std::size_t column) const {
        const V& value = get<Frame::template gradient_id<Input>>(r);
        if constexpr (Frame::template port_of<Input>::adds) return V::load(target<Input>(column)) + value;
        return value;
    }

    XLOSS_INLINE void prefetch([[maybe_unused]] std::size_t column) const {
        each(typename Frame::dense_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            if constexpr (prefetches<P>(Pass, Input, false))
                prefetch_lines<0, wide::size>(rows_.template input<Input>(0) + next_inputs_[Input] + column);
            if constexpr (!is_light<P> && P::inputs[Input].wanted && prefetches<P>(Pass, Input, true))
                prefetch_lines<1, wide::size>(rows_.template gradient<Input>(0) + next_gradients_[Input] +
                                              column);
        });
    }

    Frame rows_;
    std::array<operand, Frame::lasting> lasting_;
    block_buffer<T>* brief_;
    std::ptrdiff_t next_inputs_[P::input_count], next_gradients_[P::input_count];
    std::size_t plane_;
    std::size_t row_ = 0;  ///< in the block
    cells<part, broadcasts> row_values_;
};

}  // namespace xloss::detail::XLOSS_ISA
