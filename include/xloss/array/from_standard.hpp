#pragma once

#include <concepts>
#include <cstddef>
#include <iterator>
#include <span>
#include <type_traits>
#include <utility>

#include <xloss/array/layout.hpp>
#include <xloss/array/source.hpp>
#include <xloss/array/view.hpp>

namespace xloss::detail {

/// A standard container or span. Arrays of other libraries iterate too, but know more than one length.
template <class A>
concept flat_sequence = std::is_class_v<A> && requires(A& a) {
    typename A::value_type;
    a.size();
    a.end() - a.begin();
} && !requires(A & a) {
    a.shape();
}
&&!requires(A & a) { a.rows(); }
&&!requires(A & a) { a.extent(0); }
&&!requires { typename A::traits_type; };

template <class A>
concept contiguous_sequence =
    flat_sequence<A> && std::contiguous_iterator<decltype(std::declval<A&>().begin())>;

template <contiguous_sequence A>
struct source<A> {
    using element = std::remove_reference_t<decltype(*std::declval<A&>().begin())>;
    static constexpr bool borrowed = std::ranges::enable_borrowed_range<std::remove_const_t<A>>;

    static element* origin(A& a) { return std::to_address(a.begin()); }
    static layout layout_of(A& a) { return {{a.size()}, {1}}; }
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
