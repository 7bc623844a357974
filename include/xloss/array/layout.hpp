#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>

#include <xloss/array/shape.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// Where an array's elements lie relative to its first. Strides count elements and have any sign; that of
/// an axis of length 1 means nothing.
struct layout {
    using stride_list = std::array<std::ptrdiff_t, xloss::shape::max_rank>;

    // Were this constexpr, gcc would clear the whole with `rep stos`, which costs as much as all of staging.
    XLOSS_PER_ISA layout() : strides{} {}
    XLOSS_PER_ISA constexpr layout(const xloss::shape& lengths, const stride_list& steps = {})
        : shape(lengths), strides(steps) {}

    xloss::shape shape;
    stride_list strides;

    constexpr void push_back(length n, std::ptrdiff_t stride) {
        shape.push_back(n);
        strides[shape.rank() - 1] = stride;
    }

    constexpr std::ptrdiff_t extent(std::size_t axis) const {
        return static_cast<std::ptrdiff_t>(shape[axis]);
    }

    /// The stride of the axes [first, last) taken as one, if they have one; `lone` if they hold one entry.
    constexpr std::optional<std::ptrdiff_t> merged_stride(std::size_t first, std::size_t last,
                                                          std::ptrdiff_t lone) const {
        std::ptrdiff_t stride = lone;
        std::ptrdiff_t entries = 1;
        for (std::size_t axis = last; axis-- > first;) {
            if (shape[axis] == 1) continue;
            if (entries == 1) stride = strides[axis];
            if (strides[axis] != stride * entries) return std::nullopt;
            entries *= extent(axis);
        }
        return stride;
    }

    /// The same elements, without the axes of length 1.
    layout squeezed() const {
        layout result;
        for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
            if (shape[axis] != 1) result.push_back(shape[axis], strides[axis]);
        }
        return result;
    }

    /// Calls `visit(offset, stride, count)` for each run of elements along the last axis, in row-major order.
    template <class Visit>
    XLOSS_PER_ISA void for_each_run(Visit visit) const {
        const std::size_t rank = shape.rank();
        const std::ptrdiff_t n = rank == 0 ? 1 : extent(rank - 1), stride = rank == 0 ? 0 : strides[rank - 1];
        stride_list position{};
        std::ptrdiff_t offset = 0;
        for (std::size_t left = shape.count(); left != 0; left -= static_cast<std::size_t>(n)) {
            visit(offset, stride, n);
            for (std::size_t axis = std::max<std::size_t>(rank, 1) - 1; axis-- > 0;) {
                offset += strides[axis];
                if (++position[axis] < extent(axis)) break;
                offset -= position[axis] * strides[axis];
                position[axis] = 0;
            }
        }
    }
};

XLOSS_PER_ISA constexpr layout row_major(const shape& lengths) {
    layout dense{lengths};
    std::size_t stride = 1;
    for (std::size_t axis = lengths.rank(); axis-- > 0;) {
        dense.strides[axis] = static_cast<std::ptrdiff_t>(stride);
        stride *= lengths[axis];
    }
    return dense;
}

/// Whether elements that do not repeat fill the memory from the origin on, in any order of the axes.
inline bool is_dense(const layout& a) {
    std::ptrdiff_t last = 0;
    for (std::size_t axis = 0; axis < a.shape.rank(); ++axis) {
        if (a.strides[axis] < 0) return false;
        last += (a.extent(axis) - 1) * a.strides[axis];
    }
    return static_cast<std::size_t>(last) + 1 == a.shape.count();
}

}  // namespace xloss::detail
