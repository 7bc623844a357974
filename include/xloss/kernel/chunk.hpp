#pragma once

#include <cstddef>
#include <cstdint>

#include <xloss/program/graph.hpp>
#include <xloss/support/isa.hpp>

// What a kernel is called with. None of it depends on the formula, so the code that feeds kernels is
// compiled once.

namespace xloss::detail {

/// The most rows in one call of a kernel.
inline constexpr std::size_t chunk_rows = 1024;

/// The most rows in one vector. A kernel reads and writes a `row_buffer` up to this far past a chunk's end.
inline constexpr std::size_t max_block_rows = 64;

/// One number for each row of a chunk.
template <class T>
struct alignas(64) row_buffer {
    T data[chunk_rows + max_block_rows];
};

/// A call takes at most 64 KiB of stack. These are the bytes that its parts may keep there; what is larger
/// goes to a `simd::scratch`.
namespace stack_bytes {

constexpr std::size_t row_buffers = 3 * sizeof(row_buffer<float>);
#if defined(__OPTIMIZE__)
#if defined(__AVX512F__)  // the loops' own buffers and spills are twice as large
constexpr std::size_t blocks_and_spills = 16 << 10;
#else
constexpr std::size_t blocks_and_spills = 24 << 10;
#endif
constexpr std::size_t registers = SIZE_MAX;  // only those that spill take any
#else
constexpr std::size_t blocks_and_spills = 8 << 10;
constexpr std::size_t registers = 2 << 10;
#endif

}  // namespace stack_bytes

/// Rows that lie `stride` elements apart. One of the two strides is 1. The kernel knows the element type.
struct operand {
    void* data;
    std::ptrdiff_t stride;
    std::ptrdiff_t column_stride;

    // It has no initialisers, so that a table of them costs nothing until it is filled.
    operand() = default;
    XLOSS_PER_ISA operand(void* first, std::ptrdiff_t between_rows, std::ptrdiff_t between_columns = 1)
        : data(first), stride(between_rows), column_stride(between_columns) {}

    bool is_columnar() const { return column_stride != 1; }

    operand from_row(std::size_t row, std::size_t element_size) const {
        return {static_cast<std::byte*>(data) + static_cast<std::ptrdiff_t>(row * element_size) * stride,
                stride, column_stride};
    }
};

/// Consecutive rows of a batch, computed in `T`. Whatever has one number a row is a `row_buffer<T>`.
template <class T>
struct chunk {
    std::size_t rows;
    std::size_t width;
    const double* parameters;
    const operand* inputs;        ///< by input
    const operand* gradients;     ///< by input
    const T* weights;             ///< 0 for a row that does not count
    bool unweighted;              ///< whether every weight is 1
    T scale;                      ///< multiplies the gradients
    T* values;                    ///< receives each row's weighted loss
    std::size_t batch_bytes = 0;  ///< of the whole batch's arrays, if they all lie in place
    bool columnar = false;        ///< whether some operand has a `column_stride` other than 1

    /// Whether the batch is too large for the 32 MiB of last-level cache that a group of cores shares. A
    /// system reports only the cache of the whole processor.
    bool is_past_cache() const { return batch_bytes > std::size_t{20} << 20U; }
};

/// An element outside [0, 1].
struct bad_element {
    int input;
    std::size_t row;
    double value;

    // NOLINTNEXTLINE(google-explicit-constructor): it is written as an aggregate would be
    XLOSS_PER_ISA bad_element(int of_input = none, std::size_t in_row = 0, double found = 0)
        : input(of_input), row(in_row), value(found) {}
};

template <class T>
using kernel_function = bad_element (*)(const chunk<T>&);

}  // namespace xloss::detail
