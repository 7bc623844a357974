#pragma once

#include <cstddef>
#include <cstdint>

#include <xloss/call/checked_call.hpp>
#include <xloss/cuda/device/strided.hpp>

// From a call's arrays, and from buffers, to what a kernel reads. The host reads none of their elements.

namespace xloss::detail::gpu {

/// Whether three strides describe an array: between its columns, its rows, and the runs of those.
inline bool has_three_strides(const strided_rows& rows) {
    return rows.columns.is_even() &&
           (rows.is_even() || rows.where->merge(rows.outer, 0, rows.order).is_even());
}

/// An array of a checked call, or none. Errors name it as the formula's `input`.
inline strided strided_of(const array_argument* a, std::size_t input = 0) {
    if (a == nullptr) return {};
    const strided_rows& rows = a->rows;
    return {.data = rows.data,
            .stride = rows.stride,
            .between_runs = rows.is_even() ? 0 : rows.where->merge(rows.outer, 0, rows.order).stride,
            .between_columns = rows.columns.stride,
            .repeat = static_cast<unsigned>(a->repeat),
            .run = rows.is_even() ? 0 : static_cast<unsigned>(rows.run),
            .format = a->type,
            .adds = a->is == role::add_grad,
            .input = static_cast<std::uint8_t>(input)};
}

/// A row-major buffer that holds the rows from `first` on.
inline strided rows_from(std::size_t first, const void* buffer, std::size_t width, dtype type = dtype::f32) {
    // Row 0 may lie outside the buffer, so this is no arithmetic on pointers.
    const std::uintptr_t origin = reinterpret_cast<std::uintptr_t>(buffer) - first * width * size_of(type);
    return {.data = reinterpret_cast<void*>(origin),
            .stride = static_cast<std::ptrdiff_t>(width),
            .format = type};
}

}  // namespace xloss::detail::gpu
