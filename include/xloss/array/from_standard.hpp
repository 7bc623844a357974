#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <span>
#include <type_traits>
#include <utility>

#include <xloss/array/layout.hpp>
#include <xloss/array/source.hpp>
#include <xloss/array/view.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// The standard's SequenceContainer. It is built from its elements alone, so it has no shape but its length.
template <class A>
concept sequence_container = requires(A& a, const typename A::value_type* element) {
    A(element, element);
    a.insert(a.begin(), *element);
};

/// The other ranges that are known to have one axis.
template <class A>
inline constexpr bool has_one_axis = requires(A& a) {
    { a.subspan(0) } -> std::same_as<A>;
}
|| requires { A::static_size; };
template <class T, std::size_t N>
inline constexpr bool has_one_axis<std::span<T, N>> = true;
template <class T, std::size_t N>
inline constexpr bool has_one_axis<std::array<T, N>> = true;
template <class T>
inline constexpr bool has_one_axis<std::initializer_list<T>> = true;

/// A matrix may derive from a vector, and inherit all that makes that one a sequence.
template <class A>
concept tells_a_shape = requires(A& a) {
    a.shape();
}
|| requires(A& a) { a.rows(); }
|| requires(A& a) { a.extent(0); };

/// A range with one axis, other than a string. Iterators alone do not show that: many matrices have them, and
/// run through the elements in an order of their own.
template <class A>
concept flat_sequence = requires(A& a) {
    typename A::value_type;
    a.size();
    a.end() - a.begin();
    requires sequence_container<std::remove_const_t<A>> || has_one_axis<std::remove_const_t<A>>;
    requires !requires { typename A::traits_type; }
    &&!tells_a_shape<A>;
};

template <class A>
concept contiguous_sequence =
    flat_sequence<A> && std::contiguous_iterator<decltype(std::declval<A&>().begin())>;

template <contiguous_sequence A>
struct source<A> {
    using element = std::remove_reference_t<decltype(*std::declval<A&>().begin())>;
    static constexpr bool borrowed = std::ranges::enable_borrowed_range<std::remove_const_t<A>>;

    static element* origin(A& a) { return std::to_address(a.begin()); }
    XLOSS_PER_ISA static layout layout_of(A& a) { return {{a.size()}, {1}}; }
};

/// `std::vector<bool>` and `std::deque`.
template <flat_sequence A>
struct source<A> {
    using element = const typename A::value_type;
    static constexpr bool borrowed = false;

    static shape shape_of(A& a) { return {a.size()}; }

    static void for_each(A& a, auto visit) {
        for (const auto value : a) visit(value);
    }
};

template <class A>
requires std::is_bounded_array_v<A>
struct source<A> {
    using element = std::remove_all_extents_t<A>;
    static constexpr bool borrowed = false;

    static element* origin(A& a) { return reinterpret_cast<element*>(&a); }

    static layout layout_of(A&) {
        return []<std::size_t... Axis>(std::index_sequence<Axis...>) {
            return row_major({std::extent_v<A, Axis>...});
        }
        (std::make_index_sequence<std::rank_v<A>>{});
    }
};

template <class T>
struct source<view<T>> {
    using element = T;
    static constexpr bool borrowed = true;

    static T* origin(const view<T>& a) { return a.data(); }
    static layout layout_of(const view<T>& a) { return a.layout(); }
};

template <class T>
struct source<const view<T>> : source<view<T>> {};

}  // namespace xloss::detail
