#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <type_traits>

#include <xloss/kernel/check.hpp>
#include <xloss/kernel/row_step.hpp>

// The layouts for rows that are too narrow to fill a register. They work on a block of rows with no gaps,
// and an array that lies otherwise goes through a buffer. Here rows a, b, c, d have 3 columns, and a register
// has 4 lanes.
//
// Flat, for a plain mean or sum. A pass runs through the block as if it were one row. Row values are first
// repeated for each element, and the terms of a sum go to a buffer whose rows are added afterwards.
//
//     elements    [a0 a1 a2 b0] [b1 b2 c0 c1] [c2 d0 d1 d2]
//     row values  [a  a  a  b ] [b  b  c  c ] [c  d  d  d ]
//
// Transposed, for any formula. Each lane is a row, so a reduction combines whole registers.
//
//     elements    [a0 b0 c0 d0] [a1 b1 c1 d1] [a2 b2 c2 d2]
//     row values  [a  b  c  d ]
//
// At width 1 the two are the same, and the whole program is one loop.

namespace xloss::detail::XLOSS_ISA {

/// The rows that are moved together. Transposed, their columns follow each other.
template <class T>
using row_tile = simd::lanes<T, 4>;

/// A number for each element of a block. This size stays in the first-level cache from one pass to the next,
/// and the odd tile keeps two buffers out of the same sets.
template <class T>
struct alignas(64) narrow_buffer {
    static constexpr std::size_t tiles = std::max(4096 / sizeof(row_tile<T>) + 1, simd::max_columns);
    T data[tiles * row_tile<T>::size];
};

/// What a pass gets of a block.
template <class Frame, class T = typename Frame::real>
struct narrow_block {
    XLOSS_INLINE explicit narrow_block(const chunk<T>& of) : arrays(of) {}

    Frame arrays;                   ///< the chunk's
    std::size_t first, rows;        ///< the block's first row, and how many lanes must hold numbers
    std::size_t prefetch_distance;  ///< in rows; 0 if the arrays fit in a cache
    const T* sources[Frame::size];  ///< by input, in place or in a buffer
    T* targets[Frame::size];        ///< likewise, for the gradients
    narrow_buffer<T>* scratch;
    narrow_buffer<T>* spares;  ///< for the flat layout
    row_spill<T>* spills;
    bool rows_differ;  ///< whether the rows differ in anything that a flat pass reads of them
};

/// The loads and stores that all narrow layouts share, for the `V::size` elements from `offset`.
template <class Frame, class V>
struct narrow_io {
    using T = typename Frame::real;

    const narrow_block<Frame> block;  ///< a copy, which the pass's stores cannot alias
    std::size_t offset = 0;
    typename V::mask is_dead{};  ///< whether their rows have weight 0

    template <int Input>
    XLOSS_INLINE V element() const {
        return V::load(block.sources[Input] + offset);
    }

    template <int Place>
    XLOSS_INLINE T* scratch() const {
        return block.scratch[Place].data + offset;
    }

    template <int Input>
    XLOSS_INLINE void write_gradient(const V& x) const {
        T* const target = block.targets[Input] + offset;
        const V gradient = drop(is_dead, x);
        (Frame::template port_of<Input>::adds ? V::load(target) + gradient : gradient).store(target);
    }

    /// Prefetches `V::size` elements of the next block, from its element `from` on.
    template <input_set Inputs, input_set Gradients>
    XLOSS_INLINE void prefetch([[maybe_unused]] std::size_t from) const {
        if (block.prefetch_distance == 0) [[likely]]
            return;
        const std::size_t next = block.first + block.prefetch_distance;
        each(typename Frame::dense_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            if constexpr (is_member(Inputs, Input))
                prefetch_lines<0, V::size>(block.arrays.template input<Input>(next) + from);
            if constexpr (is_member(Gradients, Input))
                prefetch_lines<1, V::size>(block.arrays.template gradient<Input>(next) + from);
        });
    }
};

// The flat layout

template <class Frame, class V, class T = typename Frame::real>
struct flat_io : narrow_io<Frame, V> {
    T* const* by_element;  ///< by place: a row value repeated for each element, or the terms of a reduction
    std::size_t repeated_offset = 0;  ///< `offset`, or 0 if the first rows' values serve every element

    XLOSS_INLINE V row_value(int place) const { return V::load(by_element[place] + repeated_offset); }
    XLOSS_INLINE V uniform_value(int place) const { return V(this->block.spills[place].data[0]); }

    template <op Code>
    XLOSS_INLINE void reduce(int place, const V& terms, const auto&... /*factors*/) const {
        terms.store(by_element[place] + this->offset);
    }
};

