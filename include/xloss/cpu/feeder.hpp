#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include <xloss/call/head_tiles.hpp>
#include <xloss/cpu/weigh.hpp>
#include <xloss/kernel/chunk.hpp>

namespace xloss::detail::XLOSS_ISA {

/// Feeds a kernel with chunks of a call's arrays. A per-element array of the kernel's type stays where it is,
/// if either its rows or its columns are contiguous, and a chunk then ends where a run of its rows does. Any
/// other passes through a tile, and so does a gradient that the kernel computes and the call does not want.
/// The rows of a product come from the replica's `head_tiles`.
///
/// A replica's memory holds row buffers for the values, the weights and the labels, and then the other
/// buffers.
template <class T>
class chunk_feeder {
public:
    enum side : std::size_t { source = 0, target = max_inputs };

    /// How an array's elements reach the kernel.
    enum class route : std::uint8_t {
        in_place,
        packed,     ///< copied to row-major order
        converted,  ///< likewise, as `T`
        converted_columns,
        computed
    };

    chunk_feeder(const checked_call& batch, const converter<T>& convert, head_tiles* heads, std::size_t ports)
        : batch_(batch),
          convert_(convert),
          heads_(heads),
          ports_(ports),
          size_((2 + batch.labels) * row_size) {}

    /// Connects a port to the array of an input, or to that of its gradient. A source may read that too.
    XLOSS_INLINE void connect(std::size_t port, side which, const parameter_name& input,
                              const port_type& types, bool reads_gradient = false) {
        const array_argument* const array = batch_.find(input, which == target || reads_gradient);
        if (input.is_label()) {
            std::size_t labels = 1;
            for (const array_argument* a = batch_.described.arrays.data(); a != array; ++a)
                labels += a->is_label();
            links_[link_count_++] = {nullptr, route::converted, (1 + labels) * row_size, 0, port};
        } else if (!input.per_element() || array == nullptr) {
            add_buffer(port, which, input.per_element());
            links_[link_count_ - 1].array = array;
        } else if (types.takes_as_stored(*array) && array->rows.is_matrix() && !array->is_product())
            [[likely]] {
            links_[link_count_++] = {array, route::in_place, 0, 0, port + which};
            element_bytes_ += size_of(array->type);
        } else {
            connect_irregular(port, which, *array, types.takes_as_stored(*array));
        }
    }

