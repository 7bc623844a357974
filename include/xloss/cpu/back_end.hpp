#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <xloss/call/driver.hpp>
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

/// A formula's kernel for one choice of element types and gradients.
template <class T>
struct cpu_kernel {
    const signature& formula;
    const port_type* ports;  ///< by input
    kernel_function<T> run;
};

/// Feeds a kernel with chunks of rows. A per-element array of the kernel's type stays where it is. Any other
/// passes through a buffer of `T`, and so does a gradient that the kernel computes and the call does not
/// want.
template <class T>
class cpu_back_end final : public back_end {
public:
    cpu_back_end(const cpu_kernel<T>& kernel, const double* parameters, const converter<T>& convert,
                 count_function counter)
        : back_end(dtype_of<T>, false),
          kernel_(kernel),
          parameters_(parameters),
          convert_(convert),
          counter_(counter) {}

    void bind(const checked_call& batch) override {
        simd::require_strict_math();
        batch_ = &batch;
        size_ = (2 + batch.labels) * row_size;
        for (std::size_t i = 0; i < inputs(); ++i) {
            const parameter_name& input = kernel_.formula.inputs[i];
            const port_type& port = kernel_.ports[i];
            binding &source = sources_[i], &target = targets_[i];
            source = target = {nullptr, in_place, input.per_element() ? batch.width : 1};
            std::size_t labels = 0;
            for (const array_argument& a : batch.described.arrays) {
                labels += a.is_label();
                if (!a.belongs_to(input)) continue;
                (a.is == role::input ? source : target).array = &a;
                if (a.is_label()) source.offset = (1 + labels) * row_size;
            }
            if (!input.is_label()) place(source, input, port);
            if (port.has_gradient) place(target, input, port);
        }
    }

    row_count count(row_range rows) const override { return counter_(*batch_, rows); }

    void run(const communicator& /*replica*/, row_range rows, const scaling& by,
             exact_accumulator& sum) const override {
        const checked_call& batch = *batch_;
        const row_weights<T> weights(batch, convert_);
        const bool counts = by.divisor != 0.0, unweighted = counts && !batch.masks && !batch.weights();
        work_space<T> space(size_);
        T *const memory = space.data(), *const values = memory, *const weighed = memory + row_size;

        // The kernel reads past a chunk's end, so those numbers must be numbers, and those labels classes.
        const std::size_t reach = std::min(chunk_rows_, rows.size()) + max_block_rows;
        fill(weighed, reach, 1);
        for (std::size_t i = 0; i < inputs(); ++i) {
            if (!kernel_.formula.inputs[i].per_element()) fill(memory + sources_[i].offset, reach, 0);
        }

        operand sources[max_inputs], targets[max_inputs];
        const bool past_cache = !has_tiles_ && batch.rows * batch.width * element_bytes_ > cache_bytes;
        chunk<T> next{0,       batch.width, parameters_, sources,
                      targets, weighed,     unweighted,  static_cast<T>(by.multiplier),
                      values,  past_cache};
        each_chunk(rows.begin, rows.end, chunk_rows_, [&](std::size_t first, std::size_t count) {
            if (unweighted) {
                weights.read_labels(first, count, weighed);
            } else {
                weights.template weigh<false>(first, count, weighed);
                if (!counts) fill(weighed, count, 0);
            }
            for (std::size_t i = 0; i < inputs(); ++i) {
                const binding& source = sources_[i];
                sources[i] = source.rows_from(first, memory);
                targets[i] = targets_[i].rows_from(first, memory);
                if (source.is_converted() && !source.array->is_label())
                    convert_.read(*source.array, first, count, source.width, memory + source.offset);
            }

            next.rows = count;
            if (const bad_element found = kernel_.run(next); found.input != none) {
                fail_probability(kernel_.formula.inputs[static_cast<std::size_t>(found.input)].name,
                                 found.value, {batch, first + found.row});
            }

            for (std::size_t i = 0; i < inputs(); ++i) {
                if (const binding& target = targets_[i]; target.is_converted())
                    convert_.write(*target.array, first, count, target.width, memory + target.offset);
            }
            batch.out ? convert_.write(*batch.out, first, count, 1, values) : add_exactly(sum, values, count);
        });
    }

private:
    static constexpr std::size_t row_size = row_weights<T>::buffer_size, in_place = SIZE_MAX;

