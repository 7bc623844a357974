#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <type_traits>
#include <utility>

#include <xloss/array/layout.hpp>
#include <xloss/array/source.hpp>
#include <xloss/array/xtensor.hpp>
#include <xloss/support/inline.hpp>

namespace xloss::detail {

template <class A>
concept xtensor_expression = std::is_class_v<A> && requires(A& a) {
    a.shape();
} && xt::is_xexpression<A>::value;

/// Whether what an expression holds as `Closure` lives elsewhere.
template <class Closure>
inline constexpr bool held_elsewhere =
    std::is_lvalue_reference_v<Closure> || std::ranges::enable_borrowed_range<std::remove_cvref_t<Closure>>;

template <class Pointer, class Ownership, class Allocator>
inline constexpr bool held_elsewhere<xt::xbuffer_adaptor<Pointer, Ownership, Allocator>> =
    !std::same_as<Ownership, xt::acquire_ownership>;

template <class Iterator, class ConstIterator>
inline constexpr bool held_elsewhere<xt::xiterator_adaptor<Iterator, ConstIterator>> = true;

template <class A>
inline constexpr bool adapts_memory = false;

template <class Closure, xt::layout_type L, class Shape, class Tag>
inline constexpr bool adapts_memory<xt::xarray_adaptor<Closure, L, Shape, Tag>> = held_elsewhere<Closure>;

template <class Closure, std::size_t N, xt::layout_type L, class Tag>
inline constexpr bool adapts_memory<xt::xtensor_adaptor<Closure, N, L, Tag>> = held_elsewhere<Closure>;

template <class Closure, std::size_t N, xt::layout_type L, class Tag>
inline constexpr bool adapts_memory<xt::xtensor_view<Closure, N, L, Tag>> = held_elsewhere<Closure>;

template <class Closure, class Shape, xt::layout_type L, bool Sharable, class Tag>
inline constexpr bool adapts_memory<xt::xfixed_adaptor<Closure, Shape, L, Sharable, Tag>> =
    held_elsewhere<Closure>;

// Many expressions have data() and strides() that describe something other than their elements: functor and
// masked views, views of those, a flattened view. So memory is trusted only for containers and for the views
// listed here, and everything else is evaluated.

template <class A>
using xtensor_stored_t = std::remove_pointer_t<decltype(std::declval<A&>().storage().data())>;

template <class Derived>
void as_xcontainer(const xt::xcontainer<Derived>&);

template <class A>
concept xtensor_container = xtensor_expression<A> && requires(A& a) {
    detail::as_xcontainer(a);
    requires std::same_as < const xtensor_stored_t<A>,
    const typename A::value_type > ;
};

/// For a view that keeps constant strides: `base`, as the view holds it, and `origin(view)`.
template <class View>
struct xtensor_window {};

template <class Base, class... Slices>
requires strided_array<Base> && xt::has_data_interface<
    xt::xview<Base, Slices...>>::value struct xtensor_window<xt::xview<Base, Slices...>> {
    using base = Base;

    // data_offset() skips strides after a new axis, in this view and in the views of it.
    static constexpr bool has_new_axis = xt::newaxis_count<Slices...>() > 0 || requires {
        requires xtensor_window<std::remove_cvref_t<Base>>::has_new_axis;
    };

    static auto origin(const xt::xview<Base, Slices...>& a) {
        if constexpr (has_new_axis) {
            const std::array<std::size_t, shape::max_rank> zeros{};
            return std::addressof(a.element(zeros.data(), zeros.data() + a.dimension()));
        } else {
            return a.data() + a.data_offset();
        }
    }
};

template <class Base, class Shape, xt::layout_type L, class Getter>
requires strided_array<Base> &&
    xt::has_data_interface<xt::xstrided_view<Base, Shape, L, Getter>>::value struct xtensor_window<
        xt::xstrided_view<Base, Shape, L, Getter>> {
    using base = Base;

    static auto origin(const xt::xstrided_view<Base, Shape, L, Getter>& a) {
        return a.data() + a.data_offset();
    }
};

/// `reshape_view` numbers its base's elements in the order `L`, which is memory order if the base is dense in
/// it.
template <class Base, class Shape, xt::layout_type L>
requires strided_array<Base> && std::remove_cvref_t<Base>::contiguous_layout &&
    (std::remove_cvref_t<Base>::static_layout ==
     L) struct xtensor_window<xt::xstrided_view<Base, Shape, L, xt::detail::flat_adaptor_getter<Base, L>>> {
    using base = Base;

    static auto origin(const auto& a) {
        return source<const std::remove_cvref_t<Base>>::origin(a.expression()) + a.data_offset();
    }
};

template <class A>
concept xtensor_strided_view = xtensor_expression<A> && requires {
    typename xtensor_window<std::remove_const_t<A>>::base;
};

template <xtensor_expression A>
XLOSS_INLINE layout xtensor_layout(const A& a) {
    layout result;
    auto stride = a.strides().begin();
    for (const auto n : a.shape()) result.push_back(n, static_cast<std::ptrdiff_t>(*stride++));
    return result;
}

/// A view works out its strides on first use, and a lazy expression its shape, even when const. So replicas
/// that share one take turns. The address picks the mutex, which keeps those with their own apart.
inline std::unique_lock<std::mutex> turn_at(const void* expression) {
    struct alignas(64) padded {
        std::mutex turn;
    };
    static padded mutexes[64];
    const std::uint64_t hash =
        std::uint64_t{reinterpret_cast<std::uintptr_t>(expression)} * 0x9e3779b97f4a7c15U;
    return std::unique_lock(mutexes[hash >> 58U].turn);
}

template <xtensor_container A>
struct source<A> {
    using element = xtensor_stored_t<A>;
    static constexpr bool borrowed = adapts_memory<std::remove_const_t<A>>;

    static element* origin(A& a) { return a.storage().data(); }
    static layout layout_of(A& a) { return xtensor_layout(a); }
};

template <xtensor_strided_view A>
struct source<A> {
    using window = xtensor_window<std::remove_const_t<A>>;
    using base_element = typename source_of<typename window::base>::element;
    using element = std::conditional_t<std::is_const_v<A>, const base_element, base_element>;
    static constexpr bool borrowed = outlives_call<typename window::base>;

    static element* origin(A& a) { return const_cast<element*>(window::origin(a)); }
    static layout layout_of(A& a) {
        const auto turn = turn_at(std::addressof(a));
        return xtensor_layout(a);
    }
};

template <xtensor_expression A>
struct source<A> {
    using element = const typename A::value_type;
    static constexpr bool borrowed = false;

    static shape shape_of(A& a) {
        const auto turn = turn_at(std::addressof(a));
        return a.shape();
    }

    static void for_each(A& a, auto visit) {
        auto value = a.template cbegin<xt::layout_type::row_major>();
        for (std::size_t left = shape_of(a).count(); left > 0; --left, ++value) visit(*value);
    }
};

}  // namespace xloss::detail
