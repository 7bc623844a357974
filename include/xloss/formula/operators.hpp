#pragma once

#include <xloss/formula/define.hpp>

// Functions of one formula take a `node`, and those of several take forwarding references under a
// constraint. Both then win over xtensor's functions of the same name, where a concept alone would tie.

namespace xloss {

namespace detail::ops {

struct add_op : machine<op::add> {
    static constexpr auto is = function::add;
    static constexpr auto derivative(auto /*a*/, auto /*b*/) { return partials(1, 1); }
    static constexpr kind kind_of(form a, form b) { return mixed(a, b); }
};

struct subtract_op : machine<op::subtract> {
    static constexpr auto is = function::subtract;
    static constexpr auto derivative(auto /*a*/, auto /*b*/) { return partials(1, -1); }
    static constexpr kind kind_of(form a, form b) { return mixed(a, b); }
};

struct multiply_op : machine<op::multiply> {
    static constexpr auto is = function::multiply;
    static constexpr auto derivative(auto a, auto b) { return partials(b, a); }
    static constexpr kind kind_of(form a, form b) {
        return a.per_element() ? times_factor(a, b) : times_factor(b, a);
    }
};

struct divide_op : machine<op::divide> {
    static constexpr auto is = function::divide;
    static constexpr auto derivative(auto a, auto b) { return partials(1 / b, -(a / b) * (1 / b)); }
    static constexpr kind kind_of(form a, form b) { return times_factor(a, b); }
};

struct negate_op : machine<op::negate> {
    static constexpr auto is = function::negate;
    static constexpr auto derivative(auto /*x*/) { return -1; }
    static constexpr kind kind_of(form x) { return only(kind::logits, x.holds); }
};

struct where_op : machine<op::select> {
    static constexpr auto is = function::where;
    static constexpr auto derivative(auto condition, auto /*a*/, auto /*b*/) {
        return partials(0, where(condition, 1, 0), where(condition, 0, 1));
    }
    static constexpr kind kind_of(form /*condition*/, form a, form b) { return mixed(a, b); }
};

struct greater_op {
    static constexpr auto value(auto a, auto b) { return raw<op::less>(b, a); }
};

struct greater_equal_op {
    static constexpr auto value(auto a, auto b) { return raw<op::less_equal>(b, a); }
};

}  // namespace detail::ops

namespace detail {

/// a b + c in one instruction, for a primitive that states its own derivative.
constexpr auto fused(auto a, auto b, auto c) { return raw<op::multiply_add>(a, b, c); }

/// A derivative that ends the chain rule wherever the gradient so far is 0, even if a later factor is
/// infinite.
constexpr auto absorbing(auto slope) { return raw<op::absorbing>(slope); }

}  // namespace detail

template <class Op, class... Args>
constexpr auto operator-(node<Op, Args...> x) {
    return detail::make<detail::ops::negate_op>(x);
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

XLOSS_OPERATOR(+, make<detail::ops::add_op>(a, b))
XLOSS_OPERATOR(-, make<detail::ops::subtract_op>(a, b))
XLOSS_OPERATOR(*, make<detail::ops::multiply_op>(a, b))
XLOSS_OPERATOR(/, make<detail::ops::divide_op>(a, b))

// A condition counts as 1 or 0 in arithmetic, and has no gradient.
XLOSS_OPERATOR(<, raw<detail::op::less>(a, b))
XLOSS_OPERATOR(>, make<detail::ops::greater_op>(a, b))
XLOSS_OPERATOR(<=, raw<detail::op::less_equal>(a, b))
XLOSS_OPERATOR(>=, make<detail::ops::greater_equal_op>(a, b))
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
    return detail::make<detail::ops::where_op>(condition, a, b);
}

}  // namespace xloss
