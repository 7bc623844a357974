#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <xloss/array/source.hpp>
#include <xloss/array/view.hpp>

namespace xloss {

template <>
struct element_traits<__half> {
    using type = float16;
};

template <>
struct element_traits<__nv_bfloat16> {
    using type = bfloat16;
};

namespace cuda {

/// An array in a GPU's memory. It owns nothing, and `view<const T>` is read-only.
template <class T>
class view {
public:
    /// A row-major array with no gaps.
    view(T* data, const xloss::shape& lengths) : addresses_(data, lengths) {}

    /// Rows along the last axis that start `row_stride` elements apart. With one axis, each element is a row.
    view(T* data, const xloss::shape& lengths, std::ptrdiff_t row_stride)
        : addresses_(data, lengths, std::span(padded(lengths, row_stride).data(), lengths.rank())) {}

    /// Declares that the elements of `addresses` lie in a GPU's memory.
    explicit view(const xloss::view<T>& addresses) : addresses_(addresses) {}

    template <std::same_as<std::remove_const_t<T>> Mutable>
    view(const view<Mutable>& other) : addresses_(other.addresses()) {}

    T* data() const { return addresses_.data(); }
    const xloss::shape& shape() const { return addresses_.shape(); }
    std::size_t shape(std::size_t axis) const { return addresses_.shape(axis); }

    /// Where the elements lie. The host cannot read them.
    const xloss::view<T>& addresses() const { return addresses_; }

private:
    static detail::layout::stride_list padded(xloss::shape lengths, std::ptrdiff_t row_stride) {
        if (lengths.rank() <= 1) return {row_stride};
        lengths[lengths.rank() - 1] = 1;
        auto strides = detail::row_major(lengths).strides;
        for (std::size_t axis = 0; axis + 1 < lengths.rank(); ++axis) strides[axis] *= row_stride;
        return strides;
    }

    xloss::view<T> addresses_;
};

}  // namespace cuda

namespace detail {

template <class T>
inline constexpr bool on_device<cuda::view<T>> = true;

}  // namespace detail
}  // namespace xloss
