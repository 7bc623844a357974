#pragma once

#include <type_traits>

#include <xloss/formula/traits.hpp>

namespace xloss {

namespace detail {

struct partial_list {};

template <class Function>
struct shared {
    static constexpr bool transparent = true;
    static constexpr auto value(auto... terms) { return Function{}(terms...); }
};

template <class Function, class... Terms>
struct let_call {
    static constexpr auto with([[maybe_unused]] const Terms&... terms, const Function& /*body*/) {
        if constexpr (std::is_empty_v<Function> && std::is_default_constructible_v<Function>) {
            return make<shared<Function>>(terms...);
        } else {
            static_assert(never<Function>,
                          "the last argument of let is a lambda that captures nothing. Pass what it needs as "
                          "further terms: let(x, scale, [](auto x, auto scale) { ... })");
            return rejected{};
        }
    }
};

template <class Definition, class... Slots>
constexpr bool is_complete(mp::mp_list<Slots...> /*arguments*/) {
    if constexpr (sizeof...(Slots) > 3) {
        return false;
    } else if constexpr (any_rejected<Slots...>) {
        return true;
    } else if constexpr (has_formula<Definition, Slots...>) {
        return has_derivative<Definition, Slots...>;
    } else {
        return has_formula<Definition, mp::mp_if_c<true, double, Slots>...> &&
               has_derivative<Definition, mp::mp_if_c<true, double, Slots>...>;
    }
}

/// Whether a body of a complete definition names an input, for which `derivative` has no place.
template <class Definition, class... Slots>
constexpr bool names_an_input(mp::mp_list<Slots...> /*arguments*/) {
    if constexpr (!any_rejected<Slots...>) {
        if constexpr (has_formula<Definition, Slots...>) {
            using value = lifted<decltype(Definition::value(Slots{}...))>;
            using derivative = lifted<decltype(Definition::derivative(Slots{}...))>;
            return !mp::mp_empty<mp::mp_append<inputs_of<value>, inputs_of<derivative>>>::value;
        }
    }
    return false;
}

}  // namespace detail

/// Names terms, so that each is computed once however often the body uses it:
/// `let(logits / 2.0, [](auto z) { return logsumexp(z) - mean(z); })`.
template <class... Args>
requires(sizeof...(Args) >= 2) constexpr auto let(const Args&... terms_then_body) {
    using body_first = detail::mp::mp_rotate_right_c<detail::mp::mp_list<Args...>, 1>;
    return detail::mp::mp_apply<detail::let_call, body_first>::with(terms_then_body...);
}

/// What `derivative` returns for a primitive of several arguments: one derivative for each, in order.
template <class... Derivatives>
constexpr auto partials(const Derivatives&... derivatives) {
    return detail::make<detail::partial_list>(derivatives...);
}

/// A function of one to three arguments with a derivative of its own. `Definition` has two static
/// functions, `value` and `derivative`. Written on `auto`, they are formulas and run as vector code;
/// written on `double`, they are called for one element at a time.
template <class Definition>
struct primitive {
    template <class... Operands>
    requires detail::any_formula<Operands...>
    constexpr auto operator()(const Operands&... operands) const {
        using slots = detail::slots_for<detail::lifted<Operands>...>;
        if constexpr (!detail::is_complete<Definition>(slots{})) {
            static_assert(
                detail::never<slots>,
                "a primitive takes one to three arguments, and needs static functions value(x...) and "
                "derivative(x...) that both take them all");
            return detail::rejected{};
        } else if constexpr (detail::names_an_input<Definition>(slots{})) {
            static_assert(
                detail::never<slots>,
                "a primitive's value and derivative cannot name an input, which would get no gradient. "
                "Pass it as an argument");
            return detail::rejected{};
        } else {
            return detail::make<Definition>(operands...);
        }
    }
};

}  // namespace xloss
