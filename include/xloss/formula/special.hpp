#pragma once

#include <numbers>

#include <xloss/formula/exponential.hpp>

// Trigonometric and special functions, and the test for NaN.

namespace xloss {

namespace detail::ops {

struct sin_op : machine<op::sin> {
    static constexpr const char* text = "sin";
    static constexpr auto derivative(auto x) { return cos(x); }
};

struct cos_op : machine<op::cos> {
    static constexpr const char* text = "cos";
    static constexpr auto derivative(auto x) { return -sin(x); }
};

struct atan_op : machine<op::atan> {
    static constexpr const char* text = "atan";
    static constexpr auto derivative(auto x) { return unless_zero(1 / (1 + square(x))); }
};

/// Everything is divided by the longer side first, so that nothing overflows or underflows.
struct atan2_op {
    static constexpr const char* text = "atan2";
    static constexpr auto is_steep(auto y, auto x) { return abs(y) > abs(x); }
    static constexpr auto longer(auto y, auto x) { return where(is_steep(y, x), y, x); }
    static constexpr auto tangent(auto y, auto x) {
        const auto shorter = where(is_steep(y, x), x, y);
        const auto of_infinities = raw<op::copysign>(1, x * y);
        return where(abs(x) == infinity && abs(y) == infinity, of_infinities,
                     shorter / where(longer(y, x) == 0, 1, longer(y, x)));
    }
    static constexpr auto value(auto y, auto x) {
        constexpr double pi = std::numbers::pi;
        const auto small = abs(atan(tangent(y, x)));
        const auto acute = where(is_steep(y, x), pi / 2 - small, small);
        return raw<op::copysign>(where(raw<op::copysign>(1, x) < 0, pi - acute, acute), y);
    }
    static constexpr auto derivative(auto y, auto x) {
        const auto major = 1 / ((1 + square(tangent(y, x))) * longer(y, x));
        const auto minor = tangent(y, x) * major;
        return partials(where(longer(y, x) == 0, 0, where(is_steep(y, x), minor, major)),
                        where(longer(y, x) == 0, 0, -where(is_steep(y, x), major, minor)));
    }
};

struct erf_op : machine<op::erf> {
    static constexpr const char* text = "erf";
    static constexpr auto derivative(auto x) {
        return unless_zero(exp(-square(x))) * (2 * std::numbers::inv_sqrtpi);
    }
};

struct digamma_op : machine<op::digamma> {
    static constexpr auto derivative(auto x) { return raw<op::trigamma>(x); }
};

struct lgamma_op : machine<op::lgamma> {
    static constexpr const char* text = "lgamma";
    static constexpr auto derivative(auto x) { return make<digamma_op>(x); }
};

struct isnan_op {
    static constexpr const char* text = "isnan";
    static constexpr auto value(auto x) { return x != x; }  // NOLINT(misc-redundant-expression)
};

}  // namespace detail::ops

template <class Op, class... Args>
constexpr auto sin(node<Op, Args...> x) {
    return detail::make<detail::ops::sin_op>(x);
}

template <class Op, class... Args>
constexpr auto cos(node<Op, Args...> x) {
    return detail::make<detail::ops::cos_op>(x);
}

template <class Op, class... Args>
constexpr auto atan(node<Op, Args...> x) {
    return detail::make<detail::ops::atan_op>(x);
}

/// The angle of the point (x, y), in [-π, π]. The gradient at the origin is 0.
template <class Y, class X>
requires detail::any_formula<Y, X>
constexpr auto atan2(Y&& y, X&& x) { return detail::make<detail::ops::atan2_op>(y, x); }

template <class Op, class... Args>
constexpr auto erf(node<Op, Args...> x) {
    return detail::make<detail::ops::erf_op>(x);
}

/// log |Γ(x)|, which is infinite at 0 and the negative integers.
template <class Op, class... Args>
constexpr auto lgamma(node<Op, Args...> x) {
    return detail::make<detail::ops::lgamma_op>(x);
}

/// The condition that x is NaN: `where(isnan(truth), 0, term)` leaves out a missing target.
template <class Op, class... Args>
constexpr auto isnan(node<Op, Args...> x) {
    return detail::make<detail::ops::isnan_op>(x);
}

}  // namespace xloss
