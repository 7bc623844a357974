#pragma once

#include <cstddef>
#include <cstdint>

#include <xloss/array/layout.hpp>

namespace xloss::detail {

/// The memory that an argument's elements occupy. Empty and lazy arrays occupy none, and have no origin.
struct footprint {
    detail::layout layout;
    const void* origin = nullptr;
    std::ptrdiff_t element_size = 0;
    std::intptr_t low = 0, high = 0;  ///< Every byte lies in [low, high).
    bool dense = false;               ///< Row-major with no gaps, which settles most questions at once.

    bool empty() const { return origin == nullptr; }

    /// Puts the first element of a layout that has one at `first`.
    void place(const void* first, std::ptrdiff_t size) {
        std::ptrdiff_t below = 0, above = 0;
        bool gapless = true;
        for (std::size_t axis = layout.shape.rank(); axis-- > 0;) {
            const std::ptrdiff_t reach = (layout.extent(axis) - 1) * layout.strides[axis];
            gapless &= layout.extent(axis) == 1 || layout.strides[axis] == above + 1;
            below += reach < 0 ? reach : 0;
            above += reach < 0 ? 0 : reach;
        }
        origin = first;
        element_size = size;
        low = reinterpret_cast<std::intptr_t>(first) + below * size;
        high = reinterpret_cast<std::intptr_t>(first) + (above + 1) * size;
        dense = gapless;
    }
};

}  // namespace xloss::detail
