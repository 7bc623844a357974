#pragma once

#include <xloss/formula/exponential.hpp>
#include <xloss/formula/rows.hpp>

// Class scores: the softmax family, and the casts that give a formula a kind.

namespace xloss {

namespace ops {

/// x less the row's maximum. An element equal to it gives 0, also when both are infinite.
struct centred {
    static constexpr auto value(auto x) {
        return detail::raw<detail::op::centre>(x, detail::raw<detail::op::peak>(x));
    }
    // Nothing built on this depends on the shift, so none of the gradient goes to the maximum. A class masked
    // with -inf has a gradient of 0, which stays 0 when the chain rule multiplies it by that score.
    static constexpr auto derivative(auto /*x*/) { return detail::absorbing(1); }
};

struct exp_centred : detail::machine<detail::op::exp_nonpositive> {
    static constexpr auto derivative(auto x) { return detail::raw<detail::op::exp_nonpositive>(x); }
};

/// The terms of softmax's denominator: each is at most 1, and one of them is 1.
constexpr auto softmax_terms(auto x) { return detail::make<exp_centred>(detail::make<centred>(x)); }

constexpr auto log_of_terms(auto x) { return detail::make<bare_log>(sum(softmax_terms(x))); }

struct log_sum_exp {
    static constexpr auto is = detail::function::logsumexp;
    static constexpr auto value(auto x) { return detail::raw<detail::op::peak>(x) + log_of_terms(x); }
};

/// The catalogue's log_softmax, which spares its losses the compile time of the rewrites.
struct bare_log_normalised {
    static constexpr auto demands = detail::demand::two_classes;
    // Shifting first keeps a small loss accurate beside huge logits.
    static constexpr auto value(auto x) { return detail::make<centred>(x) - log_of_terms(x); }
};

struct log_normalised : bare_log_normalised {
    static constexpr auto is = detail::function::log_softmax;
};

/// term / total, through one reciprocal a row. A class of probability 0 passes no gradient.
struct fraction {
    static constexpr auto value(auto term, auto total) { return term * (1 / total); }
    static constexpr auto derivative(auto term, auto total) {
        return partials(where(term == 0, 0, 1 / total), detail::unless_zero(term) * -square(1 / total));
    }
};

struct normalised {
    static constexpr auto is = detail::function::softmax;
    static constexpr auto demands = detail::demand::two_classes;
    static constexpr auto value(auto x) {
        return detail::make<fraction>(softmax_terms(x), sum(softmax_terms(x)));
    }
    static constexpr kind kind_of(detail::form /*x*/) { return kind::probs; }
};

/// Whether the rewrites find log q without forming q, so that it is right however small q is. They do not
/// vouch for a factor of q that is below `floor`.
struct stable_log_test {
    static constexpr auto is = detail::function::has_stable_log;
    static constexpr auto value(auto /*q*/, auto /*floor*/) { return 0; }
};

struct logits_cast {
    static constexpr kind declares = kind::logits;
    static constexpr auto value(auto x) { return x; }
};

struct probs_cast {
    static constexpr auto demands = detail::demand::unit_interval;
    static constexpr kind declares = kind::probs;
    static constexpr auto value(auto x) { return x; }
};

}  // namespace ops

/// log Σ exp(x) over the row, with no overflow.
template <class Op, class... Args>
constexpr auto logsumexp(node<Op, Args...> x) {
    return detail::over_row<ops::log_sum_exp>(x);
}

/// exp(x) / Σ exp(x) over the row: probabilities. Equal infinities count as equal numbers.
template <class Op, class... Args>
constexpr auto softmax(node<Op, Args...> x) {
    return detail::over_row<ops::normalised>(x);
}

/// x - logsumexp(x).
template <class Op, class... Args>
constexpr auto log_softmax(node<Op, Args...> x) {
    return detail::over_row<ops::log_normalised>(x);
}

/// x, declared to hold logits.
template <formula X>
constexpr auto as_logits(const X& x) {
    return detail::make<ops::logits_cast>(x);
}

/// x, declared to hold probabilities. If x is an input, each call checks that it lies in [0, 1].
template <formula X>
constexpr auto as_probs(const X& x) {
    return detail::make<ops::probs_cast>(x);
}

}  // namespace xloss