/// A reduction of each of a multiple of a tile's rows, which lie end to end.
template <op Code, class T>
XLOSS_INLINE void reduce_rows(const T* terms, std::size_t rows, std::size_t width, T* results) {
    if constexpr (Code == op::sum) {
        if (width != 1) simd::sum_rows<row_tile<T>>(terms, rows, width, results);
    } else {  // only a derivative that a user wrote brings one into a plain formula
        using part = simd::lanes<T>;
        for (std::size_t row = 0; row < rows; ++row) {
            part total(identity_of<Code, T>);
            for (std::size_t column = 0; column < width; ++column)
                total = execute<Code>(total, part(*terms++));
            results[row] = total.reg[0][0];
        }
    }
}

template <class Pass, class = those_that<typename Pass::body, action::read_row_value>,
          class = typename Pass::reductions>
struct flat_pass;

template <class Pass, class... RowValues, class... Reductions>
struct flat_pass<Pass, mp::mp_list<RowValues...>, mp::mp_list<Reductions...>> {
    enum : std::size_t {
        spares = sizeof...(RowValues) + sizeof...(Reductions) + bool{Pass::writes_gradients}
    };

    /// It is inlined, since a call would show beside so short a loop.
    template <class Frame, class T>
    static XLOSS_INLINE void run(const narrow_block<Frame, T>& block) {
        using V = simd::lanes<T, Pass::unroll>;
        const std::size_t rows = block.rows, width = block.arrays.width;
        [[maybe_unused]] narrow_buffer<T>* spare = block.spares;
        T* by_element[places_in<RowValues..., Reductions...>];
        ((by_element[RowValues::index] = repeat(block, block.spills[RowValues::index].data, *spare++)), ...);
        const T* weights = block.arrays.weights + block.first;
        if constexpr (Pass::writes_gradients) weights = repeat(block, weights, *spare++);
        // At width 1 the term of a sum is its total.
        ((by_element[Reductions::index] = Reductions::code == op::sum && width == 1
                                              ? block.spills[Reductions::index].data
                                              : spare++->data),
         ...);

        const std::size_t advance = block.rows_differ ? V::size : 0;
        for (flat_io<Frame, V> io{{block}, by_element}; io.offset < rows * width;
             io.offset += V::size, io.repeated_offset += advance) {
            if constexpr (Pass::writes_gradients) io.is_dead = V::load(weights + io.repeated_offset) == V(0);
            io.template prefetch<Pass::prefetched_inputs, Pass::prefetched_gradients>(io.offset);
            run_statements<V, local_vectors>(typename Pass::body{}, &io);
        }
        (reduce_rows<Reductions::code>(by_element[Reductions::index], rows, width,
                                       block.spills[Reductions::index].data),
         ...);
    }

private:
    template <class Frame, class T, class Value>
    static XLOSS_INLINE Value* repeat(const narrow_block<Frame, T>& block, Value* by_row,
                                      narrow_buffer<T>& spare) {
        if (!block.rows_differ || block.arrays.width == 1) return by_row;
        simd::spread_over_rows<row_tile<T>>(by_row, block.rows, block.arrays.width, spare.data);
        return spare.data;
    }
};

// The transposed layout

template <class Frame, class V>
struct transposed_io : narrow_io<Frame, V> {
    V* values;  ///< by place: the row values and the running totals
    V column_number{0};

    XLOSS_INLINE V column() const { return column_number; }
    XLOSS_INLINE V row_value(int place) const { return values[place]; }
    XLOSS_INLINE V uniform_value(int place) const { return row_value(place); }

    template <op Code>
    XLOSS_INLINE void reduce(int place, const V& terms, const auto&... /*factors*/) const {
        values[place] = execute<Code>(values[place], terms);
    }
};

template <class Pass, class = broadcasts_in<typename Pass::body>, class = typename Pass::reductions>
struct transposed_pass;

template <class Pass, class... Broadcasts, class... Reductions>
struct transposed_pass<Pass, mp::mp_list<Broadcasts...>, mp::mp_list<Reductions...>> {
    enum : std::size_t { spares = 0 };

