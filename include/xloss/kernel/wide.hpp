#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include <xloss/kernel/check.hpp>
#include <xloss/kernel/row_step.hpp>
#include <xloss/kernel/sum_order.hpp>

// The layout for rows that fill a register. A pass runs along each row of a block in turn, with the row's
// values broadcast to every lane. Here a row has 23 columns, and a register 4 lanes:
//
//     [0 1 2 3] [4 5 6 7] [8 9 10 11] [12 13 14 15]   [16 17 18 19]
//     the unrolled loop                               single ones
//                                                              [19 20 21 22]  the tail, which overlaps
//
// A reduction has two registers of running totals, which take turns, and their lanes are added at the end. A
// long row is a block of its own and is cut into runs, whose totals are added pairwise. `chain_walker` spells
// out the same order.

namespace xloss::detail::XLOSS_ISA {

/// A number for each element of a block. The excess keeps two buffers out of the same cache sets.
template <class T>
struct alignas(64) wide_buffer {
    T data[std::max(2 * run_length<T>, 8192 / sizeof(T)) + 256 / sizeof(T)];
};

/// One reduction over a block, while each row's total is still spread over a register's lanes. Nothing here
/// is inlined into a kernel: all formulas share one copy.
template <class T>
struct partial_totals {
    using part = simd::lanes<T>;

    static constexpr std::size_t most_rows = 4 * part::size;

    part by_row[most_rows];

    /// Takes in what a pass has left in `by_row` for one run. This is pairwise summation, carried out as a
    /// binary counter carries, so the rounding error grows with the logarithm of the row's length. After the
    /// last run, `totals` has a number for each row, and others up to a multiple of a `row_vector`.
    template <op Code>
    [[gnu::noinline]] void take(std::size_t run, bool is_last, std::size_t rows, T* totals) {
        if (run == 0 && is_last) [[likely]]
            return fold<Code>(rows, totals);
        part total(simd::fold_lanes(*by_row, combine<Code>));
        std::size_t level = 0;
        for (; is_last ? run != 0 : run % 2 != 0; run /= 2, ++level) {
            if (run % 2 != 0) total = execute<Code>(total, pending_[level]);
        }
        pending_[level].reg[0] = total.reg[0];
        if (is_last) row_vector<T>::repeat(settled<Code>(total)).store(totals);
    }

private:
    template <op Code>
    static constexpr auto combine = [](const part& a, const part& b)
                                        XLOSS_INLINE_LAMBDA { return execute<Code>(a, b); };

    template <op Code>
    [[gnu::noinline]] void fold(std::size_t rows, T* totals) {
        part folded(0);
        std::size_t first = 0;
        for (; first < rows; first += part::size) {
            if (rows - first == 1) {
                folded = part(simd::fold_lanes(by_row[first], combine<Code>));
            } else {
                for (std::size_t row = rows; row < first + part::size; ++row)
                    by_row[row].reg[0] = by_row[first].reg[0];
                folded = simd::fold_rows(by_row + first, combine<Code>);
            }
            folded = settled<Code>(folded);
            folded.store(totals + first);
        }
        if (first % row_vector<T>::size != 0) folded.store(totals + first);
    }

    part pending_[40];  ///< the total of 2^level runs, for each bit of the next run's number
};

/// What a pass gets: consecutive rows, or one run of a long row. The first `CrossStage` places of the scratch
/// hold values that outlive their stage, and so have room for whole rows.
template <class Frame, std::size_t CrossStage, class T = typename Frame::real>
struct wide_block {
    XLOSS_INLINE explicit wide_block(const chunk<T>& of)
        : arrays(of),
          pitch((of.width + simd::lanes<T>::size - 1) / simd::lanes<T>::size * simd::lanes<T>::size) {}

    Frame arrays;  ///< from the first row and column
    std::size_t rows, first_column, columns;

    operand cross_stage[std::max<std::size_t>(CrossStage, 1)];
    wide_buffer<T>* in_stage;  ///< the other places, whose rows lie a `pitch` apart
    std::size_t pitch;         ///< the width, rounded up to whole registers
    row_spill<T>* spills;
    partial_totals<T>* totals;  ///< for each reduction of the pass

    /// By input: how many elements ahead the prefetches reach.
    std::ptrdiff_t input_distance[Frame::size], gradient_distance[Frame::size];
};

/// What a pass keeps in registers while it runs along a row.
template <class Frame, std::size_t CrossStage, bool NonTemporal, class T = typename Frame::real>
struct wide_row {
    using part = simd::lanes<T>;

