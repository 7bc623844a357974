#pragma once

#include <xloss/catalogue/distribution.hpp>

// The entropy of scores q, and their divergences from a target distribution t. Either may be logits or
// probabilities.

namespace xloss {

namespace detail::ops {

/// p log p, which is 0 and flat at 0.
struct xlogx_op {
    static constexpr auto log_of(auto p) { return raw<op::log>(where(p == 0, 1, p)); }
    static constexpr auto value(auto p) { return p * log_of(p); }
    static constexpr auto derivative(auto p) { return where(p == 0, 0, log_of(p) + 1); }
    static constexpr auto closed_derivative(auto p) { return where(p == 0, 0, log(p) + 1); }
};

}  // namespace detail::ops

namespace detail {

/// p log p, from the logits of p where it is their softmax.
template <class P>
constexpr auto p_log_p(P p) {
    if constexpr (std::is_same_v<mp::mp_first<P>, ops::softmax_op>) {
        return weighted(p, log_probability(inner(p)));
    } else {
        return primitive<ops::xlogx_op>{}(p);
    }
}

/// The same with the floor of the scores `q`, if they have one, so that equal distributions give 0.
constexpr auto p_log_p(auto p, auto q) {
    if constexpr (holds_logits<decltype(q)>) {
        return p_log_p(p);
    } else {
        return where(needs_no_floor(q), p_log_p(p), p * primitive<ops::floored_log_op>{}(p));
    }
}

}  // namespace detail

/// -Σ q log q. A class of probability 0 takes no part, and has no gradient.
constexpr auto entropy(const expression auto& scores) {
    using namespace detail;
    return let(scores_of<exclusive>(scores), [](auto q) { return -sum(p_log_p(probability<exclusive>(q))); });
}

/// Σ t log(t / q)
constexpr auto kl_divergence(const expression auto& target, const expression auto& scores) {
    using namespace detail;
    return let(target_scores<exclusive>(target_for(target, scores)), scores_of<exclusive>(scores),
               [](auto given, auto q) {
                   const auto t = probability<exclusive>(given);
                   return sum(p_log_p(t, q) - weighted(t, log_probability(q)));
               });
}

/// The mean of the KL divergences of t and of q from their midpoint.
constexpr auto js_divergence(const expression auto& target, const expression auto& scores) {
    using namespace detail;
    return let(target_scores<exclusive>(target_for(target, scores)), scores_of<exclusive>(scores),
               [](auto given, auto q) {
                   const auto t = probability<exclusive>(given);
                   const auto p = probability<exclusive>(q);
                   return sum(0.5 * (p_log_p(t, q) + p_log_p(p, q)) - p_log_p(0.5 * (t + p), q));
               });
}

}  // namespace xloss
