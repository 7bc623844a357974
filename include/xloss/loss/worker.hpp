#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>

#include <xloss/loss/weigh.hpp>
#include <xloss/reduction/policies.hpp>
#include <xloss/reduction/share.hpp>

// One replica's work on a job: count and check its rows, agree on the divisor, and run the kernel.

namespace xloss::detail {

/// The rows [begin, end) of a job, and the buffers through which they pass a chunk at a time.
template <class T, std::size_t Inputs>
class worker {
public:
    worker(const job<T>& call, std::size_t begin, std::size_t end) : call_(call), begin_(begin), end_(end) {}

    /// Checks every label and weight, and returns these rows' part of the divisor.
    exact_sum count(divisor by) {
        exact_sum total;
        const bool labelled = std::any_of(call_.inputs.begin(), call_.inputs.end(),
                                          [](const bound_input<T>& input) { return bool(input.labels); });
        if (!labelled && !call_.mask && !call_.weight) {
            total.add(static_cast<double>(end_ - begin_));
            return total;
        }
        if (call_.class_weight && begin_ != end_) check_class_weights(call_);
        each_chunk([&](std::size_t first, std::size_t rows) {
            mark_rows(call_, first, rows, weights_.data, inputs_);
            if (by == divisor::rows) total.add(marked(rows));
            weigh_rows(call_, first, rows, weights_.data, inputs_);
            if (by == divisor::weight) total.add(weights_.data, rows);
        });
        weighed_ = end_ - begin_ <= chunk_rows;
        return total;
    }

    /// Runs the kernel. The rows' values go to `out` if the job has it, and are added up otherwise.
    exact_sum run(double divide_by) {
        exact_sum total;
        const auto scale = static_cast<T>(divide_by == 0 ? 0 : call_.grad_scale / divide_by);
        each_chunk([&](std::size_t first, std::size_t rows) {
            if (!weighed_) {
                mark_rows(call_, first, rows, weights_.data, inputs_);
                weigh_rows(call_, first, rows, weights_.data, inputs_);
            }
            if (divide_by == 0) std::fill_n(weights_.data, rows, T{0});
            run_chunk(first, rows, scale);
            if (call_.out) {
                call_.out.write(first, rows, values_.data);
            } else {
                total.add(values_.data, rows);
            }
        });
        return total;
    }

private:
    template <class F>
    void each_chunk(F f) {
        for (std::size_t first = begin_; first < end_; first += chunk_rows)
            f(first, std::min(chunk_rows, end_ - first));
    }

    /// The number of ones among the marks.
    double marked(std::size_t rows) const {
        using V = row_lanes<T>;
        V ones(0);
        each_block<T>(rows, [&](std::size_t i) { ones = ones + V::load(weights_.data + i); });
        return fold_lanes(ones, std::plus<>{});
    }

    void run_chunk(std::size_t first, std::size_t rows, T scale) {
        operand inputs[Inputs], gradients[Inputs];
        for (std::size_t i = 0; i < Inputs; ++i) {
            const bound_input<T>& input = call_.inputs[i];
            if (input.numbers) input.numbers.read(first, rows, inputs_[i].data);
            const bool per_row = input.numbers || input.labels;
            if (per_row) std::fill_n(inputs_[i].data + rows, max_block_rows, T{0});
            inputs[i] =
                per_row ? operand{inputs_[i].data, 1} : input.elements.from_row(first, input.element_size);
            gradients[i] = per_row ? operand{gradients_[i].data, 1}
                                   : input.gradient.from_row(first, input.gradient_size);
        }
        const offence found = call_.kernel({rows, call_.batch.width, call_.parameters, inputs, gradients,
                                            weights_.data, scale, values_.data});
        if (found.input != none) {
            fail_probability(call_.inputs[static_cast<std::size_t>(found.input)].name, found.value,
                             call_.name_of(first + found.row));
        }
        for (std::size_t i = 0; i < Inputs; ++i) {
            if (call_.inputs[i].row_gradient)
                call_.inputs[i].row_gradient.write(first, rows, gradients_[i].data);
        }
    }

    const job<T>& call_;
    std::size_t begin_, end_;
    bool weighed_ = false;  ///< whether `count` has left the only chunk's weights in place
    row_buffer<T> weights_, values_, inputs_[Inputs], gradients_[Inputs];
};

/// The share of the rows [begin, end). `replica.sum` adds up a counted divisor.
template <std::size_t Inputs, class T, class Replica>
share share_of(const job<T>& call, divisor by, const Replica& replica, std::size_t begin, std::size_t end) {
    worker<T, Inputs> rows(call, begin, end);
    if (call.global_batch) by = divisor::one;
    const exact_sum counted = rows.count(by);
    const double divide_by = by == divisor::one ? static_cast<double>(call.global_batch.value_or(1))
                                                : replica.sum(counted).value();
    return {rows.run(divide_by), divide_by};
}

}  // namespace xloss::detail
