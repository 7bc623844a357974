#pragma once

#include <concepts>
#include <cstddef>
#include <mutex>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include <xloss/array/from_standard.hpp>
#include <xloss/array/layout.hpp>
#include <xloss/array/source.hpp>
#include <xloss/array/xtensor.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/inline.hpp>

namespace xloss::detail {

template <class A>
concept xtensor_expression = std::is_class_v<A> && requires(A& a) {
    a.shape();
} && xt::is_xexpression<A>::value;

/// A container's `storage()`.
template <class T, class Allocator>
inline constexpr bool has_one_axis<xt::uvector<T, Allocator>> = true;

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

template <xtensor_expression A>
XLOSS_INLINE layout xtensor_layout(const A& a) {
    layout result;
    auto stride = a.strides().begin();
    for (const auto n : a.shape()) result.push_back(n, static_cast<std::ptrdiff_t>(*stride++));
    return result;
}

template <class Base>
using const_source = source<const std::remove_cvref_t<Base>>;

/// For a view that keeps constant strides: `base`, as the view holds it, `origin(view)` and
/// `layout_of(view)`.
template <class View>
struct xtensor_window {};

template <class Slice>
inline constexpr bool evenly_spaced = std::is_integral_v<Slice>;
template <class T>
inline constexpr bool evenly_spaced<xt::xall<T>> = true;
template <class T>
inline constexpr bool evenly_spaced<xt::xrange<T>> = true;
template <class T>
inline constexpr bool evenly_spaced<xt::xstepped_range<T>> = true;
template <class T>
inline constexpr bool evenly_spaced<xt::xnewaxis<T>> = true;

/// `xt::view`, whose slices are applied to its base here. What the view itself reports cannot be used: after
/// a new axis, `data_offset()` and `element()` each go wrong in their own cases, and the copy of a nested
/// view may refer to the shape of the original.
template <strided_array Base, class... Slices>
requires(evenly_spaced<std::remove_cvref_t<Slices>>&&...) struct xtensor_window<xt::xview<Base, Slices...>> {
    using base = Base;

    static auto origin(const auto& a) {
        const auto& strides = strides_of(a.expression());
        auto* first = const_source<Base>::origin(a.expression());
        for_each_slice(a, [&]<class Slice>(const Slice& slice, std::size_t axis) {
            if constexpr (!is_new_axis<Slice>)
                first += static_cast<std::ptrdiff_t>(xt::value(slice, 0)) *
                         static_cast<std::ptrdiff_t>(strides[axis]);
        });
        return first;
    }

    XLOSS_INLINE static layout layout_of(const auto& a) {
        const layout whole = const_source<Base>::layout_of(a.expression());
        constexpr std::size_t sliced = sizeof...(Slices) - xt::newaxis_count<Slices...>();
        if (sliced > whole.shape.rank())
            fail("an xt::view slices ", sliced, " axes of the shape ", whole.shape);
        layout part;
        for_each_slice(a, [&]<class Slice>(const Slice& slice, std::size_t axis) {
            if constexpr (is_new_axis<Slice>) {
                part.push_back(1, 0);
            } else if constexpr (!std::is_integral_v<Slice>) {
                part.push_back(slice.size(),
                               static_cast<std::ptrdiff_t>(slice.step_size()) * whole.strides[axis]);
            } else if (static_cast<std::size_t>(slice) >= whole.shape[axis]) {
                fail("an xt::view takes index ", slice, " on axis ", axis, " of the shape ", whole.shape);
            }
        });
        for (std::size_t axis = sliced; axis < whole.shape.rank(); ++axis)
            part.push_back(whole.shape[axis], whole.strides[axis]);
        return part;
    }

private:
    template <class Slice>
    static constexpr bool is_new_axis = xt::newaxis_count<Slice>() == 1;

    static const auto& strides_of(const xtensor_container auto& whole) { return whole.strides(); }
    static auto strides_of(const auto& whole) { return const_source<Base>::layout_of(whole).strides; }

    /// Calls `visit(slice, axis of the base)`.
    XLOSS_INLINE static void for_each_slice(const auto& a, auto visit) {
        std::size_t axis = 0;
        std::apply(
            [&](const Slices&... slice) {
                ((visit(slice, axis), axis += is_new_axis<Slices> ? 0U : 1U), ...);
            },
            a.slices());
    }
};

/// `strided_view`, `transpose`, `flip` and others, which address the storage under their base.
template <strided_array Base, class Shape, xt::layout_type L>
struct xtensor_window<xt::xstrided_view<Base, Shape, L, xt::detail::inner_storage_getter<Base>>> {
    using base = Base;

    static auto origin(const auto& a) { return a.data() + a.data_offset(); }
    static layout layout_of(const auto& a) { return xtensor_layout(a); }
};

/// `reshape_view` numbers its base's elements in the order `L`, which is memory order if the base is dense in
/// it.
template <strided_array Base, class Shape, xt::layout_type L>
requires std::remove_cvref_t<Base>::contiguous_layout &&
    (std::remove_cvref_t<Base>::static_layout ==
     L) struct xtensor_window<xt::xstrided_view<Base, Shape, L, xt::detail::flat_adaptor_getter<Base, L>>> {
    using base = Base;

    static auto origin(const auto& a) { return const_source<Base>::origin(a.expression()) + a.data_offset(); }

    static layout layout_of(const auto& a) {
        const layout reshaped = xtensor_layout(a);
        if (reshaped.shape.count() > a.storage().size())
            fail("an xt::reshape_view gives the shape ", reshaped.shape, " to ", a.storage().size(),
                 " elements");
        return reshaped;
    }
};

template <class A>
concept xtensor_strided_view = xtensor_expression<A> && requires {
    typename xtensor_window<std::remove_const_t<A>>::base;
};

/// It is exported, so that shared libraries have the same one, even under `-fvisibility=hidden`.
[[gnu::visibility("default")]] inline std::mutex xtensor_cache_mutex;

/// A view works out its strides on first use, and a lazy expression its shape, even when const. This makes
/// `a` and its operands do so under a lock, after which the replicas that share any of them only read.
template <xtensor_expression A>
void fill_caches(const A& a) {
    if constexpr (!xtensor_container<const A>) {
        const std::lock_guard lock(xtensor_cache_mutex);
        if (a.size() != 0) static_cast<void>(a.template cbegin<xt::layout_type::row_major>());
    }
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
    static layout layout_of(A& a) { return window::layout_of(a); }
};

template <xtensor_expression A>
struct source<A> {
    using element = const typename A::value_type;
    static constexpr bool borrowed = false;

    static shape shape_of(A& a) {
        fill_caches(a);
        return a.shape();
    }

    static void for_each(A& a, auto visit) {
        auto value = a.template cbegin<xt::layout_type::row_major>();
        for (std::size_t left = shape(a.shape()).count(); left > 0; --left, ++value) visit(*value);
    }
};

}  // namespace xloss::detail