    wide_block<Frame, CrossStage> block;  ///< a copy, whose arrays start at this row
    part* values;                         ///< by place: the broadcast row values and the running totals
    part* waiting;                        ///< by place: the totals whose turn comes after theirs
    std::size_t number = 0;               ///< in the block
    part tails[Frame::size]{};            ///< by input: the gradient of the tail
    simd::non_temporal_writer<T> writers[NonTemporal ? Frame::size : 1]{};

    XLOSS_INLINE T spilled(int place) const { return block.spills[place].data[number]; }

    template <int Input>
    XLOSS_INLINE auto* gradient() const {
        return block.arrays.template gradient<Input>();
    }
};

/// The loads and stores of a pass, for the `V::size` columns from `offset`.
template <class V, class Frame, std::size_t CrossStage, bool NonTemporal>
struct wide_io {
    using T = typename Frame::real;

    wide_row<Frame, CrossStage, NonTemporal>& row;
    std::size_t offset;
    V column_numbers;
    bool is_tail = false;       ///< a variable, so that the tail and the single registers share their code
    typename V::mask is_new{};  ///< for the tail: the lanes that no other register covers

    XLOSS_INLINE V column() const { return column_numbers; }
    XLOSS_INLINE V row_value(int place) const { return V::repeat(row.values[place]); }
    XLOSS_INLINE V uniform_value(int place) const { return row_value(place); }

    template <int Input>
    XLOSS_INLINE V element() const {
        return V::load(row.block.arrays.template input<Input>() + offset);
    }

    template <int Place>
    XLOSS_INLINE T* scratch() const {
        if constexpr (Place < int{CrossStage}) {
            return static_cast<T*>(row.block.cross_stage[Place].from_row(row.number, sizeof(T)).data) +
                   offset;
        } else {
            return row.block.in_stage[Place - int{CrossStage}].data + row.number * row.block.pitch + offset;
        }
    }

    template <op Code>
    XLOSS_INLINE void reduce(int place, const V& terms) const {
        const V counted = Code == op::sum && V::parts == 1 && is_tail ? keep(is_new, terms) : terms;
        each(std::make_integer_sequence<int, V::parts>{}, [&](std::size_t k) XLOSS_INLINE_LAMBDA {
            const auto total = execute<Code>(row.values[place], counted.part(k));
            row.values[place].reg[0] = row.waiting[place].reg[0];
            row.waiting[place].reg[0] = total.reg[0];
        });
    }

    template <int Input>
    XLOSS_INLINE void write_gradient(V x) const {
        auto* const target = row.template gradient<Input>() + offset;
        if constexpr (Frame::template port_of<Input>::adds) x = V::load(target) + x;
        if (V::parts == 1 && is_tail) {
            row.tails[Input] = x.part(0);
        } else if constexpr (NonTemporal) {
            row.writers[Input].push(x);
        } else {
            x.store(target);
        }
    }

    /// A pass before the `Last` fetches the gradients a little ahead of its own spills to their buffers.
    template <input_set Inputs, input_set Gradients, bool Last>
    XLOSS_INLINE void prefetch() const {
        each(typename Frame::dense_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            const auto& block = row.block;
            if constexpr (is_member(Inputs, Input))
                prefetch_lines<0, V::size>(block.arrays.template input<Input>() +
                                           block.input_distance[Input] + offset);
            if constexpr (is_member(Gradients, Input)) {
                const auto distance =
                    Last ? block.gradient_distance[Input] : std::ptrdiff_t{run_length<T> / 4};
                prefetch_lines<1, V::size>(block.arrays.template gradient<Input>() + distance + offset);
            }
        });
    }
};

template <class Pass, class = broadcasts_in<typename Pass::body>, class = typename Pass::reductions,
          class = typename Pass::gradients, class = typename Pass::shifts>
struct wide_pass;

