#pragma once

#include <algorithm>
#include <climits>
#include <concepts>
#include <cstddef>
#include <optional>

// The matrices that a head hands to a matrix library, and what it asks of that library.

namespace xloss::detail {

/// A row-major or a column-major matrix, perhaps with gaps. Its lengths and strides fit BLAS's `int`.
template <class T>
struct blas_matrix {
    T* data = nullptr;
    std::size_t rows = 0, columns = 0;
    std::size_t pitch = 1;  ///< BLAS's leading dimension
    bool is_row_major = true;

    static blas_matrix dense(T* first, std::size_t height, std::size_t width) {
        return {first, height, width, std::max<std::size_t>(width, 1)};
    }

    /// The matrix with these strides, if a library can read it where it lies.
    static std::optional<blas_matrix> at(T* first, std::size_t height, std::size_t width,
                                         std::ptrdiff_t between_rows, std::ptrdiff_t between_columns) {
        const auto spans = [](std::ptrdiff_t stride, std::size_t length) {
            return stride > 0 && stride <= INT_MAX && static_cast<std::size_t>(stride) >= length;
        };
        if ((between_columns == 1 || width == 1) && spans(between_rows, width))
            return blas_matrix{first, height, width, static_cast<std::size_t>(between_rows)};
        if (between_rows == 1 && spans(between_columns, height))
            return blas_matrix{first, height, width, static_cast<std::size_t>(between_columns), false};
        return std::nullopt;
    }

    blas_matrix transposed() const { return {data, columns, rows, pitch, !is_row_major}; }

    blas_matrix some_rows(std::size_t first, std::size_t count) const {
        return {data + first * (is_row_major ? pitch : 1), count, columns, pitch, is_row_major};
    }
    blas_matrix some_columns(std::size_t first, std::size_t count) const {
        return transposed().some_rows(first, count).transposed();
    }
};

/// `multiply(a, b, c, adds)` sets c to ab, or adds that to it. While a `one_thread` lives, the products of
/// the thread that made it start no other.
template <class Library>
concept matrix_library = std::default_initializable<typename Library::one_thread> &&
    requires(const blas_matrix<float>& m) {
    Library::multiply(m, m, m, true);
};

}  // namespace xloss::detail
