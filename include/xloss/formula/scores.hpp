#pragma once

#include <xloss/formula/exponential.hpp>
#include <xloss/formula/rows.hpp>

// Class scores: the softmax family, and the casts that give a formula a kind.

namespace xloss {

namespace detail::ops {

/// x minus the row's maximum: the shift that keeps a softmax from overflowing (Blanchard, Higham and Higham,
/// "Accurately computing the log-sum-exp and softmax functions", 2021). The maximum itself gives 0, even if
/// infinite.
struct max_shift_op {
    static constexpr auto value(auto x) { return raw<op::max_shift>(x, raw<op::nanmax>(x)); }
    // Nothing built on this depends on the shift, so none of the gradient goes to the maximum. A class masked
    // with -inf has a gradient of 0, which stays 0 when the chain rule multiplies it by that score.
    static constexpr auto derivative(auto /*x*/) { return absorbing(1); }
};

struct exp_nonpositive_op : machine<op::exp_nonpositive> {
    static constexpr auto derivative(auto x) { return make<exp_nonpositive_op>(x); }
};

/// The terms of softmax's denominator: each is at most 1, and one of them is 1.
constexpr auto softmax_terms(auto x) { return make<exp_nonpositive_op>(make<max_shift_op>(x)); }

constexpr auto log_of_terms(auto x) { return make<bare_log_op>(sum(softmax_terms(x))); }

struct logsumexp_op {
    static constexpr auto is = function::logsumexp;
    static constexpr auto value(auto x) { return raw<op::nanmax>(x) + log_of_terms(x); }
};

/// The catalogue's log_softmax, which spares its losses the compile time of the rewrites.
struct bare_log_softmax_op {
    static constexpr auto demands = demand::two_classes;
    // Shifting first keeps a small loss accurate beside huge logits.
    static constexpr auto value(auto x) { return make<max_shift_op>(x) - log_of_terms(x); }
};

struct log_softmax_op : bare_log_softmax_op {
    static constexpr auto is = function::log_softmax;
};

/// term / total, through one reciprocal a row. A class of probability 0 passes no gradient.
struct fraction_op {
    static constexpr auto value(auto term, auto total) { return term * (1 / total); }
    static constexpr auto derivative(auto term, auto total) {
        return partials(where(term == 0, 0, 1 / total), unless_zero(term) * -square(1 / total));
    }
};

struct softmax_op {
    static constexpr auto is = function::softmax;
    static constexpr auto demands = demand::two_classes;
    static constexpr auto value(auto x) { return make<fraction_op>(softmax_terms(x), sum(softmax_terms(x))); }
    static constexpr kind kind_of(form /*x*/) { return kind::probs; }
};

/// Whether the rewrites find log q without forming q, so that it is right however small q is. It is false
/// where they leave a factor of q that is below `floor`.
struct has_stable_log_op {
    static constexpr auto is = function::has_stable_log;
    static constexpr auto value(auto /*q*/, auto /*floor*/) { return 0; }
};

struct as_logits_op {
    static constexpr kind declares = kind::logits;
    static constexpr auto value(auto x) { return x; }
};

struct as_probs_op {
    static constexpr auto demands = demand::unit_interval;
    static constexpr kind declares = kind::probs;
    static constexpr auto value(auto x) { return x; }
};

}  // namespace detail::ops

/// log Σ exp(x) over the row, with no overflow.
template <class Op, class... Args>
constexpr auto logsumexp(node<Op, Args...> x) {
    return detail::over_row<detail::ops::logsumexp_op>(x);
}

/// exp(x) / Σ exp(x) over the row: probabilities. Equal infinities count as equal numbers.
template <class Op, class... Args>
constexpr auto softmax(node<Op, Args...> x) {
    return detail::over_row<detail::ops::softmax_op>(x);
}

/// x - logsumexp(x).
template <class Op, class... Args>
constexpr auto log_softmax(node<Op, Args...> x) {
    return detail::over_row<detail::ops::log_softmax_op>(x);
}

/// x, declared to hold logits.
template <formula X>
constexpr auto as_logits(const X& x) {
    return detail::make<detail::ops::as_logits_op>(x);
}

/// x, declared to hold probabilities. If x is an input, each call checks that it lies in [0, 1].
template <formula X>
constexpr auto as_probs(const X& x) {
    return detail::make<detail::ops::as_probs_op>(x);
}

}  // namespace xloss