    /// A tile holds whole rows, and at most this many elements if it can, so that a few stay in the cache.
    static constexpr std::size_t tile_elements = 4096;

    /// A batch this large does not stay in the 32 MiB of last-level cache that a group of cores shares. A
    /// system reports only the cache of the whole processor.
    static constexpr std::size_t cache_bytes = std::size_t{20} << 20U;

    /// Where the kernel finds an input or a gradient.
    struct binding {
        const array_argument* array;
        std::size_t offset;  ///< of its buffer in a replica's memory, or `in_place`
        std::size_t width;

        bool is_converted() const { return array != nullptr && offset != in_place; }

        operand rows_from(std::size_t first, T* memory) const {
            if (offset != in_place) return {memory + offset, static_cast<std::ptrdiff_t>(width)};
            return array != nullptr ? operand{array->row(first), array->rows.stride} : operand{};
        }
    };

    std::size_t inputs() const { return kernel_.formula.inputs.size(); }

    /// Gives an array a row buffer or a tile, unless the kernel can take it in place.
    void place(binding& b, const parameter_name& input, const port_type& port) {
        if (!input.per_element()) {
            b.offset = std::exchange(size_, size_ + row_size);
        } else if (b.array != nullptr && port.takes_in_place(*b.array)) {
            element_bytes_ += size_of(b.array->type);
        } else {
            has_tiles_ = true;
            chunk_rows_ =
                std::clamp<std::size_t>(tile_elements / std::max<std::size_t>(b.width, 1), 1, chunk_rows);
            const std::size_t elements = std::min(chunk_rows_, batch_->rows) * b.width;
            b.offset = std::exchange(size_, size_ + (elements / max_block_rows + 2) * max_block_rows);
        }
    }

    static void fill(T* buffer, std::size_t count, T value) {
        each_block<T>(count, [&](std::size_t i) { row_lanes<T>(value).store(buffer + i); });
    }

    const cpu_kernel<T>& kernel_;
    const double* parameters_;
    const converter<T>& convert_;
    count_function counter_;

    const checked_call* batch_ = nullptr;
    binding sources_[max_inputs], targets_[max_inputs];
    std::size_t size_ = 0;  // of a replica's memory: the values, the weights, the labels, and other buffers
    std::size_t element_bytes_ = 0;  // of one element in all the per-element arrays
    std::size_t chunk_rows_ = chunk_rows;
    bool has_tiles_ = false;
};

/// Runs a call that divides by `By`, and whose converted arrays hold some of the `Elements`. Weights are
/// added up in double whatever the kernel's type, which `loss.count` cannot know.
template <divisor By, class Elements, class T>
[[gnu::noinline]] void run_on_cpu(call& c, const cpu_kernel<T>& kernel, const double* parameters) {
    using counted_in = std::conditional_t<By == divisor::weight, double, T>;
    cpu_back_end<T> kernels(kernel, parameters, converter_for<T, Elements>, count_rows<counted_in, Elements>);
    drive(c, kernel.formula, kernels);
}

/// Checks the labels and weights of a call to `loss.count`, and counts its rows.
template <class Elements>
[[gnu::noinline]] row_count count_on_cpu(call& c, const signature& formula) {
    const default_environment environment;
    checked_call batch(c, formula, dtype::f64);
    for (array_argument& a : c.arrays) {
        if (a.is != role::input || a.is_label()) batch.bind(a);
    }
    return count_rows<double, Elements>(batch, {0, batch.rows});
}

}  // namespace xloss::detail::XLOSS_ISA
