#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <cstring>

#include <xloss/array/footprint.hpp>
#include <xloss/array/layout.hpp>
#include <xloss/support/inline.hpp>

namespace xloss::detail {

/// Contiguous rows that start `stride` elements apart. The stride may be negative, or 0 for a repeated row.
template <class T>
struct matrix {
    T* data;
    std::ptrdiff_t stride;

    T* row(std::size_t index) const { return data + static_cast<std::ptrdiff_t>(index) * stride; }
};

/// Any strided array as rows, where it lies. Some of its axes number the columns, and the others the rows. So
/// it has three strides: between the rows of a run, between runs, and between columns.
struct strided_rows : merged_axes {
    void* data = nullptr;
    std::ptrdiff_t element_size = 0;
    const layout* where = nullptr;
    merged_axes columns{};
    std::size_t width = 1;

    void* row(std::size_t index) const {
        return static_cast<std::byte*>(data) + where->offset_of(*this, index) * element_size;
    }

    bool has_contiguous_rows() const { return columns.is_even() && columns.stride == 1; }

    /// Whether each column of a run is contiguous, as in a column-major or a channels-first array.
    bool is_columnar() const { return stride == 1 && columns.is_even() && columns.stride != 1; }

    bool is_matrix() const { return is_even() && has_contiguous_rows(); }

    /// Copies rows to consecutive places.
    void pack(std::size_t first, std::size_t count, void* to) const { copy(first, count, to, false); }

    /// The inverse.
    void unpack(std::size_t first, std::size_t count, const void* from) const {
        copy(first, count, const_cast<void*>(from), true);
    }

private:
    /// Rows go in strips, whose cache lines last until a copy by columns has used them up.
    static constexpr std::size_t strip = 32;

    XLOSS_PER_ISA [[gnu::noinline]] void copy(std::size_t first, std::size_t count, void* packed,
                                              bool back) const {
        layout::cursor next(*where, *this, first);
        for (std::size_t done = 0; done < count; done += strip) {
            const std::size_t height = std::min(strip, count - done);
            std::byte* starts[strip];
            for (std::size_t r = 0; r < height; ++r)
                starts[r] = static_cast<std::byte*>(data) + next() * element_size;
            with_constant_size(element_size, [&](auto size) {
                std::byte* const dense =
                    static_cast<std::byte*>(packed) + done * width * static_cast<std::size_t>(size);
                back ? copy_strip<true>(starts, height, dense, size)
                     : copy_strip<false>(starts, height, dense, size);
            });
        }
    }

    template <bool Back>
    XLOSS_INLINE void copy_strip(std::byte* const* starts, std::size_t height, std::byte* dense,
                                 auto size) const {
        const auto bytes = static_cast<std::size_t>(size);
        const auto move = [](std::byte* spread, std::byte* packed, std::size_t count) XLOSS_INLINE_LAMBDA {
            std::memcpy(Back ? spread : packed, Back ? packed : spread, count);
        };
        const std::size_t pitch = width * bytes, length = columns.in_run(0, width);
        const std::ptrdiff_t step = columns.stride * size;
        const bool by_column = length < 8 || (height >= 4 && std::abs(stride) < std::abs(columns.stride));
        for (std::size_t column = 0; column < width; column += length, dense += length * bytes) {
            const std::ptrdiff_t offset = where->offset_of(columns, column) * size;
            for (std::size_t c = 0; by_column && c < length; ++c) {
                const std::ptrdiff_t within = offset + static_cast<std::ptrdiff_t>(c) * step;
                XLOSS_UNROLL_4
                for (std::size_t r = 0; r < height; ++r)
                    move(starts[r] + within, dense + r * pitch + c * bytes, bytes);
            }
            for (std::size_t r = 0; !by_column && r < height; ++r) {
                std::byte *const spread = starts[r] + offset, *const row = dense + r * pitch;
                if (step == size) {
                    move(spread, row, length * bytes);
                    continue;
                }
                XLOSS_UNROLL_4
                for (std::size_t c = 0; c < length; ++c)
                    move(spread + static_cast<std::ptrdiff_t>(c) * step, row + c * bytes, bytes);
            }
        }
    }
};

}  // namespace xloss::detail
