#pragma once

#include <cstddef>

namespace xloss::detail {

/// Contiguous rows that start `stride` elements apart. The stride may be negative, or 0 for a repeated row.
template <class T>
struct matrix {
    T* data;
    std::ptrdiff_t stride;

    T* row(std::size_t index) const { return data + static_cast<std::ptrdiff_t>(index) * stride; }
};

}  // namespace xloss::detail
