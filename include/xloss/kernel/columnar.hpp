#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <xloss/kernel/check.hpp>
#include <xloss/kernel/row_step.hpp>
#include <xloss/kernel/sum_order.hpp>

// The layout with a row in each lane, so that a reduction combines whole registers. Here rows a, b, c, d have
// 3 columns, and a register has 4 lanes:
//
//     elements    [a0 b0 c0 d0] [a1 b1 c1 d1] [a2 b2 c2 d2]
//     row values  [a  b  c  d ]
//
// A column-major or a channels-first array lies that way, and is worked in place. Any other is transposed
// into a buffer, which pays where rows are narrow. A pass takes a few columns at a time through all the rows
// of a block, so memory sees a few long streams however wide the rows are.

namespace xloss::detail::XLOSS_ISA {

/// Contiguous columns that start `stride` elements apart.
template <class T>
struct column_block {
    T* data;
    std::ptrdiff_t stride;

    XLOSS_INLINE T* column(std::size_t number) const {
        return data + static_cast<std::ptrdiff_t>(number) * stride;
    }
};

enum class prefetching : std::uint8_t { off, next_piece, next_block };

/// What a pass gets of a block.
template <class Frame, class T = typename Frame::real>
struct columnar_block {
    XLOSS_INLINE explicit columnar_block(const chunk<T>& of) : arrays(of) {}

    /// The inputs, the gradients and the places of the scratch are numbered as one list.
    enum : int { first_gradient = Frame::size, first_scratch = 2 * Frame::size };

    Frame arrays;                    ///< the chunk's
    std::size_t first, rows;         ///< the block's first row, and how many lanes must hold numbers
    const column_block<T>* columns;  ///< by that number: in place, or in a buffer

    prefetching ahead;

    row_spill<T>* spills;
    row_spill<T>* slots;  ///< for the chains' totals, `places` in each. Slot 0 is the spills
    std::size_t places;

    XLOSS_INLINE row_spill<T>* totals(std::size_t slot) const {
        return slot == 0 ? spills : slots + (slot - 1) * places;
    }
};

/// The loads and stores of a pass, for `V::size` rows and one column.
template <class V, class Frame, class T = typename Frame::real>
struct columnar_io {
    using numbering = columnar_block<Frame>;

    T** cursors;  ///< by the number of an array
    V* values;    ///< by place: the row values and the running totals
    V column_number;
    typename V::mask counts;  ///< whether the rows have a weight

    XLOSS_INLINE V column() const { return column_number; }
    XLOSS_INLINE V row_value(int place) const { return values[place]; }
    XLOSS_INLINE V uniform_value(int place) const { return row_value(place); }

    template <int Input>
    XLOSS_INLINE V element() const {
        return V::load(cursors[Input]);
    }

    template <int Place>
    XLOSS_INLINE T* scratch() const {
        return cursors[numbering::first_scratch + Place];
    }

    template <op Code>
    XLOSS_INLINE void reduce(int place, const V& terms) const {
        values[place] = execute<Code>(values[place], terms);
    }

    template <int Input>
    XLOSS_INLINE void write_gradient(const V& x) const {
        store_gradient<Frame::template port_of<Input>::adds>(x, counts,
                                                             cursors[numbering::first_gradient + Input]);
    }
};

/// The numbers of the arrays that some statements touch, as an `mp_list`.
template <class Block, class... S>
auto arrays_in(mp::mp_list<S...>) -> mp::mp_unique<mp::mp_append<std::conditional_t<
    S::code == op::element_input || S::does == action::write_gradient || S::does == action::read_scratch ||
        S::does == action::spill_to_scratch,
    mp::mp_list<index<int{S::index} + (S::code == op::element_input        ? 0
                                       : S::does == action::write_gradient ? int{Block::first_gradient}
                                                                           : int{Block::first_scratch})>>,
    mp::mp_list<>>...>>;

/// Prefetches the next block's part of an array, at the pace of a pass over this one.
struct block_prefetcher {
    const std::byte* first;
    std::ptrdiff_t by_row, by_column;

    /// `lanes` rows of a column take as much of a row-major array.
    template <class S>
    XLOSS_INLINE void aim(const S* next, const operand& array, const chain_piece& piece,
                          std::ptrdiff_t lanes) {
        const std::ptrdiff_t column =
            (array.is_columnar() ? array.column_stride : lanes) * std::ptrdiff_t{sizeof(S)};
        first = reinterpret_cast<const std::byte*>(next) + static_cast<std::ptrdiff_t>(piece.first) * column;
        by_row = array.stride * std::ptrdiff_t{sizeof(S)};
        by_column = static_cast<std::ptrdiff_t>(piece.step) * column;
    }

