#pragma once

#include <xloss/formula/piecewise.hpp>

// Roots, powers, exponentials and logarithms. Where a derivative has underflowed it is written as a branch
// not taken, so that an infinite factor further out cannot turn it into NaN.

namespace xloss {

namespace detail {

constexpr auto unless_zero(auto x) { return where(x == 0, 0, x); }

/// exp(-|x|). Sigmoid and softplus, of x and of -x, all share this one exponential.
constexpr auto exp_neg_abs(auto x) { return raw<op::exp_nonpositive>(-abs(x)); }

/// The sigmoid's distance from the nearer of 0 and 1.
constexpr auto sigmoid_tail(auto x) { return exp_neg_abs(x) * (1 / (1 + exp_neg_abs(x))); }

/// The test for where exp(x) - 1 needs `expm1_small`. Outside, the subtraction loses less than a bit.
struct expm1_range {
    static constexpr auto value(auto x) { return -0.7 < x && x < 20; }
};

/// Past this, tanh is ±1 and cosh is exp / 2 in double precision.
inline constexpr double saturation = 20;

/// exp(2|x|) - 1, with |x| limited to saturation. tanh and its derivative share it.
constexpr auto expm1_2abs(auto x) { return raw<op::expm1_small>(2 * minimum(saturation, abs(x))); }

}  // namespace detail

namespace detail::ops {

struct sqrt_op : machine<op::sqrt> {
    static constexpr auto is = function::sqrt;
    static constexpr auto derivative(auto x) { return where(x == 0, 0, 0.5 * (1 / sqrt(x))); }
};

struct exp_op : machine<op::exp> {
    static constexpr auto is = function::exp;
    static constexpr auto derivative(auto x) { return unless_zero(exp(x)); }
};

struct expm1_op {
    static constexpr auto is = function::expm1;
    static constexpr auto value(auto x) {
        return where(expm1_range::value(x), raw<op::expm1_small>(x), exp(x) - 1);
    }
    static constexpr auto derivative(auto x) { return exp_op::derivative(x); }
};

/// A logarithm that no rewrite applies to.
struct bare_log_op : machine<op::log> {
    static constexpr auto derivative(auto x) { return 1 / x; }
};

struct log_op : bare_log_op {
    static constexpr auto is = function::log;
};

struct log1p_op : machine<op::log1p> {
    static constexpr auto is = function::log1p;
    static constexpr auto derivative(auto x) { return 1 / (1 + x); }
};

struct xlogy_op {
    static constexpr auto is = function::xlogy;
    static constexpr auto value(auto x, auto y) {
        return where(x == 0 && y == y, 0, x * log(y));  // NOLINT(misc-redundant-expression): not NaN
    }
    static constexpr auto derivative(auto x, auto y) {
        return partials(where(x == 0 && y <= 0, 0, log(y)), where(x == 0, 0, x / y));
    }
    static constexpr auto closed_derivative(auto x, auto y) {
        return partials(where(x == 0 && y <= 0, 0, log(y)), where(x == 0 && y <= 0, 0, x / y));
    }
};

/// |x|^y is exp(y log |x|). Near the ends of float's range it is the square of its root, so that the
/// derivative survives a power that overflows or underflows.
struct pow_op {
    static constexpr auto is = function::pow;
    static constexpr auto log_of(auto x) { return raw<op::log>(abs(x)); }
    static constexpr auto is_extreme(auto x, auto y) { return abs(weighted(y, log_of(x))) > 80; }
    static constexpr auto first_factor(auto x, auto y) {
        return raw<op::exp>(where(is_extreme(x, y), 0.5, 1) * weighted(y, log_of(x)));
    }
    static constexpr auto second_factor(auto x, auto y) {
        constexpr auto whole = [](auto v) { return raw<op::round>(v) == v; };
        const auto sign = where(x < 0, where(whole(y), where(whole(0.5 * y), 1, -1), not_a_number), 1);
        return where(is_extreme(x, y), first_factor(x, y), 1) * sign;
    }
    static constexpr auto value(auto x, auto y) { return first_factor(x, y) * second_factor(x, y); }
    static constexpr auto derivative(auto x, auto y) {
        const auto by_x = y * where(x == 0, 1, first_factor(x, y) / x * second_factor(x, y));
        const auto by_y = unless_zero(value(x, y)) * log_of(x);
        return partials(where((x != 0 && y != 0) || y == 1, by_x, 0), where(x == 0, 0, by_y));
    }
    static constexpr auto closed_derivative(auto x, auto y) {
        return partials(weighted(y, pow(x, y - 1)), where(x == 0, 0, weighted(pow(x, y), log(abs(x)))));
    }
};

struct tanh_op {
    static constexpr auto is = function::tanh;
    /// (1 - tanh |x|) / 2, formed directly: subtracting would lose the tails.
    static constexpr auto gap(auto x) { return 1 / (expm1_2abs(x) + 2); }
    static constexpr auto value(auto x) {
        const auto v = expm1_2abs(x);  // v times the gap would not round to exactly 1
        return raw<op::copysign>(v / (v + 2), x);
    }
    // The bound is just above the gap at saturation, beyond which the derivative is 0.
    static constexpr auto derivative(auto x) {
        return where(gap(x) < 4.25e-18, 0, 4 * (gap(x) * (1 - gap(x))));
    }
    static constexpr kind kind_of(form x) { return only(kind::logits, x.holds); }
    static constexpr auto closed_derivative(auto x) { return 1 - square(tanh(x)); }
};

struct sigmoid_op {
    static constexpr auto is = function::sigmoid;
    static constexpr auto value(auto x) {
        return where(x < 0, exp_neg_abs(x), 1) * (1 / (1 + exp_neg_abs(x)));
    }
    static constexpr auto derivative(auto x) {
        return unless_zero(exp_neg_abs(x)) * square(1 / (1 + exp_neg_abs(x)));
    }
    static constexpr kind kind_of(form /*x*/) { return kind::probs; }
    static constexpr auto closed_derivative(auto x) { return sigmoid(x) * (1 - sigmoid(x)); }
};

struct softplus_op {
    static constexpr auto is = function::softplus;
    static constexpr auto value(auto x) { return relu(x) + raw<op::log1p_unit>(exp_neg_abs(x)); }
    static constexpr auto derivative(auto x) { return absorbing(sigmoid_op::value(x)); }
    static constexpr auto closed_derivative(auto x) { return sigmoid(x); }
};

struct log_sigmoid_op {
    static constexpr auto value(auto x) { return -softplus(-x); }
};

}  // namespace detail::ops

/// √x. The gradient at 0 is 0, as that of `abs` is, so a norm is safe at the zero vector.
template <class Op, class... Args>
constexpr auto sqrt(node<Op, Args...> x) {
    return detail::make<detail::ops::sqrt_op>(x);
}

template <class Op, class... Args>
constexpr auto exp(node<Op, Args...> x) {
    return detail::make<detail::ops::exp_op>(x);
}

/// exp(x) - 1, accurate for tiny x.
template <class Op, class... Args>
constexpr auto expm1(node<Op, Args...> x) {
    return detail::make<detail::ops::expm1_op>(x);
}

/// log(1 + exp(x)), with no overflow.
template <class Op, class... Args>
constexpr auto softplus(node<Op, Args...> x) {
    return detail::make<detail::ops::softplus_op>(x);
}

/// 1 / (1 + exp(-x)): probabilities.
template <class Op, class... Args>
constexpr auto sigmoid(node<Op, Args...> x) {
    return detail::make<detail::ops::sigmoid_op>(x);
}

/// log sigmoid(x), with no underflow.
template <class Op, class... Args>
constexpr auto log_sigmoid(node<Op, Args...> x) {
    return detail::make<detail::ops::log_sigmoid_op>(x);
}

template <class Op, class... Args>
constexpr auto tanh(node<Op, Args...> x) {
    return detail::make<detail::ops::tanh_op>(x);
}

/// The natural logarithm. That of exponentials, sigmoids and softmaxes is rewritten to a stable form.
template <class Op, class... Args>
constexpr auto log(node<Op, Args...> x) {
    return detail::make<detail::ops::log_op>(x);
}

/// log(1 + x), accurate for tiny x.
template <class Op, class... Args>
constexpr auto log1p(node<Op, Args...> x) {
    return detail::make<detail::ops::log1p_op>(x);
}

/// x·log(y), and 0 where x is 0 and y is not NaN.
template <class X, class Y>
requires detail::any_formula<X, Y>
constexpr auto xlogy(X&& x, Y&& y) { return detail::make<detail::ops::xlogy_op>(x, y); }

/// x to a finite power y. A negative x needs a whole y, and pow(0, 0) is 1. The gradient at x = 0 is 0 unless
/// y is 1. The relative error grows with |y log x|: `square` is exact, and faster.
template <class X, class Y>
requires detail::any_formula<X, Y>
constexpr auto pow(X&& x, Y&& y) { return detail::make<detail::ops::pow_op>(x, y); }

}  // namespace xloss