template <class Pass, class... Broadcasts, class... Reductions, class... Gradients, class... Shifts>
struct wide_pass<Pass, mp::mp_list<Broadcasts...>, mp::mp_list<Reductions...>, mp::mp_list<Gradients...>,
                 mp::mp_list<Shifts...>> {
    /// Runs along the rows of a block that count. With `NonTemporal`, the gradients go past the cache. It is
    /// not inlined, so that its loop has all the registers.
    template <bool NonTemporal, class Frame, std::size_t CrossStage, class T>
    [[gnu::noinline]] static void run(const wide_block<Frame, CrossStage, T>& block) {
        using part = simd::lanes<T>;
        using unrolled = simd::lanes<T, NonTemporal ? 2 : std::size_t{Pass::unroll}>;
        using body = typename Pass::body;
        using single_io = wide_io<part, Frame, CrossStage, NonTemporal>;

        const std::size_t count = block.columns, tail = count - part::size;
        const std::size_t groups_end = count - count % unrolled::size,
                          singles_end = count - count % part::size;
        const auto is_new = part::iota() >= count_in<part>(singles_end - tail);
        const part first_columns = part::iota() + count_in<part>(block.first_column);
        const part tail_columns = part::iota() + count_in<part>(block.first_column + tail);

        local_vectors<part[places_in<Broadcasts..., Reductions...>]> values, waiting;
        for (wide_row<Frame, CrossStage, NonTemporal> row{block, *values, *waiting};
             row.number < row.block.rows; ++row.number, row.block.arrays.advance(1)) {
            ((row.values[Reductions::index] = row.waiting[Reductions::index] =
                  part(identity_of<Reductions::code, T>)),
             ...);
            if (*row.block.arrays.weights != 0) [[likely]] {
                ((row.values[Broadcasts::index] = part(row.spilled(Broadcasts::index))), ...);
                // Only a row with finite shifts takes the unrolled loop, which then need not test for
                // infinity.
                const bool finite = (std::isfinite(row.spilled(Shifts::index)) && ...);

                // An in-place gradient overwrites columns that the tail reads. So the tail is computed first,
                // and its gradients are stored last.
                if (singles_end != count) {
                    single_io io{row, tail, tail_columns, true, is_new};
                    run_statements<part, local_vectors>(body{}, &io);
                }
                if constexpr (NonTemporal)
                    (row.writers[Gradients::index].start(row.template gradient<Gradients::index>()), ...);

                std::size_t column = 0;
                part columns = first_columns;
                for (const std::size_t end = finite ? groups_end : 0; column != end;
                     column += unrolled::size, columns = columns + part(unrolled::size)) {
                    wide_io<unrolled, Frame, CrossStage, NonTemporal> io{row, column,
                                                                         unrolled::continuing(columns)};
                    // A memory-bound pass would only lose time on data that are in a cache.
                    if constexpr (Pass::compute_bound || NonTemporal)
                        io.template prefetch<Pass::prefetched_inputs,
                                             NonTemporal ? 0 : input_set{Pass::prefetched_gradients},
                                             Pass::writes_gradients>();
                    run_statements<unrolled, local_vectors, true>(body{}, &io);
                }
                for (; column != singles_end; column += part::size, columns = columns + part(part::size)) {
                    single_io io{row, column, columns};
                    run_statements<part, local_vectors>(body{}, &io);
                }

                if constexpr (NonTemporal) {
                    (row.writers[Gradients::index].finish(row.tails[Gradients::index], count - singles_end),
                     ...);
                } else if (singles_end != count) {
                    (row.tails[Gradients::index].store(row.template gradient<Gradients::index>() + tail),
                     ...);
                }
            }
            [[maybe_unused]] partial_totals<T>* totals = row.block.totals;
            ((totals++->by_row[row.number] =
                  execute<Reductions::code>(row.values[Reductions::index], row.waiting[Reductions::index])),
             ...);
        }
    }

    /// Adds up what the pass has left of its reductions for one run.
    template <class Block>
    static XLOSS_INLINE void take_totals(const Block& block, [[maybe_unused]] std::size_t run,
                                         [[maybe_unused]] bool is_last) {
        [[maybe_unused]] auto* totals = block.totals;
        (totals++->template take<Reductions::code>(run, is_last, block.rows,
                                                   block.spills[Reductions::index].data),
         ...);
    }
};

/// Zeroes the rows whose weight is 0.
template <class T>
[[gnu::noinline]] void clear_unweighted(const chunk<T>& of, operand gradient, std::size_t element_size) {
    using V = simd::lanes<T, 4>;
    for (std::size_t first = 0; first < of.rows; first += V::size) {
        if (!any(V::load(of.weights + first) == V(0))) continue;
        for (std::size_t row = first; row < std::min(first + V::size, of.rows); ++row) {
            if (of.weights[row] == 0)
                std::memset(gradient.from_row(row, element_size).data, 0, of.width * element_size);
        }
    }
}