    /// Gives a port a row buffer, which starts as ones, or a tile of elements that take `size` bytes.
    [[gnu::noinline]] void add_buffer(std::size_t port, side which, bool per_element,
                                      route by = route::converted, std::size_t size = sizeof(T)) {
        const std::size_t width = per_element ? batch_.width : 1;
        if (per_element) {
            const std::size_t least = batch_.has_columnar ? max_block_rows : 1;
            most_rows_ = std::clamp(tile_elements / std::max<std::size_t>(width, 1), least, chunk_rows);
            // A kernel is quickest on whole vectors of rows.
            if (most_rows_ > max_block_rows) most_rows_ -= most_rows_ % max_block_rows;
            has_tiles_ = true;
        }
        const std::size_t elements =
            tile_rows(by == route::converted_columns) * width * std::max(size, sizeof(T)) / sizeof(T);
        links_[link_count_++] = {nullptr, by, size_, per_element ? width : 0, port + which};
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
        for (std::size_t port = 0; port < ports_; ++port)
            operands[port] = operands[port + target] = {nullptr, 0};
        next.inputs = operands;
        next.gradients = operands + target;
        next.weights = weights;
        next.values = memory;
        next.batch_bytes = has_tiles_ ? 0 : batch_.rows * batch_.width * element_bytes_;

        // The kernel reads past a chunk's end, so those numbers must be numbers, and those labels classes.
        const std::size_t reach = std::min(most_rows_, end - begin) + max_block_rows;
        fill(weights, reach, 1);
        for (const link& l : links()) {
            if (l.by == route::in_place) continue;
            operands[l.operand] = {memory + l.offset, static_cast<std::ptrdiff_t>(l.columns())};
            if (l.width == 0 && l.operand < target)
                fill(memory + l.offset, reach, l.offset >= (2 + batch_.labels) * row_size);
        }

        if (has_products_) [[unlikely]] {
            const auto weigh = [&](std::size_t first) {
                return before(first, std::min(most_rows_, end - first), weights, operands);
            };
            heads_->begin_sweep(weigh, weights);
        }

        next.columnar = columnar_;
        for (std::size_t first = begin; first < end; first += next.rows) {
            const std::size_t most = std::min(most_rows_, end - first);
            next.rows = before(first, has_runs_ ? in_runs(first, most) : most, weights, operands);
            for (const link& l : links()) {
                if (l.by == route::in_place) {
                    const strided_rows& rows = l.array->rows;
                    operands[l.operand] = {rows.row(first), rows.stride, rows.columns.stride};
                } else if (l.array != nullptr) {
                    operands[l.operand] = load(l, first, next.rows, end, memory + l.offset);
                }
            }
            after(first, next, kernel(next));
            for (const link& l : links()) {
                if (l.by != route::in_place && l.array != nullptr && l.operand >= target)
                    store(l, first, next.rows, memory + l.offset);
            }
        }
        if (has_products_) heads_->end_sweep();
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
    static constexpr std::size_t row_size = row_weights<T>::buffer_size;

    /// A tile holds whole rows, and at most this many elements if it can, so that a few stay in the cache.
    static constexpr std::size_t tile_elements = 4096;

    /// A chunk costs as much as copying this many elements, and a columnar one wastes its lanes below this
    /// many rows.
    static constexpr std::size_t least_run_elements = 256, least_columnar_rows = row_lanes<T>::size;

    /// Where the kernel finds an input or a gradient.
    struct link {
        const array_argument* array;
        route by;
        std::size_t offset;   ///< of its buffer in a replica's memory
        std::size_t width;    ///< of a tile; 0 for a row buffer
        std::size_t operand;  ///< its port plus its side

        std::size_t columns() const { return std::max<std::size_t>(width, 1); }
    };

    std::span<const link> links() const { return {links_, link_count_}; }

    /// The rows that a tile has room for. With `padded`, they make whole vectors.
    std::size_t tile_rows(bool padded) const {
        const std::size_t rows = std::max(batch_.rows, batch_.groups);
        return std::min(most_rows_,
                        padded ? (rows + max_block_rows - 1) / max_block_rows * max_block_rows : rows);
    }

    [[gnu::noinline]] void connect_irregular(std::size_t port, side which, const array_argument& a,
                                             bool as_stored) {
        if (a.is_product()) {
            heads_->connect(a);
            add_buffer(port, which, true, route::computed);
            links_[link_count_ - 1].array = &a;
            has_products_ = has_runs_ = true;
            return;
        }
        const std::size_t run = a.rows.in_run(0, batch_.rows);
        const bool long_runs = a.rows.is_even() || run * batch_.width >= least_run_elements;
        const bool columnar = a.rows.is_columnar() && long_runs && run >= least_columnar_rows;
        columnar_ |= columnar;
        if (as_stored && (columnar || (long_runs && a.rows.has_contiguous_rows()))) {
            links_[link_count_++] = {&a, route::in_place, 0, 0, port + which};
            element_bytes_ += size_of(a.type);
        } else {
            const route by = as_stored  ? route::packed
                             : columnar ? route::converted_columns
                                        : route::converted;
            add_buffer(port, which, true, by, as_stored ? size_of(a.type) : sizeof(T));
            links_[link_count_ - 1].array = &a;
        }
        has_runs_ |= !a.rows.is_even();
    }

    /// How many of `most` rows from `first` on are evenly spaced in each array that needs them to be, and lie
    /// in one tile of the heads.
    [[gnu::noinline]] std::size_t in_runs(std::size_t first, std::size_t most) const {
        for (const link& l : links()) {
            if (l.by == route::in_place || l.by == route::converted_columns)
                most = l.array->rows.in_run(first, most);
        }
        return has_products_ ? heads_->advance(first, most) : most;
    }

    /// Readies the buffer of an array for `count` of the rows [first, end).
    [[gnu::noinline]] operand load(const link& l, std::size_t first, std::size_t count, std::size_t end,
                                   T* buffer) const {
        const array_argument& a = *l.array;
        const bool is_source = l.operand < target;
        if (l.by == route::computed) {
            const auto [data, stride] = heads_->rows_of(a, count, buffer);
            return {data, stride};
        }
        if (l.by == route::converted_columns) {
            if (is_source) convert_.read_columns(a, first, count, buffer, tile_rows(true));
            return {buffer, 1, static_cast<std::ptrdiff_t>(tile_rows(true))};
        }
        if (l.by == route::packed) {
            if (is_source || a.is == role::add_grad) a.rows.pack(first, count, buffer);
        } else if (is_source && l.width == 0 && first + count + max_block_rows <= end) {
            // Numbers of the kernel's type stay in place, since the rows that it reads past are there too.
            return {const_cast<T*>(convert_.view(a, first, count, buffer)), 1};
        } else if (is_source) {
            convert_.read(a, first, count, l.columns(), buffer);
        }
        return {buffer, static_cast<std::ptrdiff_t>(l.columns())};
    }

    [[gnu::noinline]] void store(const link& l, std::size_t first, std::size_t count, const T* buffer) const {
        if (l.by == route::computed) return heads_->take_gradient(*l.array, count, buffer);
        if (l.by == route::packed) return l.array->rows.unpack(first, count, buffer);
        if (l.by == route::converted) return convert_.write(*l.array, first, count, l.columns(), buffer);
        convert_.write_columns(*l.array, first, count, buffer, tile_rows(true));
    }

    const checked_call& batch_;
    const converter<T>& convert_;
    head_tiles* heads_;
    std::size_t ports_, size_;
    std::size_t element_bytes_ = 0;  // of one element in all the per-element arrays
    std::size_t most_rows_ = chunk_rows;
    bool has_tiles_ = false, has_runs_ = false, has_products_ = false, columnar_ = false;
    std::size_t link_count_ = 0;
    link links_[2 * max_inputs];
};

}  // namespace xloss::detail::XLOSS_ISA
