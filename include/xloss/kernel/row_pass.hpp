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
    using writers = std::array<simd::non_temporal_writer<T>, Streams ? P::input_count : 0>;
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
                pass.run(columns, are_finite(members<P, group::shifts, Pass>{}, values, row), total);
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
        : rows_(arrays), cross_stage_(block.cross_stage), in_stage_(block.in_stage), plane_(block.plane) {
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

    template <int... Shifts>
    static XLOSS_INLINE bool are_finite(indices<Shifts...> /*list*/,
                                        [[maybe_unused]] const row_values<P, T>& values,
                                        [[maybe_unused]] std::size_t row) {
        return (std::isfinite(get<Shifts>(values)[row]) && ...);
    }

    /// Only a `finite` row takes several registers at a time, so that loop need not allow for infinities.
    XLOSS_INLINE void run(const column_run<T>& run, bool finite, sums& total) const {
        // The tail reads columns that the register before it may overwrite with their gradient. So it is
        // computed first, and its own gradients wait.
        part tails[P::input_count]{};
        if (run.has_tail) {
            local_registers<P, part, ids> r;
            compute(*r, run.tail, run.tail_columns);
            total.take(*r, run.fresh);
            each(gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                tails[Input] = gradient<Input, part>(*r, run.tail);
            });
        }

        writers streams;
        if constexpr (Streams) {
            each(gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                streams[Input] = simd::non_temporal_writer<T>(target<Input>(0));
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
                streams[Input].finish(tails[Input], run.tail + part::size - run.single_end);
            } else if (run.has_tail) {
                tails[Input].store(target<Input>(run.tail));
            }
        });
    }

    template <int Input>
    XLOSS_INLINE auto* target(std::size_t column) const {
        return rows_.template gradient<Input>(0) + column;
    }

    template <class V>
    XLOSS_INLINE void step(std::size_t column, const V& columns, sums& total, writers& streams) const {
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
    XLOSS_INLINE T* spill_address(std::size_t column) const {
        constexpr auto place = static_cast<std::size_t>(scratch_place<P, Id>);
        if constexpr (place < Frame::cross_stage) {
            return static_cast<T*>(cross_stage_[place].from_row(row_, sizeof(T)).data) + column;
        } else {
            return in_stage_[place - Frame::cross_stage].data + row_ * plane_ + column;
        }
    }

    /// Fills the pass's registers for the columns from `column`.
    template <class V>
    XLOSS_INLINE void compute(registers<P, V, ids>& r, std::size_t column, const V& columns) const {
        evaluate<pass_step(Pass), V::parts == 1 ? hint::no : hint::finite_shifts>(
            ids{}, r, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
                constexpr instruction inst = instruction_of<P, Id>;
                if constexpr (origin_of<P, Id, pass_step(Pass)> == origin::scratch) {
                    return as_register<P, Id>(V::load(spill_address<Id>(column)));
                } else if constexpr (inst.code == op::element_input) {
                    return V::load(rows_.template input<inst.index>(0) + column);
                } else if constexpr (inst.code == op::column) {
                    return columns;
                } else {
                    return as_register<P, Id>(V::repeat(get<Id>(row_values_)));
                }
            });
        each(members<P, group::spills, Pass>{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            as_numbers<V>(get<Id>(r)).store(spill_address<Id>(column));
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
    std::array<operand, Frame::cross_stage> cross_stage_;
    block_buffer<T>* in_stage_;
    std::ptrdiff_t next_inputs_[P::input_count], next_gradients_[P::input_count];
    std::size_t plane_;
    std::size_t row_ = 0;  ///< in the block
    cells<part, broadcasts> row_values_;
};

}  // namespace xloss::detail::XLOSS_ISA
