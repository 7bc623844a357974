#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include <xloss/cpu/weigh.hpp>
#include <xloss/kernel/chunk.hpp>

namespace xloss::detail::XLOSS_ISA {

/// The element types with which a kernel reads an input and writes its gradient.
struct port_type {
    dtype element;
    bool has_gradient;
    dtype gradient;
    role gradient_role;

    bool takes_in_place(const array_argument& a) const {
        return a.is == role::input ? a.type == element : a.type == gradient && a.is == gradient_role;
    }
};

/// Feeds a kernel with chunks of a call's arrays. A per-element array of the kernel's type stays where it is.
/// Any other passes through a buffer of `T`, and so does a gradient that the kernel computes and the call
/// does not want.
///
/// A replica's memory holds row buffers for the values, the weights and the labels, and then the other
/// buffers.
template <class T>
class chunk_feeder {
public:
    enum side : std::size_t { source = 0, target = max_inputs };

    chunk_feeder(const checked_call& batch, const converter<T>& convert, std::size_t ports)
        : batch_(batch), convert_(convert), ports_(ports), size_((2 + batch.labels) * row_size) {}

    /// Connects a port to the array of an input, or to that of its gradient. A source may read that too.
    XLOSS_INLINE void connect(std::size_t port, side which, const parameter_name& input,
                              const port_type& types, bool reads_gradient = false) {
        const array_argument* const array = batch_.find(input, which == target || reads_gradient);
        if (input.is_label()) {
            std::size_t labels = 1;
            for (const array_argument* a = batch_.described.arrays.data(); a != array; ++a)
                labels += a->is_label();
            links_[link_count_++] = {nullptr, (1 + labels) * row_size, 0, port};
        } else if (input.per_element() && array != nullptr && types.takes_in_place(*array)) {
            links_[link_count_++] = {array, in_place, 0, port + which};
            element_bytes_ += size_of(array->type);
        } else {
            add_buffer(port, which, input.per_element());
            links_[link_count_ - 1].array = array;
        }
    }

    /// Gives a port a row buffer, which starts as ones, or a tile.
    [[gnu::noinline]] void add_buffer(std::size_t port, side which, bool per_element) {
        const std::size_t width = per_element ? batch_.width : 1;
        if (per_element) {
            most_rows_ =
                std::clamp<std::size_t>(tile_elements / std::max<std::size_t>(width, 1), 1, chunk_rows);
            // A kernel is quickest on whole vectors of rows.
            if (most_rows_ > max_block_rows) most_rows_ -= most_rows_ % max_block_rows;
            has_tiles_ = true;
        }
        const std::size_t elements = std::min(most_rows_, std::max(batch_.rows, batch_.groups)) * width;
        links_[link_count_++] = {nullptr, size_, per_element ? width : 0, port + which};
        size_ += per_element ? (elements / max_block_rows + 2) * max_block_rows : row_size;
    }

    /// Runs a kernel on the rows [begin, end), whose chunks are otherwise as `next`. For each chunk:
    ///  - `before(first, most, weights, operands)` fills in the weights, the labels and any sources that are
    ///    not arrays, and returns the number of rows;
    ///  - `after(first, chunk, found)` takes the values, and any targets that are not arrays.
    ///
    /// The buffers lie in a `Memory`, which is constructed from their size.
    template <class Memory = work_space<T>>
    XLOSS_INLINE void run(kernel_function<T> kernel, chunk<T> next, std::size_t begin, std::size_t end,
                          auto before, auto after) const {
        Memory space(size_);
        T *const memory = space.data(), *const weights = memory + row_size;
        operand operands[2 * max_inputs];
        for (std::size_t port = 0; port < ports_; ++port) operands[port] = operands[port + target] = {};
        next.inputs = operands;
        next.gradients = operands + target;
        next.weights = weights;
        next.values = memory;
        next.past_cache = !has_tiles_ && batch_.rows * batch_.width * element_bytes_ > cache_bytes;

        // The kernel reads past a chunk's end, so those numbers must be numbers, and those labels classes.
        const std::size_t reach = std::min(most_rows_, end - begin) + max_block_rows;
        fill(weights, reach, 1);
        for (const link& l : links()) {
            if (l.offset == in_place) continue;
            operands[l.operand] = {memory + l.offset, static_cast<std::ptrdiff_t>(l.columns())};
            if (l.width == 0 && l.operand < target)
                fill(memory + l.offset, reach, l.offset >= (2 + batch_.labels) * row_size);
        }

        for (std::size_t first = begin; first < end; first += next.rows) {
            next.rows = before(first, std::min(most_rows_, end - first), weights, operands);
            for (const link& l : links()) {
                if (l.offset == in_place) {
                    operands[l.operand] = {l.array->row(first), l.array->rows.stride};
                } else if (l.array != nullptr && l.operand < target) {
                    T* const buffer = memory + l.offset;
                    operands[l.operand].data = buffer;
                    // Numbers of the kernel's type stay in place, if the rows that it reads past are there
                    // too.
                    if (l.width == 0 && first + next.rows + max_block_rows <= end) {
                        operands[l.operand].data =
                            const_cast<T*>(convert_.view(*l.array, first, next.rows, buffer));
                    } else {
                        convert_.read(*l.array, first, next.rows, l.columns(), buffer);
                    }
                }
            }
            after(first, next, kernel(next));
            for (const link& l : links()) {
                if (l.offset != in_place && l.array != nullptr && l.operand >= target)
                    convert_.write(*l.array, first, next.rows, l.columns(), memory + l.offset);
            }
        }
    }

    /// Gives a chunk's values to `out` if the call has it, and to `sum` otherwise.
    void take_values(std::size_t first, const chunk<T>& rows, exact_accumulator& sum) const {
        batch_.out ? convert_.write(*batch_.out, first, rows.rows, 1, rows.values)
                   : add_exactly(sum, rows.values, rows.rows);
    }

    static void fill(T* buffer, std::size_t count, T value) {
        each_block<T>(count, [&](std::size_t i) { row_lanes<T>(value).store(buffer + i); });
    }

private:
    static constexpr std::size_t row_size = row_weights<T>::buffer_size, in_place = SIZE_MAX;

    /// A tile holds whole rows, and at most this many elements if it can, so that a few stay in the cache.
    static constexpr std::size_t tile_elements = 4096;

    /// A batch this large does not stay in the 32 MiB of last-level cache that a group of cores shares. A
    /// system reports only the cache of the whole processor.
    static constexpr std::size_t cache_bytes = std::size_t{20} << 20U;

    /// Where the kernel finds an input or a gradient.
    struct link {
        const array_argument* array;
        std::size_t offset;   ///< of its buffer in a replica's memory, or `in_place`
        std::size_t width;    ///< of a tile; 0 for a row buffer
        std::size_t operand;  ///< its port plus its side

        std::size_t columns() const { return std::max<std::size_t>(width, 1); }
    };

    std::span<const link> links() const { return {links_, link_count_}; }

    const checked_call& batch_;
    const converter<T>& convert_;
    std::size_t ports_, size_;
    std::size_t element_bytes_ = 0;  // of one element in all the per-element arrays
    std::size_t most_rows_ = chunk_rows;
    bool has_tiles_ = false;
    std::size_t link_count_ = 0;
    link links_[2 * max_inputs];
};

}  // namespace xloss::detail::XLOSS_ISA
