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
constexpr std::size_t blocks_and_spills = 28 << 10;
constexpr std::size_t registers = SIZE_MAX;  // only those that spill take any
#else
constexpr std::size_t blocks_and_spills = 8 << 10;
constexpr std::size_t registers = 2 << 10;
#endif

}  // namespace stack_bytes

/// Rows that lie `stride` elements apart. The kernel knows their element type.
struct operand {
    void* data;
    std::ptrdiff_t stride;

    operand from_row(std::size_t row, std::size_t element_size) const {
        return {static_cast<std::byte*>(data) + static_cast<std::ptrdiff_t>(row * element_size) * stride,
                stride};
    }
};

/// Consecutive rows of a batch, computed in `T`. Whatever has one number a row is a `row_buffer<T>`.
template <class T>
struct chunk {
    std::size_t rows;
    std::size_t width;
    const double* parameters;
    const operand* inputs;     ///< by input
    const operand* gradients;  ///< by input
    const T* weights;          ///< 0 for a row that does not count
    bool unweighted;           ///< whether every weight is 1
    T scale;                   ///< multiplies the gradients
    T* values;                 ///< receives each row's weighted loss
    bool past_cache = false;   ///< whether the batch is too large for its gradients to stay in a cache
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
