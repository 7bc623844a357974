#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <type_traits>
#include <utility>

#include <xloss/array/staged.hpp>
#include <xloss/loss/faults.hpp>
#include <xloss/loss/geometry.hpp>
#include <xloss/loss/signature.hpp>
#include <xloss/support/isa.hpp>

// A call's arguments once they are known to be right: what their types decide, and their run-time checks.

namespace xloss::detail::XLOSS_ISA {

/// The argument with its array type erased, or its number in the widest type.
template <class Arg, class Key = typename Arg::key, class Value = typename Arg::value_type>
auto stage(Arg& given) {
    if constexpr (count_key<Key>) {
        return argument<Key, std::int64_t>{static_cast<std::int64_t>(given.value)};
    } else if constexpr (one_of<Key, key::grad_scale>) {
        return argument<Key, double>{static_cast<double>(given.value)};
    } else if constexpr (one_of<Key, key::planned>) {
        return argument<Key, std::size_t>{given.value.entries()};
    } else if constexpr (one_of<Key, key::running>) {
        return argument<Key, running_mean*>{&given.value};
    } else if constexpr (output_key<Key>) {
        Value target = given.value;  // a reference, or a view that is writable even if the argument is const
        return argument<Key, staged<element_t<Value>>>{stage_output(target)};
    } else {
        return argument<Key, staged<const element_t<Value>>>{stage_input(given.value)};
    }
}

template <class Key, class... Staged>
struct staged_element_impl : std::type_identity<void> {};
template <class Key, class First, class... Rest>
struct staged_element_impl<Key, First, Rest...> : staged_element_impl<Key, Rest...> {};
template <class Key, class Element, class... Rest>
struct staged_element_impl<Key, argument<Key, staged<Element>>, Rest...> : std::remove_const<Element> {};

/// The element type of the array bound to `Key`; `void` if there is none.
template <class Key, class... Staged>
using staged_element = typename staged_element_impl<Key, Staged...>::type;

/// What the types of a call's staged arguments decide.
template <class F, class Inputs, class... Staged>
struct call_types_impl;

template <class F, class... Inputs, class... Staged>
struct call_types_impl<F, mp::mp_list<Inputs...>, Staged...> {
    using inputs = mp::mp_list<Inputs...>;

    template <class Input>
    static constexpr bool adds = given<key::add_grad<Input>, Staged...>;
    template <class Input>
    using gradient_key = std::conditional_t<adds<Input>, key::add_grad<Input>, key::grad<Input>>;
    template <class Input>
    using is_wanted = mp::mp_bool<given<gradient_key<Input>, Staged...>>;
    template <class Key>
    using element = staged_element<Key, Staged...>;

    using program = compiled<F, mp::mp_copy_if<inputs, is_wanted>>;

    /// Float if the per-element inputs hold floats or halves and no doubles; with none, the others decide.
    /// Gradients have no say, so that asking for one does not change the value.
    static constexpr bool dense = (Inputs::per_element || ...);
    template <class... Types>
    static constexpr bool holds = ((Inputs::per_element == dense && one_of<element<Inputs>, Types...>) ||
                                   ...);
    using real = std::conditional_t<holds<float, float16, bfloat16> && !holds<double>, float, double>;

    /// Columns are counted in `T`, and gathered by 32-bit indices.
    template <class T>
    static constexpr std::size_t max_width_in = (label_key<Inputs> || ...)
                                                    ? std::size_t{1} << (one_of<T, float> ? 24U : 31U)
                                                    : std::numeric_limits<std::size_t>::max();
    static constexpr std::size_t max_width = max_width_in<real>;
};

template <class F, class... Staged>
using call_types = call_types_impl<F, inputs_of<F>, Staged...>;

/// The value of a numeric argument, if the call has it.
template <class Key, class T, class... Staged>
std::optional<T> optional_value(const Staged&... args) {
    if constexpr (given<Key, Staged...>) return value_of<Key>(args...);
    return std::nullopt;
}

template <class Key>
constexpr extent extent_of() {
    if constexpr (gradient_key<Key>) {
        return extent_of<typename Key::of>();
    } else if constexpr (input_key<Key>) {
        return Key::per_element ? extent::elements : extent::rows;
    } else {
        return one_of<Key, key::out>            ? extent::rows
               : one_of<Key, key::class_weight> ? extent::classes
                                                : extent::prefix;
    }
}

template <class Key, class Element>
array_argument describe(const argument<Key, staged<Element>>& array) {
    array_argument result{Key::text,       nullptr, extent_of<Key>(),
                          output_key<Key>, false,   &array.value.footprint()};
    if constexpr (gradient_key<Key>) {
        result.input = Key::of::text;
        result.may_replace_input = one_of<Key, key::grad<typename Key::of>>;
    }
    return result;
}

/// Checks all that can be checked without reading an element, and returns the call's geometry.
template <class Types, class... Staged>
geometry check_arguments(const Staged&... args) {
    array_argument arrays[sizeof...(Staged)];
    std::size_t count = 0;
    const auto list = [&]<class Key, class Value>(const argument<Key, Value>& arg) {
        if constexpr (std::is_class_v<Value>) arrays[count++] = describe(arg);
    };
    (list(args), ...);

    if (const auto rows = optional_value<key::global_batch, std::int64_t>(args...); rows && *rows < 0) {
        fail("global_batch is ", *rows, ", but a number of rows cannot be negative");
    }
    if constexpr (given<key::grad_scale, Staged...>)
        check_grad_scale<typename Types::real>(value_of<key::grad_scale>(args...));

    constexpr const auto& program = Types::program::value;
    constexpr geometry_rules rules{program.plain, program.needs.two_classes, program.needs.example_axes,
                                   Types::max_width};
    const geometry batch =
        measure({arrays, count}, rules, optional_value<key::example_axes, std::int64_t>(args...));
    check_overlaps({arrays, count});
    return batch;
}

}  // namespace xloss::detail::XLOSS_ISA
