#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include <xloss/kernel/frame.hpp>
#include <xloss/simd/simd.hpp>

// How wide rows are cut into blocks, runs and registers.

namespace xloss::detail::XLOSS_ISA {

/// How a pass covers `length` columns, which fill a register at least: whole groups of four registers, then
/// one at a time, and then a tail that steps back to finish with the last column.
template <class T>
struct column_run {
    using part = simd::lanes<T>;

    /// `first` is the number that the first of the columns has in its row.
    XLOSS_INLINE column_run(std::size_t first, std::size_t length)
        : wide_end(length - length % (4 * part::size)),
          single_end(length - length % part::size),
          tail(length - part::size),
          has_tail(single_end != length),
          fresh(part::iota() >= count_in<part>(single_end - tail)),
          first_columns(part::iota() + count_in<part>(first)),
          tail_columns(part::iota() + count_in<part>(first + tail)) {}

    std::size_t wide_end, single_end, tail;
    bool has_tail;
    typename part::mask fresh;  ///< the lanes of the tail that no other register covers
    part first_columns, tail_columns;
};

/// The columns that are added in sequence.
template <class T>
inline constexpr std::size_t run_length = 128 * simd::lanes<T>::size;

/// Whether a row is worked in runs, which are added pairwise. The last run takes up to twice the length.
template <class T>
constexpr bool comes_in_runs(std::size_t columns) {
    return columns >= 2 * run_length<T>;
}

/// Room for a number for each element of a `row_block`.
template <class T>
struct alignas(64) block_buffer {
    static constexpr std::size_t capacity = std::max(2 * run_length<T>, 8192 / sizeof(T));

    T data[capacity + 256 / sizeof(T)];  // the excess keeps two buffers out of the same cache sets
};

/// What goes through a stage's passes together: consecutive rows, or one run of a long row.
template <class Frame, class T = typename Frame::real>
struct row_block {
    std::size_t rows;
    std::size_t first_column, columns;
    std::size_t plane;  ///< the width, in whole registers

    /// By place: the kept values that outlive their stage, and the others, whose rows lie a `plane` apart.
    std::array<operand, Frame::cross_stage> cross_stage;
    block_buffer<T>* in_stage;
};

}  // namespace xloss::detail::XLOSS_ISA
