#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include <boost/mp11/algorithm.hpp>

#include <xloss/formula/kind.hpp>
#include <xloss/support/isa.hpp>

namespace xloss {

/// `key = value`. It refers to an lvalue and owns an rvalue, so a temporary never dangles.
template <class Key, class Value>
struct argument {
    using key = Key;
    using value_type = Value;
    Value value;
};

namespace detail {

namespace mp = boost::mp11;

/// Whether `Key` is an input of `kind::scalar`, or the gradient of one.
template <class Key>
concept scalar_key = Key::holds == kind::scalar || Key::of::holds == kind::scalar;

/// The base of every name that can stand left of `=` in a call.
template <class Key>
struct keyword {
    template <class Value>
    requires(!scalar_key<Key> || !std::is_arithmetic_v<std::remove_reference_t<Value>>)
        // NOLINTNEXTLINE(misc-unconventional-assign-operator): it binds a name and assigns nothing
        XLOSS_PER_ISA [[nodiscard]] constexpr argument<Key, Value>
        operator=(Value&& value) const {
        return {std::forward<Value>(value)};
    }

    /// A scalar's number is an array of one element, and so is the variable that takes its gradient.
    template <class Value>
    requires scalar_key<Key> && std::is_arithmetic_v<std::remove_reference_t<Value>>
        // NOLINTNEXTLINE(misc-unconventional-assign-operator): it binds a name and assigns nothing
        XLOSS_PER_ISA [[nodiscard]] constexpr auto operator=(Value&& value) const {
        if constexpr (std::is_reference_v<Value> && requires { typename Key::of; }) {
            return *this = std::span<std::remove_reference_t<Value>, 1>(&value, 1);
        } else {
            return *this = std::array{value};
        }
    }
};

struct unnamed {};

template <class T>
struct key_of_impl : std::type_identity<unnamed> {};
template <class Key, class Value>
struct key_of_impl<argument<Key, Value>> : std::type_identity<Key> {};

/// The key of an argument; `unnamed` for anything else.
template <class T>
using key_of = typename key_of_impl<std::remove_cvref_t<T>>::type;

template <class Key, class... Args>
inline constexpr bool given = (std::is_same_v<Key, key_of<Args>> || ...);

/// The value bound to `Key`.
template <class Key, class First, class... Rest>
constexpr auto& value_of(First& first, Rest&... rest) {
    if constexpr (given<Key, First>) {
        return first.value;
    } else {
        return value_of<Key>(rest...);
    }
}

}  // namespace detail
}  // namespace xloss
