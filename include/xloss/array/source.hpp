#pragma once

#include <type_traits>

#include <xloss/array/element.hpp>

namespace xloss {
namespace detail {

/// Describes one family of arrays; `A` may be const but is no reference. A specialisation has
///   `element`              the element type, const if it cannot be written through an `A&`;
///   `borrowed`             whether the elements outlive the `A`;
/// and, if the elements lie in memory at constant strides,
///   `origin(a)`            the address of the first element of an array that has one;
///   `layout_of(a)`         the shape and strides;
/// or otherwise
///   `shape_of(a)`          the shape;
///   `for_each(a, visit)`   which visits the values in row-major order.
template <class A>
struct source {};

template <class A>
using source_of = source<std::remove_reference_t<A>>;

/// Whether `T` is a view of a GPU's memory, or an argument that belongs to a call on a GPU. Such a view is no
/// `array`, so nothing on the host can read through it.
template <class T>
inline constexpr bool on_device = false;

template <class T>
concept device_view = on_device<T>;

}  // namespace detail

/// Anything that a loss reads as an array. `A` may be const or a reference.
template <class A>
concept array = detail::array_element<typename detail::source_of<A>::element>;

namespace detail {

/// The type as which an array's elements are read, without const.
template <array A>
using element_t = canonical_t<typename source_of<A>::element>;

/// An array whose elements can be reached in place.
template <class A>
concept strided_array = array<A> && requires(A& a) {
    source_of<A>::origin(a);
};

/// Whether the elements outlive the argument, for `A` as a forwarding reference deduces it.
template <class A>
concept outlives_call = std::is_lvalue_reference_v<A> || source_of<A>::borrowed;

/// An array that can take a result, for `A` as a forwarding reference deduces it.
template <class A>
concept writable =
    strided_array<const std::remove_reference_t<A>> && !std::is_const_v<typename source_of<A>::element> &&
    outlives_call<A>;

template <array A>
auto shape_of(const A& a) {
    if constexpr (strided_array<const A>) {
        return source<const A>::layout_of(a).shape;
    } else {
        return source<const A>::shape_of(a);
    }
}

}  // namespace detail
}  // namespace xloss
