#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include <xloss/array/layout.hpp>
#include <xloss/array/source.hpp>

namespace xloss::detail {

template <class A>
concept mdspan_like = requires(A& a) {
    a.data_handle();
    a.extent(a.rank());
};

/// Only its name tells that an accessor reads `p[i]`: one that reads `p[2 * i]` has the same member types,
/// and each implementation of mdspan has its own namespace.
template <class Accessor>
constexpr bool is_default_accessor() {
    const std::string_view signature = __PRETTY_FUNCTION__;
    return signature.substr(0, signature.find('<', signature.find('='))).ends_with("default_accessor");
}

template <class A>
concept mdspan_strided = mdspan_like<A> && requires(A& a) {
    requires std::is_pointer_v<std::remove_cvref_t<decltype(a.data_handle())>>;
    a.stride(0);
    requires !requires { a.is_always_strided(); }
    || A::is_always_strided();
    requires !requires { a.accessor(); }
    || is_default_accessor<std::remove_cvref_t<decltype(a.accessor())>>();
};

/// An mdspan that can be read through its own mapping and accessor.
template <class A>
concept mdspan_mapped = mdspan_like<A> && requires(A& a) {
    a.mapping();
    a.accessor().access(a.data_handle(), 0);
};

template <mdspan_like A>
using mdspan_index = std::array<decltype(std::declval<A&>().extent(0)), A::rank()>;

template <mdspan_strided A>
struct source<A> {
    using element = std::remove_reference_t<decltype(*std::declval<A&>().data_handle())>;
    static constexpr bool borrowed = true;

    static element* origin(A& a) {
        if constexpr (requires { a.mapping(); }) {
            return a.data_handle() + std::apply(a.mapping(), mdspan_index<A>{});
        } else {
            return a.data_handle();
        }
    }

    static layout layout_of(A& a) {
        layout result;
        for (decltype(a.rank()) axis = 0; axis != a.rank(); ++axis) {
            result.push_back(a.extent(axis), static_cast<std::ptrdiff_t>(a.stride(axis)));
        }
        return result;
    }
};

template <mdspan_mapped A>
requires(!mdspan_strided<A>) struct source<A> {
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
