#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <type_traits>

#include <xloss/kernel/check.hpp>
#include <xloss/kernel/row_step.hpp>

// The layout for a plain mean or sum over narrow rows. It works on a block of rows with no gaps, and an array
// that lies otherwise goes through a buffer. A pass runs through the block as if it were one row. Row values
// are first repeated for each element, and the terms of a sum go to a buffer whose rows are added afterwards.
// Here rows a, b, c, d have 3 columns, and a register has 4 lanes:
//
//     elements    [a0 a1 a2 b0] [b1 b2 c0 c1] [c2 d0 d1 d2]
//     row values  [a  a  a  b ] [b  b  c  c ] [c  d  d  d ]
//
// At width 1 any formula lies that way, and its whole program is one loop.

namespace xloss::detail::XLOSS_ISA {

/// What a pass gets of a block.
template <class Frame, class T = typename Frame::real>
struct flat_block {
    XLOSS_INLINE explicit flat_block(const chunk<T>& of) : arrays(of) {}

    Frame arrays;                   ///< the chunk's
    std::size_t first, rows;        ///< the block's first row, and how many lanes must hold numbers
    std::size_t prefetch_distance;  ///< in rows; 0 if the arrays fit in a cache
    const T* sources[Frame::size];  ///< by input, in place or in a buffer
    T* targets[Frame::size];        ///< likewise, for the gradients
    block_buffer<T>* scratch;
    block_buffer<T>* spares;
    row_spill<T>* spills;
    bool rows_differ;  ///< whether the rows differ in anything that a flat pass reads of them
};

/// The loads and stores of the arrays and the scratch, for the `V::size` elements from `offset`.
template <class Frame, class V>
struct element_io {
    using T = typename Frame::real;

    const flat_block<Frame> block;  ///< a copy, which the pass's stores cannot alias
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
        store_gradient<Frame::template port_of<Input>::adds>(x, !is_dead, block.targets[Input] + offset);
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

template <class Frame, class V, class T = typename Frame::real>
struct flat_io : element_io<Frame, V> {
    T* const* by_element;  ///< by place: a row value repeated for each element, or the terms of a reduction
    std::size_t repeated_offset = 0;  ///< `offset`, or 0 if the first rows' values serve every element

    XLOSS_INLINE V row_value(int place) const { return V::load(by_element[place] + repeated_offset); }
    XLOSS_INLINE V uniform_value(int place) const { return V(this->block.spills[place].data[0]); }

