#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <type_traits>

#include <xloss/array/layout.hpp>
#include <xloss/array/shape.hpp>
#include <xloss/support/fail.hpp>

namespace xloss {
namespace detail {

/// A stride, from any integer type, so that `{row_stride, 1}` may mix types without narrowing errors.
struct any_stride {
    constexpr any_stride(std::integral auto n) : value(static_cast<std::ptrdiff_t>(n)) {}

    std::ptrdiff_t value;
};

}  // namespace detail

/// A pointer with a shape, and optionally strides counted in elements: `view{p, {rows, width}}` is
/// row-major and `view{p, {rows, width}, {pitch, 1}}` has padded rows. It owns nothing, and as with
/// `std::span` it is `view<const T>`, not `const view<T>`, that is read-only.
template <class T>
class view {
public:
    using element_type = T;
    using value_type = std::remove_cv_t<T>;

    constexpr view(T* data, const xloss::shape& lengths) : data_(data), layout_(detail::row_major(lengths)) {
        if (lengths.count() != 0 && data == nullptr)
            detail::fail("a view of shape ", lengths, " has no data");
    }

    template <class Strides = std::initializer_list<detail::any_stride>>
    constexpr view(T* data, const xloss::shape& lengths, const Strides& strides) : view(data, lengths) {
        if (std::size(strides) != lengths.rank()) {
            detail::fail("a view of shape ", lengths, " needs ", lengths.rank(), " strides, but has ",
                         std::size(strides));
        }
        std::size_t axis = 0;
        for (const detail::any_stride step : strides) layout_.strides[axis++] = step.value;
    }

    template <std::same_as<value_type> Mutable>
    constexpr view(const view<Mutable>& other) : data_(other.data()), layout_(other.layout()) {}

    /// The address of the element whose indices are all 0.
    constexpr T* data() const { return data_; }
    constexpr const xloss::shape& shape() const { return layout_.shape; }
    constexpr std::size_t shape(std::size_t axis) const { return layout_.shape[axis]; }
    constexpr std::ptrdiff_t stride(std::size_t axis) const { return layout_.strides[axis]; }
    constexpr const detail::layout& layout() const { return layout_; }

    /// The element with one index an axis. Unchecked.
    constexpr T& operator()(std::integral auto... index) const {
        std::ptrdiff_t offset = 0;
        [[maybe_unused]] std::size_t axis = 0;
        ((offset += static_cast<std::ptrdiff_t>(index) * stride(axis++)), ...);
        return data_[offset];
    }

private:
    T* data_;
    detail::layout layout_;
};

}  // namespace xloss
