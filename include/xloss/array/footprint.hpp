#pragma once

#include <cstddef>

#include <xloss/array/layout.hpp>

namespace xloss::detail {

/// The memory that an argument's elements occupy. Empty and lazy arrays occupy none, and have no origin.
struct footprint {
    detail::layout layout;
    const void* origin = nullptr;
    std::ptrdiff_t element_size = 0;

    constexpr bool empty() const { return origin == nullptr; }
};

}  // namespace xloss::detail