    template <std::size_t Bytes>
    XLOSS_INLINE void fetch(std::size_t row, std::size_t column) const {
        asm("" : "+r"(row), "+r"(column));  // or the loops would step an address that they seldom need
        prefetch_lines<0, Bytes>(first + static_cast<std::ptrdiff_t>(row) * by_row +
                                 static_cast<std::ptrdiff_t>(column) * by_column);
    }
};

/// The first `CrossStage` places of the scratch hold values that outlive their stage, and so have room for
/// whole rows. The others hold one piece.
template <class Pass, class Frame, std::size_t CrossStage, class = broadcasts_in<typename Pass::body>,
          class = typename Pass::reductions, class = typename Pass::shifts,
          class = decltype(arrays_in<columnar_block<Frame>>(typename Pass::body{}))>
struct columnar_pass;

template <class Pass, class Frame, std::size_t CrossStage, class... Broadcasts, class... Reductions,
          class... Shifts, int... Array>
struct columnar_pass<Pass, Frame, CrossStage, mp::mp_list<Broadcasts...>, mp::mp_list<Reductions...>,
                     mp::mp_list<Shifts...>, mp::mp_list<index<Array>...>> {
    using T = typename Frame::real;

    /// Runs a piece of a chain through the rows of a block.
    static XLOSS_INLINE void run(const columnar_block<Frame>& block, const chain_piece& piece) {
        // Each register of elements has row values and totals of its own, which must leave room for the
        // arithmetic.
        constexpr std::size_t held =
            sizeof...(Reductions) + sizeof...(Broadcasts) + bool{Pass::writes_gradients};
        constexpr std::size_t unroll = 2 * sizeof...(Reductions) + 4 >= simd::register_count ? 1
                                       : 4 * held + 4 > simd::register_count                 ? 2
                                                                             : std::size_t{Pass::unroll};
        using V = simd::lanes<T, unroll>;
        const std::size_t done = from_row<V, true>(0, block, piece);
        if constexpr (sizeof...(Shifts) != 0) {
            if (done != block.rows) from_row<simd::lanes<T>, false>(done, block, piece);
        }
    }

private:
    static constexpr bool has_rows(int array) {
        return array < columnar_block<Frame>::first_scratch + int{CrossStage};
    }

    /// With `FiniteShifts` it need not test for infinity, and stops at the rows where it would have to.
    template <class V, bool FiniteShifts>
    [[gnu::noinline]] static std::size_t from_row(std::size_t lane, const columnar_block<Frame>& block,
                                                  const chain_piece& piece) {
        // The pass's stores cannot alias these copies.
        constexpr auto count = static_cast<std::size_t>(std::max({0, Array...}) + 1);
        [[maybe_unused]] T *starts[count], *cursors[count];
        [[maybe_unused]] std::ptrdiff_t steps[count];
        [[maybe_unused]] const auto step = static_cast<std::ptrdiff_t>(piece.step),
                                    skip = static_cast<std::ptrdiff_t>(piece.next - piece.first);
        ((starts[Array] = block.columns[Array].column(has_rows(Array) ? piece.first : 0)), ...);
        ((steps[Array] = block.columns[Array].stride * (has_rows(Array) ? step : 1)), ...);
        const std::size_t rows = block.rows, columns = piece.count, merges = piece.merges;
        const T* const weights = block.arrays.weights + block.first;
        [[maybe_unused]] const row_spill<T>* const spills = block.spills;
        [[maybe_unused]] const row_spill<T>* const partial =
            piece.from == piece.no_slot ? nullptr : block.totals(piece.from);
        [[maybe_unused]] row_spill<T>* const merged = block.totals(piece.to);
        const auto first_column = count_in<typename V::part_type>(piece.first),
                   column_step = count_in<typename V::part_type>(piece.step);

        const prefetching ahead = block.ahead;
        block_prefetcher next_block[2 * Frame::size];
        each_prefetched(block, [&](int array, const auto* next, const operand& strides) XLOSS_INLINE_LAMBDA {
            next_block[array] = {};
            if (ahead == prefetching::next_block) [[unlikely]]
                next_block[array].aim(next, strides, piece, V::size);
        });

        local_vectors<V[places_in<Broadcasts..., Reductions...>]> values;
        for (; lane < rows; lane += V::size) {
            columnar_io<V, Frame> io{cursors, *values, V::repeat(first_column),
                                     V::load(weights + lane) != V(0)};
            ((io.values[Broadcasts::index] = V::load(spills[Broadcasts::index].data + lane)), ...);
            if (FiniteShifts && (any(abs(io.values[Shifts::index]) == V(infinite<T>)) || ...)) break;
            ((io.values[Reductions::index] = partial != nullptr
                                                 ? V::load(partial[Reductions::index].data + lane)
                                                 : V(identity_of<Reductions::code, T>)),
             ...);
            ((cursors[Array] = starts[Array] + lane), ...);
            for (std::size_t k = 0; k != columns; ++k) {
                if (FiniteShifts && ahead != prefetching::off) [[unlikely]] {
                    if (ahead == prefetching::next_piece) {
                        ((has_rows(Array) ? prefetch_lines<0, V::size>(cursors[Array] +
                                                                       block.columns[Array].stride * skip)
                                          : void()),
                         ...);
                    } else {
                        each_prefetched(block,
                                        [&](int array, const auto* next, const operand&) XLOSS_INLINE_LAMBDA {
                                            next_block[array].template fetch<V::size * sizeof *next>(lane, k);
                                        });
                    }
                }
                run_statements<V, local_vectors, FiniteShifts>(typename Pass::body{}, &io);
                ((cursors[Array] += steps[Array]), ...);
                io.column_number = V::repeat(io.column_number.part(0) + column_step);
            }
            if constexpr (sizeof...(Reductions) != 0) {
                for (std::size_t left = merges; left-- != 0;) [[unlikely]] {
                        const row_spill<T>* const below = block.totals(piece.to + left);
                        (io.template reduce<Reductions::code>(Reductions::index,
                                                              V::load(below[Reductions::index].data + lane)),
                         ...);
                    }
                (settled<Reductions::code>(io.values[Reductions::index])
                     .store(merged[Reductions::index].data + lane),
                 ...);
            }
        }
        return lane;
    }

    /// Calls `f(number, next block, operand)` for each array that this pass is to prefetch.
    static XLOSS_INLINE void each_prefetched(const columnar_block<Frame>& block, auto f) {
        const std::size_t next = block.first + block.rows;
        each(typename Frame::dense_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            if constexpr (is_member(Pass::prefetched_inputs, Input))
                f(Input, block.arrays.template input<Input>(next), block.arrays.inputs[Input]);
        });
        each(typename Frame::dense_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            if constexpr (is_member(Pass::prefetched_gradients, Input))
                f(block.first_gradient + Input, block.arrays.template gradient<Input>(next),
                  block.arrays.gradients[Input]);
        });
    }
};

