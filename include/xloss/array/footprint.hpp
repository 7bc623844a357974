#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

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
    void place(const void* first) {
        std::ptrdiff_t count = 1;
        std::size_t last = layout.shape.rank();
        for (; last != 0 && layout.strides[last - 1] == count; --last) count *= layout.extent(last - 1);
        if (last == 0) return place(first, 0, count - 1, true);

        std::ptrdiff_t below = 0, above = 0;
        bool gapless = true;
        for (std::size_t axis = layout.shape.rank(); axis-- > 0;) {
            const std::ptrdiff_t reach = (layout.extent(axis) - 1) * layout.strides[axis];
            gapless &= layout.extent(axis) == 1 || layout.strides[axis] == above + 1;
            below += reach < 0 ? reach : 0;
            above += reach < 0 ? 0 : reach;
        }
        place(first, below, above, gapless);
    }

    void place(const void* first, std::ptrdiff_t below, std::ptrdiff_t above, bool gapless) {
        origin = first;
        low = reinterpret_cast<std::intptr_t>(first) + below * element_size;
        high = reinterpret_cast<std::intptr_t>(first) + (above + 1) * element_size;
        dense = gapless;
    }
};

/// Calls `f(size)` with an element's size as a constant, so that `memcpy` of one is a single move.
XLOSS_PER_ISA void with_constant_size(std::ptrdiff_t size, auto f) {
    switch (size) {
        case 1: return f(std::integral_constant<std::ptrdiff_t, 1>{});
        case 2: return f(std::integral_constant<std::ptrdiff_t, 2>{});
        case 4: return f(std::integral_constant<std::ptrdiff_t, 4>{});
        case 8: return f(std::integral_constant<std::ptrdiff_t, 8>{});
        default: return f(size);
    }
}

}  // namespace xloss::detail