    template <op Code>
    XLOSS_INLINE void reduce(int place, const V& terms) const {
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
            results[row] = settled<Code>(total).reg[0][0];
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
    static XLOSS_INLINE void run(const flat_block<Frame, T>& block) {
        using V = simd::lanes<T, Pass::unroll>;
        const std::size_t rows = block.rows, width = block.arrays.width;
        [[maybe_unused]] block_buffer<T>* spare = block.spares;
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
    static XLOSS_INLINE Value* repeat(const flat_block<Frame, T>& block, Value* by_row,
                                      block_buffer<T>& spare) {
        if (!block.rows_differ || block.arrays.width == 1) return by_row;
        simd::spread_over_rows<row_tile<T>>(by_row, block.rows, block.arrays.width, spare.data);
        return spare.data;
    }
};

// Width 1

template <class Frame, class V, std::size_t Parameters>
struct width_1_io : element_io<Frame, V>, row_io<V, Parameters> {
    template <int Input>
    XLOSS_INLINE void write_gradient(const V& x) {
        this->is_dead = this->weight() == V(0);
        element_io<Frame, V>::template write_gradient<Input>(x);
    }
};

template <class Statements, class V, std::size_t Parameters, class Frame, class T>
void run_width_1(const chunk<T>& rows, const flat_block<Frame, T>& block) {
    for (width_1_io<Frame, V, Parameters> io{{block}, {rows, block.first, nullptr}}; io.lane < io.block.rows;
         io.offset = io.lane += V::size) {
        run_statements<V, local_vectors>(Statements{}, &io);
    }
}

// Blocks

/// Fills a block of whole tiles with copies of one row.
template <class S, class T>
[[gnu::noinline]] void repeat_row(const S* row, std::size_t rows, std::size_t width, T* block) {
    using V = row_tile<T>;
    T numbers[simd::max_columns + V::size];
    simd::load_rows<V>(row, 1, width, 1, numbers);
    // What runs past a row is overwritten by the next.
    for (std::size_t k = 0; k < V::size; ++k) {
        for (std::size_t i = 0; i < width; i += V::size) V::load(numbers + i).store(block + k * width + i);
    }
    for (std::size_t i = V::size * width; i < rows * width; i += V::size)
        V::load(block + i - V::size * width).store(block + i);
}

/// Cuts a chunk into blocks, and checks the inputs in the set `Checked`.
template <class Frame, input_set Checked>
class flat_layout {
    using T = typename Frame::real;
    using V = row_tile<T>;
    using buffer = block_buffer<T>;

    /// An input and its gradient have a buffer each. The scratch and the spares follow those.
    static constexpr std::size_t array_buffers = Frame::dense_inputs::size() + Frame::dense_gradients::size();

public:
    template <std::size_t ScratchSize, class... Passes>
    using memory =
        std::array<buffer, array_buffers + ScratchSize +
                               std::max({std::size_t{0}, std::size_t{flat_pass<Passes>::spares}...})>;

    template <std::size_t Count>
    XLOSS_INLINE flat_layout(const chunk<T>& rows, const kernel_shape& shape,
                             std::array<buffer, Count>& buffers, row_spill<T>* spills)
        : flat_layout(rows, shape, buffers.data(), spills) {}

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

    template <class... Passes>
    XLOSS_INLINE void run_stage(mp::mp_list<Passes...> /*passes*/) const {
        (flat_pass<Passes>::run(block), ...);
    }

    /// Moves the gradients that went to a buffer to their arrays.
    XLOSS_INLINE void close() const {
        each(typename Frame::dense_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            auto* const target = block.arrays.template gradient<Input>(block.first);
            const std::ptrdiff_t stride = block.arrays.gradients[Input].stride;
            if (std::is_same_v<decltype(target), T* const> && in_place_) return;
            simd::store_rows<V>(block.targets[Input], target, stride, size_, block.arrays.width);
        });
    }

    flat_block<Frame> block;
    bad_element found;

private:
    XLOSS_INLINE flat_layout(const chunk<T>& rows, const kernel_shape& shape, buffer* buffers,
                             row_spill<T>* spills)
        : block(rows), buffers_(buffers), most_rows_(buffer::tiles / rows.width * V::size) {
        // A single loop has no row values to spill, and so no limit on its rows.
        if (spills != nullptr) most_rows_ = std::min(most_rows_, most_rows<T>);
        block.prefetch_distance = rows.is_past_cache() ? most_rows_ : 0;
        block.scratch = buffers + array_buffers;
        block.spares = block.scratch + shape.scratch_size;
        block.spills = spills;
        block.rows_differ = !rows.unweighted || shape.stages > 1;
        packed_ = have_no_gaps(typename Frame::dense_inputs{}, rows.inputs, rows.width) &&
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
                if (block.first == 0) repeat_row(first, block.rows, block.arrays.width, spare.data);
                return pointer{spare.data};
            }
        }
        if constexpr (std::is_same_v<S*, pointer>) {
            if (in_place_) return first;
        }
        if constexpr (Read) simd::load_rows<V>(first, stride, size_, block.arrays.width, spare.data);
        return pointer{spare.data};
    }

    buffer* buffers_;
    std::size_t most_rows_, size_ = 0;
    bool packed_;            ///< whether whole tiles of `T` can be worked where they lie
    bool in_place_ = false;  ///< whether this block is
};

}  // namespace xloss::detail::XLOSS_ISA