/// Each row's element in the column that its label names, for whole tiles.
template <class T>
[[gnu::noinline]] void gather_columnar(column_block<T> block, std::size_t rows, std::size_t width,
                                       const T* labels, T* picked) {
    using V = row_tile<T>;
    if (width > V::size / 2) {
        XLOSS_UNROLL_4
        for (std::size_t row = 0; row < rows; ++row)
            std::memcpy(picked + row, block.data + row + static_cast<int>(labels[row]) * block.stride,
                        sizeof(T));
        return;
    }
    for (std::size_t row = 0; row < rows; row += V::size) {
        const V wanted = V::load(labels + row);
        V element = V::load(block.data + row);
        typename V::part_type number(0);
        for (std::size_t column = 1; column < width; ++column) {
            number = number + typename V::part_type(1);
            element = select(wanted == V::repeat(number), V::load(block.column(column) + row), element);
        }
        element.store(picked + row);
    }
}

/// Cuts a chunk into blocks and pieces, and checks the inputs in the set `Checked`.
template <class Frame, input_set Checked, std::size_t CrossStage>
class columnar_layout {
    using T = typename Frame::real;
    using V = row_tile<T>;
    using buffer = block_buffer<T>;
    using block_type = columnar_block<Frame>;

    /// An input, its gradient and a cross-stage value each have a buffer for whole rows.
    static constexpr std::size_t array_buffers = Frame::dense_inputs::size() + Frame::dense_gradients::size(),
                                 row_buffers = array_buffers + CrossStage;

    template <std::size_t ScratchSize>
    struct sized_memory {
        std::array<buffer, array_buffers + ScratchSize> buffers;
        std::array<column_block<T>, block_type::first_scratch + ScratchSize> columns;
    };

public:
    template <std::size_t ScratchSize, class... Passes>
    using memory = sized_memory<ScratchSize>;