    template <class Frame, class T>
    [[gnu::noinline]] static void run(const narrow_block<Frame, T>& block) {
        // Each register of elements has totals of its own, which must leave room for the arithmetic.
        constexpr bool crowded = 2 * sizeof...(Reductions) + 4 >= simd::register_count;
        using V = simd::lanes<T, crowded ? 1 : std::size_t{Pass::unroll}>;
        constexpr std::size_t tile_rows = row_tile<T>::size;
        const std::size_t width = block.arrays.width;
        local_vectors<V[places_in<Broadcasts..., Reductions...>]> values;
        transposed_io<Frame, V> io{{block}, *values};
        std::size_t lane = 0;
        do {
            ((io.values[Reductions::index] = V(identity_of<Reductions::code, T>)), ...);
            io.offset = (lane - lane % tile_rows) * width + lane % tile_rows;
            ((io.values[Broadcasts::index] = V::load(io.block.spills[Broadcasts::index].data + lane)), ...);
            io.is_dead = V::load(io.block.arrays.weights + io.block.first + lane) == V(0);
            io.column_number = V(0);
            std::size_t column = 0;
            do {
                io.template prefetch<Pass::prefetched_inputs, Pass::prefetched_gradients>(lane * width +
                                                                                          column * V::size);
                run_statements<V, local_vectors>(typename Pass::body{}, &io);
                io.offset += tile_rows;
                io.column_number = io.column_number + V(1);
            } while (++column < width);
            (io.values[Reductions::index].store(io.block.spills[Reductions::index].data + lane), ...);
        } while ((lane += V::size) < io.block.rows);
    }
};

/// From a transposed block, each row's element in the column that its label names.
template <class T>
[[gnu::noinline]] void gather_transposed(const T* block, std::size_t rows, std::size_t width, const T* labels,
                                         T* picked) {
    using V = row_tile<T>;
    for (std::size_t row = 0; row < rows; row += V::size, block += width * V::size) {
        const V wanted = V::load(labels + row);
        V element = V::load(block);
        typename V::part_type number(0);
        for (std::size_t column = 1; column < width; ++column) {
            number = number + typename V::part_type(1);
            element = select(wanted == V::repeat(number), V::load(block + column * V::size), element);
        }
        element.store(picked + row);
    }
}

// Width 1

template <class Frame, class V, std::size_t Parameters>
struct width_1_io : narrow_io<Frame, V>, row_io<V, Parameters> {
    template <int Input>
    XLOSS_INLINE void write_gradient(const V& x) {
        this->is_dead = this->weight() == V(0);
        narrow_io<Frame, V>::template write_gradient<Input>(x);
    }
};

template <class Statements, class V, std::size_t Parameters, class Frame, class T>
void run_width_1(const chunk<T>& rows, const narrow_block<Frame, T>& block) {
    for (width_1_io<Frame, V, Parameters> io{{block}, {rows, block.first, nullptr}}; io.lane < io.block.rows;
         io.offset = io.lane += V::size) {
        run_statements<V, local_vectors>(Statements{}, &io);
    }
}

// Blocks

/// Fills a block of whole tiles with copies of one row.
template <bool Transposed, class S, class T>
[[gnu::noinline]] void repeat_row(const S* row, std::size_t rows, std::size_t width, T* block) {
    using V = row_tile<T>;
    T numbers[simd::max_columns + V::size];
    simd::load_rows<V>(row, 1, width, 1, numbers);
    for (std::size_t k = 0; k < (Transposed ? width : V::size); ++k) {
        if constexpr (Transposed) V(numbers[k]).store(block + k * V::size);
        // What runs past a flat row is overwritten by the next.
        for (std::size_t i = 0; !Transposed && i < width; i += V::size)
            V::load(numbers + i).store(block + k * width + i);
    }
    for (std::size_t i = V::size * width; i < rows * width; i += V::size)
        V::load(block + i - V::size * width).store(block + i);
}

/// Cuts a chunk into blocks, `Transposed` or flat, and checks the inputs in the set `Checked`.
template <class Frame, input_set Checked, bool Transposed>
class narrow_layout {
    using T = typename Frame::real;
    using V = row_tile<T>;
    using buffer = narrow_buffer<T>;

    template <class Pass>
    using loop = std::conditional_t<Transposed, transposed_pass<Pass>, flat_pass<Pass>>;

    /// An input and its gradient have a buffer each. The scratch and the spares follow those.
    static constexpr std::size_t array_buffers = Frame::dense_inputs::size() + Frame::dense_gradients::size();

public:
    template <std::size_t ScratchSize, class... Passes>
    using memory = std::array<buffer, array_buffers + ScratchSize +
                                          std::max({std::size_t{0}, std::size_t{loop<Passes>::spares}...})>;

    template <std::size_t Count>
    XLOSS_INLINE narrow_layout(const chunk<T>& rows, const kernel_shape& shape,
                               std::array<buffer, Count>& buffers, row_spill<T>* spills)
        : narrow_layout(rows, shape, buffers.data(), spills) {}