/// Each row's element in the column that its label names, and zeros up to a multiple of a `row_vector`.
template <class S, class T>
[[gnu::noinline]] void gather_wide(const S* row, std::ptrdiff_t stride, std::size_t rows, const T* labels,
                                   T* picked) {
    using V = row_vector<T>;
    for (std::size_t first = 0; first < rows; first += V::size) {
        // Elements that need no conversion go straight to their place, since a load of them all would stall.
        [[maybe_unused]] S unconverted[V::size]{};
        S* elements = unconverted;
        if constexpr (std::is_same_v<S, T>) V(0).store(elements = picked + first);
        for (std::size_t i = first; i < std::min(first + V::size, rows); ++i) {
            std::memcpy(static_cast<void*>(elements + (i - first)),
                        row + static_cast<std::ptrdiff_t>(i) * stride + static_cast<int>(labels[i]),
                        sizeof(S));
        }
        if constexpr (!std::is_same_v<S, T>) V::load(elements).store(picked + first);
    }
}

/// Cuts a chunk into blocks and runs, and checks the inputs in the set `Checked`. A `MemoryBound` program has
/// no costly instruction in any pass.
template <class Frame, input_set Checked, std::size_t CrossStage, bool MemoryBound>
class wide_layout {
    using T = typename Frame::real;
    using gradients = typename Frame::dense_gradients;

    template <std::size_t Buffers, std::size_t Totals>
    struct sized_memory {
        std::array<wide_buffer<T>, Buffers> in_stage;
        std::array<partial_totals<T>, Totals> totals;
    };

public:
    template <std::size_t ScratchSize, class... Passes>
    using memory =
        sized_memory<ScratchSize - CrossStage,
                     std::max({std::size_t{0}, mp::mp_size<typename Passes::reductions>::value...})>;

    template <std::size_t Buffers, std::size_t Totals>
    XLOSS_INLINE wide_layout(const chunk<T>& rows, const kernel_shape& shape,
                             sized_memory<Buffers, Totals>& buffers, row_spill<T>* spills)
        : wide_layout(rows, shape, buffers.in_stage.data(), buffers.totals.data(), spills) {}

    /// Opens a block from row `first`, and returns its size.
    [[gnu::noinline]] std::size_t open(std::size_t first, std::size_t left) {
        block_.arrays.advance(first - first_);
        first_ = first;
        block_.rows = std::min(most_rows_, left);
        T* next = scratch_.data();
        for (std::size_t place = may_borrow && borrows_; place != CrossStage;
             ++place, next += most_rows_ * block_.pitch)
            block_.cross_stage[place] = {next, static_cast<std::ptrdiff_t>(block_.pitch)};
        each(gradients{}, [&](int input) XLOSS_INLINE_LAMBDA {
            if (may_borrow && borrows_)
                block_.cross_stage[0] = rows_.gradients[input].from_row(first, sizeof(T));
        });
        checks_ = true;
        open_run(0);
        return block_.rows;
    }

    XLOSS_INLINE std::size_t padded_rows() const { return block_.rows; }

    template <int Input>
    XLOSS_INLINE void gather(const T* labels, T* picked) const {
        gather_wide(block_.arrays.template input<Input>(), rows_.inputs[Input].stride, block_.rows, labels,
                    picked);
    }

    /// Each run goes through all the passes of a stage while it is in the first-level cache.
    template <class... Passes>
    XLOSS_INLINE void run_stage(mp::mp_list<Passes...> /*passes*/) {
        do {
            (run_pass<Passes>(), ...);
            wide_pass<mp::mp_back<mp::mp_list<Passes...>>>::take_totals(
                block_, block_.first_column / run_length<T>, is_last_run());
        } while (comes_in_runs<T>(rows_.width) && next_run());
    }

    XLOSS_INLINE void close() const {}

    bad_element found;

private:
    /// Costly arithmetic hides the price of ordinary stores, so only a memory-bound program avoids them.
    static constexpr bool may_bypass_cache =
        simd::has_non_temporal_stores && MemoryBound && Frame::stores_as_computed;

    /// The first cross-stage value can be spilled to a gradient's buffer, which saves a row of cache.
    static constexpr bool may_borrow = CrossStage != 0 && Frame::stores_as_computed;

