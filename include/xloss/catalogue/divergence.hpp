#pragma once

#include <xloss/catalogue/distribution.hpp>

// Divergences of scores q from a target distribution t. Either may be logits or probabilities.

namespace xloss {

namespace detail {

/// p log p. If the scores `q` are probabilities it has their floor, so that equal distributions give 0.
constexpr auto p_log_p(auto p, auto q) {
    if constexpr (holds_logits<decltype(q)>) {
        return xlogy(p, p);
    } else {
        return p * primitive<ops::floored_log>{}(p);
    }
}

}  // namespace detail

/// Σ t log(t / q)
constexpr auto kl_divergence(const expression auto& target, const expression auto& scores) {
    using namespace detail;
    return let(target_scores<exclusive>(target_for(target, scores)), scores_of<exclusive>(scores),
               [](auto given, auto q) {
                   const auto t = probability<exclusive>(given);
                   return sum(p_log_p(t, q) - weighted(t, log_probability<exclusive>(q)));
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
