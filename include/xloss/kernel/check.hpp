#pragma once

#include <bit>
#include <cstddef>
#include <cstring>

#include <xloss/kernel/pass.hpp>

// The check that probabilities lie in [0, 1]. It reads a block just before the passes do, and before they
// may overwrite it. All formulas share one copy of its loops.

namespace xloss::detail::XLOSS_ISA {

/// The first element outside [0, 1] in the rows that count. `found` gives the numbers of the input and of
/// the first row.
template <class T, class S>
[[gnu::noinline]] bad_element find_bad_element(bad_element found, const S* first, std::ptrdiff_t stride,
                                               std::size_t rows, std::size_t width, const T* weights) {
    const bool gapless = stride == static_cast<std::ptrdiff_t>(width);
    const auto all_in_range = [](const S* elements, std::size_t count) {
        return count >= simd::lanes<T>::size && simd::all_between_0_and(T{1}, elements, count);
    };
    if (gapless && all_in_range(first, rows * width)) return {};
    for (std::size_t row = 0, end = 1; row < rows; row = end++) {
        if (weights[row] == 0) continue;
        while (gapless && end < rows && weights[end] != 0) ++end;
        const S* const elements = first + static_cast<std::ptrdiff_t>(row) * stride;
        const std::size_t count = (end - row) * width;
        if (all_in_range(elements, count)) continue;
        for (std::size_t i = 0; i < count; ++i) {
            S stored;
            std::memcpy(static_cast<void*>(&stored), elements + i, sizeof stored);
            if (const auto x = static_cast<T>(stored); x < 0 || x > 1)
                return {found.input, found.row + row + i / width, x};
        }
    }
    return {};
}

/// Checks the inputs in a set, which have one number a row.
template <class T>
bad_element check_row_inputs(const chunk<T>& rows, input_set inputs) {
    bad_element found;
    for (; inputs != 0 && found.input == none; inputs &= inputs - 1) {
        const int input = std::countr_zero(inputs);
        found = find_bad_element({input}, static_cast<const T*>(rows.inputs[input].data), 1, rows.rows, 1,
                                 rows.weights);
    }
    return found;
}

}  // namespace xloss::detail::XLOSS_ISA