    template <std::size_t ScratchSize>
    XLOSS_INLINE columnar_layout(const chunk<T>& rows, const kernel_shape& shape,
                                 sized_memory<ScratchSize>& own, row_spill<T>* spills)
        : columnar_layout(rows, shape, own.buffers.data(), own.columns.data(), spills) {}

    /// Opens a block of whole tiles from row `first`, or else of the last rows, and returns its size.
    [[gnu::noinline]] std::size_t open(std::size_t first, std::size_t left) {
        const Frame& arrays = block_.arrays;
        size_ = left >= V::size ? std::min(most_rows_, left - left % V::size) : left;
        block_.first = first;
        block_.rows = std::max(size_, V::size);
        std::size_t next = 0;
        each(typename Frame::dense_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            const auto* const source = arrays.template input<Input>(first);
            columns_[Input] = locate<true>(source, arrays.inputs[Input], row_buffer_at(next++));
            if constexpr (is_member(Checked, Input)) check(Input, source);
        });
        for (std::size_t place = 0; place != CrossStage; ++place)
            columns_[block_type::first_scratch + place] = row_buffer_at(array_buffers + place);
        each(typename Frame::dense_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            constexpr bool adds = Frame::template port_of<Input>::adds;
            const column_block<T> target = columns_[block_type::first_gradient + Input] = locate<adds>(
                arrays.template gradient<Input>(first), arrays.gradients[Input], row_buffer_at(next++));
            // The first cross-stage value is spilled to a gradient's memory if that is free, which saves
            // cache.
            if (CrossStage != 0 && !adds && arrays.gradients[Input].data != arrays.inputs[Input].data)
                columns_[block_type::first_scratch] = target;
        });
        return size_;
    }

    /// The rows that a row step must compute, with the padding that the passes read.
    XLOSS_INLINE std::size_t padded_rows() const { return block_.rows; }

    template <int Input>
    XLOSS_INLINE void gather(const T* labels, T* picked) const {
        gather_columnar(columns_[Input], block_.rows, block_.arrays.width, labels, picked);
    }

    /// Each piece goes through all the passes of a stage while it is in the first-level cache.
    template <class... Passes>
    XLOSS_INLINE void run_stage(mp::mp_list<Passes...> /*passes*/) const {
        using reductions = typename mp::mp_back<mp::mp_list<Passes...>>::reductions;
        each_piece(has_sum(reductions{}) ? order_ : sum_order::sequential, run_piece<Passes...>);
    }

    /// Moves the gradients that went to a buffer to their arrays.
    [[gnu::noinline]] void close() const {
        each(typename Frame::dense_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            auto* const target = block_.arrays.template gradient<Input>(block_.first);
            const operand& array = block_.arrays.gradients[Input];
            const column_block<T>& written = columns_[block_type::first_gradient + Input];
            if (static_cast<void*>(target) != written.data) {
                simd::store_columns<V>(written.data, written.stride, target, array.stride,
                                       array.column_stride, size_, block_.arrays.width);
            }
        });
    }

    bad_element found;

