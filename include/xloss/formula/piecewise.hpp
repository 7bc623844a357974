#pragma once

#include <concepts>
#include <limits>

#include <xloss/formula/operators.hpp>

// The primitives that need only arithmetic and comparisons. A NaN argument gives NaN in each.

namespace xloss {

namespace detail {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// `larger` or `smaller`, with NaN on either side coming through.
template <op Code, class A, class B>
constexpr auto extreme(A a, B b) {
    return raw<op::select>(a != a, a, raw<Code>(a, b));  // NOLINT(misc-redundant-expression): is NaN
}

/// The derivatives of a choice that takes `a` if `wins`. A tie gives half to each side.
constexpr auto partials_of_choice(auto wins, auto loses, auto ties) {
    return partials(where(loses, 0, where(ties, 0.5, 1)), where(wins, 0, where(ties, 0.5, 1)));
}

}  // namespace detail

namespace detail::ops {

struct abs_op : machine<op::abs> {
    static constexpr auto derivative(auto x) { return where(x == 0, 0, raw<op::copysign>(1, x)); }
};

struct square_op {
    static constexpr auto is = function::square;
    static constexpr auto value(auto x) { return x * x; }
    static constexpr auto derivative(auto x) { return 2 * x; }
};

struct relu_op {
    static constexpr auto value(auto x) { return raw<op::larger>(0, x); }
    static constexpr auto derivative(auto x) { return where(x > 0, 1, 0); }
};

struct maximum_op {
    static constexpr auto value(auto a, auto b) { return extreme<op::larger>(a, b); }
    static constexpr auto derivative(auto a, auto b) { return partials_of_choice(a > b, a < b, a == b); }
    static constexpr kind kind_of(form a, form b) { return only(kind::probs, mixed(a, b)); }
};

struct minimum_op {
    static constexpr auto value(auto a, auto b) { return extreme<op::smaller>(a, b); }
    static constexpr auto derivative(auto a, auto b) { return partials_of_choice(b > a, a > b, a == b); }
    static constexpr kind kind_of(form a, form b) { return maximum_op::kind_of(a, b); }
};

struct clip_op {
    static constexpr auto value(auto x, auto low, auto high) { return minimum(high, maximum(low, x)); }
    static constexpr auto derivative(auto x, auto low, auto high) {
        return partials(where(low <= x && x <= high, 1, 0), where(x < low && low <= high, 1, 0),
                        where(x > high || low > high, 1, 0));
    }
    static constexpr kind kind_of(form x, form /*low*/, form /*high*/) { return only(kind::probs, x.holds); }
};

struct weighted_op {
    static constexpr auto is = function::multiply;
    static constexpr auto value(auto w, auto x) {
        return where(w == 0 && x == x, 0, w * x);  // NOLINT(misc-redundant-expression): not NaN
    }
    static constexpr auto derivative(auto w, auto x) {
        return partials(where(w == 0 && abs(x) == infinity, 0, x), absorbing(w));
    }
};

struct stop_gradient_op {
    static constexpr auto is = function::stop_gradient;
    static constexpr auto value(auto x) { return x; }
    static constexpr auto derivative(auto /*x*/) { return 0; }
    static constexpr kind kind_of(form x) { return x.holds; }
};

}  // namespace detail::ops

/// |x|. The gradient at 0 is 0.
template <class Op, class... Args>
constexpr auto abs(node<Op, Args...> x) {
    return detail::make<detail::ops::abs_op>(x);
}

template <class Op, class... Args>
constexpr auto square(node<Op, Args...> x) {
    return detail::make<detail::ops::square_op>(x);
}

/// x where it is positive, and 0 elsewhere. The gradient at 0 is 0.
template <class Op, class... Args>
constexpr auto relu(node<Op, Args...> x) {
    return detail::make<detail::ops::relu_op>(x);
}

/// The larger of two, element by element. Ties share the gradient equally.
template <class A, class B>
requires detail::any_formula<A, B>
constexpr auto maximum(A&& a, B&& b) { return detail::make<detail::ops::maximum_op>(a, b); }

/// The smaller of two, element by element. Ties share the gradient equally.
template <class A, class B>
requires detail::any_formula<A, B>
constexpr auto minimum(A&& a, B&& b) { return detail::make<detail::ops::minimum_op>(a, b); }

/// x limited to [low, high]. On a bound, x has the whole gradient.
template <class X, class Low, class High>
requires detail::any_formula<X, Low, High>
constexpr auto clip(X&& x, Low&& low, High&& high) {
    return detail::make<detail::ops::clip_op>(x, low, high);
}

/// w·x, except that 0 times an infinity is 0, in the gradient too: `weighted(truth, log_softmax(logits))`
/// ignores the classes that are masked with -inf.
template <class W, class X>
requires detail::any_formula<W, X>
constexpr auto weighted(W&& w, X&& x) { return detail::make<detail::ops::weighted_op>(w, x); }

/// x, with no gradient.
template <class Op, class... Args>
constexpr auto stop_gradient(node<Op, Args...> x) {
    return detail::make<detail::ops::stop_gradient_op>(x);
}

}  // namespace xloss
