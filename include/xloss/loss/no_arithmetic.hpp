#pragma once

#include <concepts>

#include <xloss/formula/node.hpp>

// Arithmetic on losses gets one compile error. Only argument-dependent lookup finds these operators.

namespace xloss::detail::loss_operators {

/// Every loss has this as its `arithmetic`, and among its template arguments or bases, which brings these
/// operators into reach. As a base of a loss that holds numbers, it would make g++ on Arm print an ABI note.
struct no_arithmetic {};

template <class T>
concept a_loss = std::same_as<typename T::arithmetic, no_arithmetic>;

/// Beside a formula, the formula's own operators give the error.
template <class... Operands>
concept any_loss_operand = (a_loss<Operands> || ...) && !any_formula<Operands...>;

template <bool Allowed>
constexpr void refuse_arithmetic() {
    static_assert(
        Allowed,
        "losses do not add or scale, but formulas do. Write make_loss(first + 0.1 * second) with the "
        "formulas, or call each loss and combine the results");
}

/// Gives the error, and then the operand that is a loss, so that no second error follows.
template <class A, class B>
constexpr const auto& refused(const A& a, const B& b) {
    refuse_arithmetic<never<A>>();
    if constexpr (a_loss<A>) {
        return a;
    } else {
        return b;
    }
}

// An operator's name cannot be a template argument.
#define XLOSS_OPERATOR(symbol)      \
    template <class A, class B>     \
    requires any_loss_operand<A, B> \
    constexpr auto operator symbol(const A& a, const B& b) { return loss_operators::refused(a, b); }

XLOSS_OPERATOR(+)
XLOSS_OPERATOR(-)
XLOSS_OPERATOR(*)
XLOSS_OPERATOR(/)
XLOSS_OPERATOR(+=)
XLOSS_OPERATOR(-=)
XLOSS_OPERATOR(*=)
XLOSS_OPERATOR(/=)

#undef XLOSS_OPERATOR

constexpr auto operator-(const a_loss auto& loss) { return loss_operators::refused(loss, 0); }

}  // namespace xloss::detail::loss_operators