private:
    [[gnu::noinline]] columnar_layout(const chunk<T>& rows, const kernel_shape& shape, buffer* buffers,
                                      column_block<T>* columns, row_spill<T>* spills)
        : block_(rows),
          columns_(columns),
          order_(rows.width >= shape.narrow_limit ? sum_order::wide
                 : shape.flat                     ? sum_order::flat
                                                  : sum_order::sequential),
          most_rows_(rows_in_block(rows)),
          most_columns_(rows.columnar ? std::min(buffer::tiles * V::size / most_rows_, most_streams)
                                      : rows.width),
          is_large_(most_rows_ * rows.width > buffer::tiles * V::size),
          pitch_(most_rows_ + (is_large_ ? V::size / 2 : 0)),
          large_(is_large_ ? row_buffers * pitch_ * rows.width : 0),
          small_(buffers),
          slots_(is_one_piece(order_) ? 0 : shape.reductions * chain_walker<T>::slots(order_, rows.width)) {
        block_.columns = columns;
        // A small block of columns that lie far apart defeats the processor's own prefetches even in its
        // cache.
        const bool fits_cache = most_rows_ * rows.width * sizeof(T) <= std::size_t{32} << 10U;
        const bool is_far =
            rows.columnar && fits_cache ? rows.batch_bytes > std::size_t{4} << 20U : rows.is_past_cache();
        block_.ahead = !is_far      ? prefetching::off
                       : fits_cache ? prefetching::next_block
                                    : prefetching::next_piece;
        block_.spills = spills;
        block_.slots = slots_.data();
        block_.places = shape.reductions;
        for (std::size_t place = CrossStage; place != shape.scratch_size; ++place) {
            columns[block_type::first_scratch + place] = {buffers[array_buffers + place].data,
                                                          static_cast<std::ptrdiff_t>(most_rows_)};
        }
    }

    /// The most columns in a piece that lies in place. They may all fall in the same sets of a cache.
    static constexpr std::size_t most_streams = array_buffers <= 2 ? 8 : 4;

    /// A transposed block stays in the first-level cache. One that lies in place needs long columns: it has
    /// up to 2 MiB, or two tiles of rows.
    static std::size_t rows_in_block(const chunk<T>& rows) {
        const std::size_t tiles =
            rows.columnar ? std::max((std::size_t{2} << 20U) / sizeof(V), 2 * rows.width) : buffer::tiles;
        const std::size_t most = std::min(most_rows<T>, std::max(rows.rows, V::size)) / V::size;
        return (most * rows.width <= tiles ? most : tiles / rows.width) * V::size;
    }

    XLOSS_INLINE column_block<T> row_buffer_at(std::size_t number) const {
        return {is_large_ ? large_.data() + number * pitch_ * block_.arrays.width : small_[number].data,
                static_cast<std::ptrdiff_t>(pitch_)};
    }

    /// Only a sum depends on the order of the columns.
    template <class... Reductions>
    static constexpr bool has_sum(mp::mp_list<Reductions...> /*list*/) {
        return ((Reductions::code == op::sum) || ...);
    }

    bool is_one_piece(sum_order order) const {
        return order == sum_order::sequential && most_columns_ >= block_.arrays.width;
    }

    template <class... Passes>
    static void run_piece(const block_type& block, const chain_piece& piece) {
        (columnar_pass<Passes, Frame, CrossStage>::run(block, piece), ...);
    }

    [[gnu::noinline]] void each_piece(sum_order order,
                                      void (*run)(const block_type&, const chain_piece&)) const {
        const std::size_t width = block_.arrays.width;
        if (is_one_piece(order)) return run(block_, {0, 1, width, 0, chain_piece::no_slot, 0, 0});
        chain_walker<T>::walk(order, width, most_columns_,
                              [&](const chain_piece& piece) { run(block_, piece); });
    }

    /// Where the passes find the block of an array: in place, or in `spare`, which is filled if `Read`.
    template <bool Read, class S>
    XLOSS_INLINE column_block<T> locate(S* first, const operand& array, column_block<T> spare) const {
        if constexpr (std::is_same_v<const S, const T>) {
            if (array.is_columnar() && size_ >= V::size) return {const_cast<T*>(first), array.column_stride};
        }
        // A repeated row is read once, since no later block is larger than the first.
        if (Read && !(std::is_const_v<S> && array.stride == 0 && block_.first != 0)) {
            simd::load_columns<V>(first, array.stride, array.column_stride, size_, block_.arrays.width,
                                  spare.data, spare.stride);
        }
        return spare;
    }

    template <class S>
    XLOSS_INLINE void check(int input, const S* source) {
        const std::size_t width = block_.arrays.width;
        const column_block<T> numbers = columns_[input];
        const bool is_gapless = numbers.stride == static_cast<std::ptrdiff_t>(block_.rows);
        bool in_range = true;
        for (std::size_t column = 0; column < width && in_range; column += is_gapless ? width : 1)
            in_range =
                simd::all_between_0_and(T{1}, numbers.column(column), block_.rows * (is_gapless ? width : 1));

        const operand& array = block_.arrays.inputs[input];
        const std::size_t at_once = array.is_columnar() ? 1 : width;
        for (std::size_t column = 0; column < width && !in_range && found.input == none; column += at_once) {
            found = find_bad_element({input, block_.first},
                                     source + static_cast<std::ptrdiff_t>(column) * array.column_stride,
                                     array.stride, size_, at_once, block_.arrays.weights + block_.first);
        }
    }

    block_type block_;
    column_block<T>* columns_;
    sum_order order_;
    std::size_t most_rows_, most_columns_, size_ = 0;
    bool is_large_;  ///< whether a block is too large for a `block_buffer`
    std::size_t pitch_;
    simd::scratch<T> large_;
    buffer* small_;
    simd::scratch<row_spill<T>> slots_;
};

}  // namespace xloss::detail::XLOSS_ISA
