#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <xloss/kernel/chunk.hpp>
#include <xloss/loss/column.hpp>
#include <xloss/loss/faults.hpp>
#include <xloss/loss/geometry.hpp>

namespace xloss::detail {

/// One input of a formula and its gradient. Either `elements` is set, or `labels`, or `numbers`.
template <class T>
struct bound_input {
    const char* name = nullptr;
    operand elements;
    operand gradient;
    std::size_t element_size = 0;
    std::size_t gradient_size = 0;
    label_reader<T> labels;
    column_reader<T> numbers;
    column_writer<T> row_gradient;
};

/// A call with every type erased but `T`, in which it is computed. Its shapes have been checked. Replicas
/// may work on different rows of one job at once.
template <class T>
struct job {
    const geometry& batch;
    std::span<const bound_input<T>> inputs;
    const double* parameters;
    kernel_function<T> kernel;

    column_reader<T> weight{};
    column_reader<T> mask{};
    column_reader<T> class_weight{};
    column_writer<T> out{};
    std::optional<std::int64_t> global_batch{};
    double grad_scale = 1;
    std::optional<std::size_t> replica{};  ///< if the arrays are one replica's shard

    row_name name_of(std::size_t row) const { return {batch.leading, row, replica}; }
};

}  // namespace xloss::detail