    /// Opens a block of whole tiles from row `first`, or else of the last rows, and returns its size.
    XLOSS_INLINE std::size_t open(std::size_t first, std::size_t left) {
        const Frame& arrays = block.arrays;
        const bool whole = left >= V::size;
        size_ = whole ? std::min(most_rows_, left - left % V::size) : left;
        in_place_ = packed_ && whole;
        block.first = first;
        block.rows = std::max(size_, V::size);
        buffer* next = buffers_;
        each(typename Frame::dense_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            block.sources[Input] =
                locate<true>(arrays.template input<Input>(first), arrays.inputs[Input].stride, *next++);
            if constexpr (is_member(Checked, Input)) {
                if (found.input == none &&
                    !simd::all_between_0_and(T{1}, block.sources[Input], block.rows * arrays.width)) {
                    found = find_bad_element({Input, first}, arrays.template input<Input>(first),
                                             arrays.inputs[Input].stride, size_, arrays.width,
                                             arrays.weights + first);
                }
            }
        });
        each(typename Frame::dense_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            block.targets[Input] = locate<Frame::template port_of<Input>::adds>(
                arrays.template gradient<Input>(first), arrays.gradients[Input].stride, *next++);
        });
        return size_;
    }

    /// The rows that a row step must compute, with the padding that the passes read.
    XLOSS_INLINE std::size_t padded_rows() const { return block.rows; }

    template <int Input>
    XLOSS_INLINE void gather(const T* labels, T* picked) const {
        gather_transposed(block.sources[Input], block.rows, block.arrays.width, labels, picked);
    }

    template <class... Passes>
    XLOSS_INLINE void run_stage(mp::mp_list<Passes...> /*passes*/) const {
        (loop<Passes>::run(block), ...);
    }

    /// Moves the gradients that went to a buffer to their arrays.
    XLOSS_INLINE void close() const {
        each(typename Frame::dense_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            auto* const target = block.arrays.template gradient<Input>(block.first);
            const std::ptrdiff_t stride = block.arrays.gradients[Input].stride;
            if (std::is_same_v<decltype(target), T* const> && in_place_) return;
            if constexpr (Transposed) {
                simd::store_columns(reinterpret_cast<V*>(block.targets[Input]), target, stride, size_,
                                    block.arrays.width);
            } else {
                simd::store_rows<V>(block.targets[Input], target, stride, size_, block.arrays.width);
            }
        });
    }

    narrow_block<Frame> block;
    bad_element found;

private:
    XLOSS_INLINE narrow_layout(const chunk<T>& rows, const kernel_shape& shape, buffer* buffers,
                               row_spill<T>* spills)
        : block(rows), buffers_(buffers), most_rows_(buffer::tiles / rows.width * V::size) {
        // A single loop has no row values to spill, and so no limit on its rows.
        if (spills != nullptr) most_rows_ = std::min(most_rows_, most_rows<T>);
        block.prefetch_distance = rows.past_cache ? most_rows_ : 0;
        block.scratch = buffers + array_buffers;
        block.spares = block.scratch + shape.scratch_size;
        block.spills = spills;
        block.rows_differ = !rows.unweighted || shape.stages > 1;
        packed_ = !Transposed && have_no_gaps(typename Frame::dense_inputs{}, rows.inputs, rows.width) &&
                  have_no_gaps(typename Frame::dense_gradients{}, rows.gradients, rows.width);
    }

    template <int... Input>
    static XLOSS_INLINE bool have_no_gaps(indices<Input...> /*list*/, [[maybe_unused]] const operand* arrays,
                                          [[maybe_unused]] std::size_t width) {
        return ((arrays[Input].stride == static_cast<std::ptrdiff_t>(width) || arrays[Input].stride == 0) &&
                ...);
    }

    /// Where the passes find the block of an array: in place, or in `spare`, which is filled if `Read`.
    template <bool Read, class S>
    XLOSS_INLINE auto locate(S* first, [[maybe_unused]] std::ptrdiff_t stride, buffer& spare) const {
        using pointer = std::conditional_t<std::is_const_v<S>, const T*, T*>;
        if constexpr (std::is_const_v<S>) {
            if (stride == 0) [[unlikely]] {  // No later block is larger than the first.
                if (block.first == 0)
                    repeat_row<Transposed>(first, block.rows, block.arrays.width, spare.data);
                return pointer{spare.data};
            }
        }
        if constexpr (std::is_same_v<S*, pointer>) {
            if (in_place_) return first;
        }
        if constexpr (Read && Transposed) {
            simd::load_columns(first, stride, size_, block.arrays.width, reinterpret_cast<V*>(spare.data));
        } else if constexpr (Read) {
            simd::load_rows<V>(first, stride, size_, block.arrays.width, spare.data);
        }
        return pointer{spare.data};
    }

    buffer* buffers_;
    std::size_t most_rows_, size_ = 0;
    bool packed_;            ///< whether whole tiles of `T` can be worked where they lie
    bool in_place_ = false;  ///< whether this block is
};

}  // namespace xloss::detail::XLOSS_ISA