    [[gnu::noinline]] wide_layout(const chunk<T>& rows, const kernel_shape& shape, wide_buffer<T>* in_stage,
                                  partial_totals<T>* totals, row_spill<T>* spills)
        : rows_(rows),
          block_(rows),
          non_temporal_(may_bypass_cache && rows.is_past_cache() && are_separate(gradients{}) &&
                        are_aligned(gradients{})),
          borrows_(may_borrow && !non_temporal_ && are_separate(gradients{})),
          most_rows_(rows_in_block(shape)),
          scratch_(most_rows_ * block_.pitch * (CrossStage - borrows_)) {
        block_.in_stage = in_stage;
        block_.spills = spills;
        block_.totals = totals;
        // Prefetches reach into the next block, except that a single stage goes on with the next run of a
        // long row. A single memory-bound pass needs only a short lead.
        const bool by_runs = shape.stages == 1 && comes_in_runs<T>(block_.pitch);
        const auto distance = [&](operand array) {
            if (by_runs) return std::ptrdiff_t{run_length<T>};
            if (MemoryBound && shape.passes == 1) return std::ptrdiff_t{run_length<T> / 4};
            return static_cast<std::ptrdiff_t>(most_rows_) * array.stride;
        };
        each(typename Frame::dense_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            block_.input_distance[Input] = distance(rows.inputs[Input]);
        });
        each(gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            using port = typename Frame::template port_of<Input>;
            block_.gradient_distance[Input] = distance(rows.gradients[Input]);
            // The passes skip the rows that do not count.
            if (!port::adds && !rows.unweighted)
                clear_unweighted(rows, rows.gradients[Input], sizeof(typename port::gradient));
        });
    }

    template <class Pass>
    XLOSS_INLINE void run_pass() const {
        if constexpr (may_bypass_cache && Pass::writes_gradients) {
            if (non_temporal_) return wide_pass<Pass>::template run<true>(block_);
        }
        wide_pass<Pass>::template run<false>(block_);
    }

    /// Goes on to the row's next run. After the last, it returns false and rewinds for the next stage.
    XLOSS_INLINE bool next_run() {
        const bool was_last = is_last_run();
        const std::ptrdiff_t step =
            was_last ? -static_cast<std::ptrdiff_t>(block_.first_column) : std::ptrdiff_t{run_length<T>};
        block_.arrays.advance(0, step);
        for (std::size_t place = 0; place != CrossStage; ++place)
            block_.cross_stage[place].data = static_cast<T*>(block_.cross_stage[place].data) + step;
        checks_ &= !was_last;
        open_run(was_last ? 0 : block_.first_column + run_length<T>);
        return !was_last;
    }

    XLOSS_INLINE void open_run(std::size_t column) {
        block_.first_column = column;
        block_.columns = comes_in_runs<T>(rows_.width - column) ? run_length<T> : rows_.width - column;
        each(typename Frame::dense_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            if constexpr (is_member(Checked, Input)) {
                if (checks_ && found.input == none) {
                    found = find_bad_element({Input, first_}, block_.arrays.template input<Input>(),
                                             rows_.inputs[Input].stride, block_.rows, block_.columns,
                                             block_.arrays.weights);
                }
            }
        });
    }

    XLOSS_INLINE bool is_last_run() const { return block_.first_column + block_.columns == rows_.width; }

    /// A power of two, so that it fills the registers of the row steps.
    XLOSS_INLINE std::size_t rows_in_block(const kernel_shape& shape) const {
        if (comes_in_runs<T>(block_.pitch)) return 1;
        // A block stays in the first-level cache from one pass to the next, as does its scratch. With
        // non-temporal stores it is smaller still, so that reading and writing overlap.
        const std::size_t shares =
            non_temporal_ && shape.stages > 1 ? 8 : std::max<std::size_t>(shape.scratch_size, 4);
        // Memory stands idle during a row step, so a memory-bound program keeps those short.
        const std::size_t most =
            MemoryBound && shape.stages > 1 ? row_vector<T>::size : partial_totals<T>::most_rows;
        return std::bit_floor(std::clamp<std::size_t>(32768 / sizeof(T) / (shares * block_.pitch), 1, most));
    }

    /// Whether no gradient replaces its input. Such a one is in the cache anyway, and its buffer is not free
    /// before the last pass.
    template <int... Input>
    XLOSS_INLINE bool are_separate(indices<Input...> /*gradients*/) const {
        return ((rows_.gradients[Input].data != rows_.inputs[Input].data) && ...);
    }

    /// Whether the gradients are aligned to their elements, which an array in a mapped file may not be.
    template <int... Input>
    XLOSS_INLINE bool are_aligned(indices<Input...> /*gradients*/) const {
        return ((reinterpret_cast<std::uintptr_t>(rows_.gradients[Input].data) % sizeof(T) == 0) && ...);
    }

    const chunk<T>& rows_;
    wide_block<Frame, CrossStage> block_;
    bool non_temporal_, borrows_;
    std::size_t most_rows_;
    simd::scratch<T> scratch_;  ///< the cross-stage places that are not borrowed
    std::size_t first_ = 0;     ///< the block's first row
    bool checks_ = true;        ///< whether this is the block's first stage, in which each run is checked
};

}  // namespace xloss::detail::XLOSS_ISA
