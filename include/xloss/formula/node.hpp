#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <type_traits>

#include <boost/mp11/set.hpp>

#include <xloss/formula/argument.hpp>
#include <xloss/formula/function.hpp>
#include <xloss/formula/kind.hpp>
#include <xloss/formula/opcode.hpp>

namespace xloss {

/// A formula: `Op` applied to the formulas `Args`. The type holds the structure, and the object holds
/// the numbers written in it, left to right.
///
/// An `Op` has either an opcode, `code`, or a `value` written as a formula of its arguments. It may add
///  - `derivative`: a formula for each argument, which replaces differentiating through `value`;
///  - `closed_derivative`: the same, with no bare opcode, if `derivative` has one. A Hessian differentiates
///  it;
///  - `kind_of`: the kind of its result, from the forms of its arguments, or `declares`: a fixed kind;
///  - `demands`: what it asks of the arrays that it runs on;
///  - `least_width`, `most_width`: the widths of the rows that it takes;
///  - `is`: the `function` by which the rewrites know it.
template <class Op, class... Args>
struct node {
    static constexpr std::size_t count = (0 + ... + Args::count);
    std::array<double, count> numbers{};

    template <class... Given>
    requires(!std::is_same_v<detail::key_of<Given>, detail::unnamed> || ...) double operator()(
        Given&&... /*arguments*/) const {
        static_assert(sizeof...(Given) == 0,
                      "a formula is not a loss yet, for it lacks a reduction. Write make_loss(formula)(truth "
                      "= y, pred = p)");
        return 0;
    }
};

/// The name of an input, as a template argument.
template <std::size_t N>
struct name {
    char text[N]{};
    // NOLINTNEXTLINE(google-explicit-constructor): a string literal is a name
    constexpr name(const char (&letters)[N]) { std::copy_n(letters, N, text); }
};

/// The leaf that stands for an array.
template <name Name, kind Kind>
struct named {
    static constexpr const char* text = Name.text;
    static constexpr kind holds = Kind;
    static constexpr bool per_element = detail::has_columns(Kind);
};

/// Any `named`. Specialisations use this, because nvcc cannot deduce a `name` in them.
template <class Op>
concept named_leaf = std::same_as<decltype(Op::holds), const kind>;

template <named_leaf Named>
struct node<Named> : detail::keyword<Named> {
    using detail::keyword<Named>::operator=;
    static constexpr std::size_t count = 0;
    static constexpr std::array<double, 0> numbers{};
};

/// A named input: it stands for an array in a formula, and `name = array` binds it in a call.
template <name Name, kind Kind = kind::real>
using input = node<named<Name.text, Kind>>;  // nvcc loses the spelling of a name that is passed on whole

struct constant {};

template <>
struct node<constant> {
    static constexpr std::size_t count = 1;
    std::array<double, 1> numbers{};
};

namespace detail {

using numeral = node<constant>;

/// The leaf that stands for argument `Index` inside an op's `value` and `derivative`.
template <std::size_t Index, level Varies, kind Holds, grain Rows = grain::row>
struct slot {};

/// What a function returns after its compile error.
using rejected = node<slot<0, level::rejected, kind::real>>;

template <class T>
inline constexpr bool is_node = false;
template <class Op, class... Args>
inline constexpr bool is_node<node<Op, Args...>> = true;

template <class T>
inline constexpr bool is_input = false;
template <named_leaf Named>
inline constexpr bool is_input<node<Named>> = true;

}  // namespace detail

template <class T>
concept formula = detail::is_node<std::remove_cvref_t<T>>;

namespace detail {

template <class T>
concept arithmetic = std::is_arithmetic_v<std::remove_cvref_t<T>>;

/// The constraint of a function of several operands. It admits arrays too, so that they get our error.
template <class... T>
concept any_formula = (formula<T> || ...);

template <class... T>
inline constexpr bool never = false;

/// A formula as it is, and a number as a formula. Calls are qualified, for ATen has a `lift` too.
template <class T>
constexpr auto lift(const T& operand) {
    if constexpr (formula<T>) {
        return operand;
    } else if constexpr (arithmetic<T>) {
        return numeral{{static_cast<double>(operand)}};
    } else {
        static_assert(
            never<T>,
            "a formula is made of named inputs and numbers, never of a tensor. Use xl::truth, "
            "xl::pred or your own xl::input<\"name\">, and bind the tensor in the call: name = tensor");
        return rejected{};
    }
}

template <class T>
using lifted = decltype(detail::lift(std::declval<const T&>()));

constexpr double* append_numbers(double* to, const double* from, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) *to++ = from[i];
    return to;
}

/// The formula `Op(operands...)`.
template <class Op, class... Operands>
constexpr auto make([[maybe_unused]] const Operands&... operands) {
    using type = node<Op, lifted<Operands>...>;
    type result;
    if constexpr (type::count != 0) {
        double* next = result.numbers.data();
        ((next = append_numbers(next, detail::lift(operands).numbers.data(), lifted<Operands>::count)), ...);
    }
    return result;
}

/// The argument of a formula that has one.
template <class Op, class Arg>
constexpr Arg inner(const node<Op, Arg>& outer) {
    if constexpr (Arg::count == 0) {
        return {};
    } else {
        return {outer.numbers};
    }
}

/// An opcode as an op. No gradient flows through it.
template <op Code>
struct machine {
    static constexpr op code = Code;
};

/// The opcode `Code` on `operands`.
template <op Code, class... Operands>
constexpr auto raw(const Operands&... operands) {
    return make<machine<Code>>(operands...);
}

}  // namespace detail
}  // namespace xloss
