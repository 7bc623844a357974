#pragma once

#include <cstddef>
#include <vector>

#include <xloss/array/staged.hpp>

#include "catch.hpp"

namespace array_tests {

/// Calls `visit` on each element that a kernel would reach through `as_matrix(row_axes)`, in order.
template <class T>
void walk(xloss::detail::staged<T>& staged, std::size_t row_axes, auto visit) {
    const auto [data, stride] = staged.as_matrix(row_axes);
    const std::size_t count = staged.shape().count();
    if (count == 0) return;
    const std::size_t width = count / staged.shape().first(staged.shape().rank() - row_axes).count();
    for (std::size_t i = 0; i < count; ++i)
        visit((data + static_cast<std::ptrdiff_t>(i / width) * stride)[i % width]);
}

using values = std::vector<double>;

template <class T>
values read(xloss::detail::staged<T> staged, std::size_t row_axes) {
    values seen;
    walk(staged, row_axes, [&](T value) { seen.push_back(static_cast<double>(value)); });
    return seen;
}

/// Checks that `a` has this shape and these values, however its axes are divided into rows.
void check_reads(const xloss::array auto& a, const xloss::shape& shape, const values& expected) {
    REQUIRE(xloss::detail::stage_input(a).shape() == shape);
    for (std::size_t row_axes = 0; row_axes <= shape.rank(); ++row_axes) {
        REQUIRE(read(xloss::detail::stage_input(a), row_axes) == expected);
    }
}

/// Whether rows of `row_axes` axes are read from `first` itself.
bool in_place(const xloss::array auto& a, const void* first, std::size_t row_axes = 1) {
    return xloss::detail::stage_input(a).as_matrix(row_axes).data == first;
}

}  // namespace array_tests
