#pragma once

#include <array>
#include <boost/mp11/algorithm.hpp>
#include <concepts>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include <xloss/array/layout.hpp>
#include <xloss/array/source.hpp>

namespace xloss::detail {

/// An mdspan, known by its members because each implementation has its own namespace.
template <class A>
concept mdspan_like = requires(A& a) {
    a.extent(A::rank());
    a.mapping();
    a.accessor().access(a.data_handle(), 0);
};

/// The accessor of an mdspan, its last template argument, if that is the default. No other is known
/// to read `p[i]`: one that reads `p[2 * i]` may have the same members, and even the same name.
template <template <class...> class Mdspan, class... Arguments,
          class List = boost::mp11::mp_list<Arguments...>>
requires std::same_as<Mdspan<Arguments...>, boost::mp11::mp_apply<Mdspan, boost::mp11::mp_pop_back<List>>>
auto default_accessor_of(const Mdspan<Arguments...>&) -> boost::mp11::mp_back<List>;

template <class A>
concept mdspan_strided = mdspan_like<A> && A::is_always_strided() && requires(A& a) {
    requires std::is_pointer_v<std::remove_cvref_t<decltype(a.data_handle())>>;
    requires std::same_as < std::remove_cvref_t<decltype(a.accessor())>,
    decltype(detail::default_accessor_of(a)) > ;
};

template <mdspan_like A>
using mdspan_index = std::array<decltype(std::declval<A&>().extent(0)), A::rank()>;

template <mdspan_strided A>
struct source<A> {
    using element = std::remove_reference_t<decltype(*std::declval<A&>().data_handle())>;
    static constexpr bool borrowed = true;

    static element* origin(A& a) { return a.data_handle() + std::apply(a.mapping(), mdspan_index<A>{}); }

    static layout layout_of(A& a) {
        layout result;
        if constexpr (A::rank() != 0) {  // without axes, a mapping has no stride()
            for (std::size_t axis = 0; axis != A::rank(); ++axis)
                result.push_back(a.extent(axis), static_cast<std::ptrdiff_t>(a.stride(axis)));
        }
        return result;
    }
};

/// Any other is read through its own mapping and accessor.
template <mdspan_like A>
struct source<A> {
    using element = const typename A::value_type;
    static constexpr bool borrowed = true;

    static shape shape_of(A& a) {
        shape result;
        for (std::size_t axis = 0; axis != A::rank(); ++axis) result.push_back(a.extent(axis));
        return result;
    }

    static void for_each(A& a, auto visit) {
        mdspan_index<A> index{};
        for (std::size_t left = shape_of(a).count(); left > 0; --left) {
            const auto offset = static_cast<std::size_t>(std::apply(a.mapping(), index));
            visit(a.accessor().access(a.data_handle(), offset));
            for (std::size_t axis = A::rank(); axis-- > 0 && ++index[axis] == a.extent(axis);)
                index[axis] = 0;
        }
    }
};

}  // namespace xloss::detail
