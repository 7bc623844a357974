#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include <xloss/kernel/chunk.hpp>
#include <xloss/loss/weigh.hpp>

namespace xloss::detail::XLOSS_ISA {

/// One input of a formula and its gradient: per-element rows, or `numbers`, or else a label.
template <class T>
struct bound_input {
    const char* name = nullptr;
    bool per_element = false;
    operand elements{}, gradient{};
    std::size_t element_size = 0, gradient_size = 0;
    column_reader<T> numbers{};
    column_writer<T> row_gradient{};
};

/// A call with every type erased but `T`, in which it is computed. Its shapes have been checked. Replicas may
/// work on different rows of one job at once. Of its inputs, `Numbers` have one real number a row.
template <class T, std::size_t Inputs, std::size_t Labels, std::size_t Numbers>
struct job {
    weighing<T, Labels> rules;
    std::array<bound_input<T>, Inputs> inputs;
    const double* parameters;
    kernel_function<T> kernel;
    column_writer<T> out{};

    /// Runs the kernel on rows that `rules.count` has checked. Their values go to `out` if the job has it,
    /// and to `sum` otherwise.
    void run(row_range rows, double divide_by, double grad_scale, exact_accumulator& sum) const {
        check_divisor<T>(divide_by);
        const T scale = gradient_multiplier<T>(grad_scale, divide_by);
        const bool unweighted = !rules.masks() && !rules.weights() && divide_by != 0;
        // The kernel reads past a chunk's end, so those numbers must be numbers, and those labels classes.
        const std::size_t reach = std::min(chunk_rows, rows.end - rows.begin) + max_block_rows;
        simd::local<buffers, stack_bytes::row_buffers> storage;
        buffers& chunk = *storage;
        fill(chunk.weighed.weights, reach, 1);
        for (auto& labels : chunk.weighed.labels) fill(labels, reach, 0);
        for (auto& numbers : chunk.numbers) fill(numbers, reach, 0);
        const bool past_cache = rules.batch.rows * rules.batch.width * element_bytes() > cache_bytes;

        rows.each_chunk([&](std::size_t first, std::size_t count) {
            if (unweighted) {
                rules.read_labels(first, count, chunk.weighed);
            } else {
                rules.template weigh<false>(first, count, chunk.weighed);
                if (divide_by == 0) fill(chunk.weighed.weights, count, 0);
            }
            run_chunk(first, count, unweighted, scale, past_cache, chunk);
            if (out) {
                out.write(first, count, chunk.values.data);
            } else {
                add_exactly(sum, chunk.values.data, count);
            }
        });
    }

private:
    struct buffers {
        typename weighing<T, Labels>::buffers weighed;
        row_buffer<T> values;
        std::array<row_buffer<T>, Numbers> numbers, gradients;
    };

    /// A batch this large does not stay in the 32 MiB of last-level cache that a group of cores shares. A
    /// system reports only the cache of the whole processor.
    static constexpr std::size_t cache_bytes = std::size_t{20} << 20U;

    /// The bytes of one element in all the per-element arrays.
    std::size_t element_bytes() const {
        std::size_t bytes = 0;
        for (const bound_input<T>& input : inputs) bytes += input.element_size + input.gradient_size;
        return bytes;
    }

    static void fill(row_buffer<T>& buffer, std::size_t count, T value) {
        each_block<T>(count, [&](std::size_t i) { row_lanes<T>(value).store(buffer.data + i); });
    }

    void run_chunk(std::size_t first, std::size_t count, bool unweighted, T scale, bool past_cache,
                   buffers& chunk) const {
        operand sources[Inputs], targets[Inputs];
        auto *labels = chunk.weighed.labels.data(), *numbers = chunk.numbers.data(),
             *gradients = chunk.gradients.data();
        for (std::size_t i = 0; i < Inputs; ++i) {
            const bound_input<T>& input = inputs[i];
            if (input.per_element) {
                sources[i] = input.elements.from_row(first, input.element_size);
                targets[i] = input.gradient.from_row(first, input.gradient_size);
            } else if (Numbers != 0 && input.numbers) {
                input.numbers.read(first, count, numbers->data);
                sources[i] = {numbers++->data, 1};
                targets[i] = {gradients++->data, 1};
            } else {
                sources[i] = {labels++->data, 1};
            }
        }
        const bad_element found =
            kernel({count, rules.batch.width, parameters, sources, targets, chunk.weighed.weights.data,
                    unweighted, scale, chunk.values.data, past_cache});
        if (found.input != none) {
            fail_probability(inputs[static_cast<std::size_t>(found.input)].name, found.value,
                             row_of{rules.batch, first + found.row});
        }
        for (std::size_t i = 0; i < Inputs; ++i) {
            if (inputs[i].row_gradient)
                inputs[i].row_gradient.write(first, count, static_cast<const T*>(targets[i].data));
        }
    }
};

}  // namespace xloss::detail::XLOSS_ISA
