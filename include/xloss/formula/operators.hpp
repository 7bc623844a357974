#pragma once

#include <xloss/formula/define.hpp>

// Functions of one formula take a `node`, and those of several take forwarding references under a
// constraint. Both then win over xtensor's functions of the same name, where a concept alone would tie.

namespace xloss {

namespace ops {

struct add : detail::machine<detail::op::add> {
    static constexpr auto is = detail::function::add;
    static constexpr auto derivative(auto /*a*/, auto /*b*/) { return partials(1, 1); }
    static constexpr kind kind_of(detail::form a, detail::form b) { return mixed(a, b); }
};

struct subtract : detail::machine<detail::op::subtract> {
    static constexpr auto is = detail::function::subtract;
    static constexpr auto derivative(auto /*a*/, auto /*b*/) { return partials(1, -1); }
    static constexpr kind kind_of(detail::form a, detail::form b) { return mixed(a, b); }
};

struct multiply : detail::machine<detail::op::multiply> {
    static constexpr auto is = detail::function::multiply;
    static constexpr auto derivative(auto a, auto b) { return partials(b, a); }
    static constexpr kind kind_of(detail::form a, detail::form b) {
        return a.per_element() ? times_factor(a, b) : times_factor(b, a);
    }
};

struct divide : detail::machine<detail::op::divide> {
    static constexpr auto is = detail::function::divide;
    static constexpr auto derivative(auto a, auto b) { return partials(1 / b, -(a / b) * (1 / b)); }
    static constexpr kind kind_of(detail::form a, detail::form b) { return times_factor(a, b); }
};

struct negate : detail::machine<detail::op::negate> {
    static constexpr auto is = detail::function::negate;
    static constexpr auto derivative(auto /*x*/) { return -1; }
    static constexpr kind kind_of(detail::form x) { return detail::only(kind::logits, x.holds); }
};

struct choose : detail::machine<detail::op::select> {
    static constexpr auto is = detail::function::where;
    static constexpr auto derivative(auto condition, auto /*a*/, auto /*b*/) {
        return partials(0, where(condition, 1, 0), where(condition, 0, 1));
    }
    static constexpr kind kind_of(detail::form /*condition*/, detail::form a, detail::form b) {
        return mixed(a, b);
    }
};

struct greater {
    static constexpr auto value(auto a, auto b) { return detail::raw<detail::op::less>(b, a); }
};

struct greater_equal {
    static constexpr auto value(auto a, auto b) { return detail::raw<detail::op::less_equal>(b, a); }
};

}  // namespace ops

namespace detail {

/// a b + c in one instruction, for a primitive that states its own derivative.
constexpr auto fused(auto a, auto b, auto c) { return raw<op::multiply_add>(a, b, c); }

/// A derivative that ends the chain rule wherever the gradient so far is 0, even if a later factor is
/// infinite.
constexpr auto absorbing(auto slope) { return raw<op::absorbing>(slope); }

}  // namespace detail

template <class Op, class... Args>
constexpr auto operator-(node<Op, Args...> x) {
    return detail::make<ops::negate>(x);
}

template <class Op, class... Args>
constexpr auto operator+(node<Op, Args...> x) {
    return x;
}

template <class Op, class... Args>
constexpr auto operator!(node<Op, Args...> condition) {
    return detail::raw<detail::op::invert>(condition);
}

// An operator's name cannot be a template argument.
#define XLOSS_OPERATOR(symbol, ...)    \
    template <class A, class B>        \
    requires detail::any_formula<A, B> \
    constexpr auto operator symbol(A&& a, B&& b) { return detail::__VA_ARGS__; }

XLOSS_OPERATOR(+, make<ops::add>(a, b))
XLOSS_OPERATOR(-, make<ops::subtract>(a, b))
XLOSS_OPERATOR(*, make<ops::multiply>(a, b))
XLOSS_OPERATOR(/, make<ops::divide>(a, b))

// A condition counts as 1 or 0 in arithmetic, and has no gradient.
XLOSS_OPERATOR(<, raw<detail::op::less>(a, b))
XLOSS_OPERATOR(>, make<ops::greater>(a, b))
XLOSS_OPERATOR(<=, raw<detail::op::less_equal>(a, b))
XLOSS_OPERATOR(>=, make<ops::greater_equal>(a, b))
XLOSS_OPERATOR(==, raw<detail::op::equal>(a, b))
XLOSS_OPERATOR(!=, raw<detail::op::not_equal>(a, b))
XLOSS_OPERATOR(&&, raw<detail::op::both>(a, b))
XLOSS_OPERATOR(||, raw<detail::op::either>(a, b))

#undef XLOSS_OPERATOR

/// `a` where the condition holds, and `b` elsewhere. The branch not taken gives no value and no gradient,
/// even if it holds NaN.
template <class Condition, class A, class B>
requires detail::any_formula<Condition, A, B>
constexpr auto where(Condition&& condition, A&& a, B&& b) {
    return detail::make<ops::choose>(condition, a, b);
}

}  // namespace xloss
