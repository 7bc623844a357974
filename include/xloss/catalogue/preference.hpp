#pragma once

#include <xloss/catalogue/checks.hpp>

// Losses on preference pairs. A group holds the tokens of both answers, and `chosen` is 1 on those of the
// preferred one and 0 on the others. `logp` is each token's log-probability, and L = logp - reference.
// ⟨x⟩₁ and ⟨x⟩₀ are the means of x over the chosen tokens and over the others, and are 0 if there are none.

namespace xloss {

namespace detail::ops {

/// log(p / (1 - p)) from log p. A 1 - p below 1e-30 counts as that, so that the odds stay finite.
struct log_odds_op {
    static constexpr double highest = -1e-30;
    static constexpr auto complement(auto logp) { return -expm1(minimum(highest, logp)); }
    static constexpr auto value(auto logp) { return logp - raw<op::log>(complement(logp)); }
    static constexpr auto derivative(auto logp) { return where(logp > highest, 1, 1 / complement(logp)); }
};

}  // namespace detail::ops

namespace detail {

/// The argument `chosen`. If it is an input, each call checks that it lies in [0, 1].
constexpr auto sides_of(const expression auto& chosen, const expression auto& logp) {
    return as_probs(detail::lift(target_for(chosen, logp)));
}

/// The mean of x over the tokens on which `side` is 1. An infinity on the other side takes no part.
constexpr auto side_mean(auto side, auto x) {
    return let(group_sum(weighted(side, x)), group_sum(side),
               [](auto total, auto tokens) { return total / where(tokens == 0, 1, tokens); });
}

/// ⟨x⟩₁ - ⟨x⟩₀
constexpr auto mean_margin(auto chosen, auto x) { return side_mean(chosen, x) - side_mean(1 - chosen, x); }

/// The log-odds of a side's mean log-probability, and 0 if it has no tokens.
constexpr auto side_log_odds(auto side, auto logp) {
    return where(group_sum(side) == 0, 0, primitive<ops::log_odds_op>{}(side_mean(side, logp)));
}

}  // namespace detail

/// softplus(-β (Σ₁ L - Σ₀ L)): direct preference optimization (Rafailov et al., 2023).
constexpr auto dpo(const expression auto& chosen, const expression auto& logp,
                   const expression auto& reference, const expression auto& beta) {
    using namespace detail;
    return let(sides_of(chosen, logp), prediction(logp) - target_for(reference, logp),
               parameter("beta", beta, positive), [](auto c, auto log_ratio, auto b) {
                   return softplus(-b * group_sum((2 * c - 1) * log_ratio));
               });
}

/// (⟨L⟩₁ - ⟨L⟩₀ - 1 / 2β)²: identity preference optimization (Azar et al., 2023), on means over tokens.
constexpr auto ipo(const expression auto& chosen, const expression auto& logp,
                   const expression auto& reference, const expression auto& beta) {
    using namespace detail;
    return let(sides_of(chosen, logp), prediction(logp) - target_for(reference, logp),
               parameter("beta", beta, positive),
               [](auto c, auto log_ratio, auto b) { return square(mean_margin(c, log_ratio) - 0.5 / b); });
}

/// softplus(γ - β (⟨logp⟩₁ - ⟨logp⟩₀)): simple preference optimization (Meng, Xia and Chen, 2024).
constexpr auto simpo(const expression auto& chosen, const expression auto& logp, const expression auto& beta,
                     const expression auto& gamma) {
    using namespace detail;
    return let(sides_of(chosen, logp), prediction(logp), parameter("beta", beta, positive),
               parameter("gamma", gamma, nonnegative),
               [](auto c, auto x, auto b, auto g) { return softplus(g - b * mean_margin(c, x)); });
}

/// -⟨logp⟩₁ + β softplus(o₀ - o₁), for the log-odds o = ⟨logp⟩ - log(1 - exp⟨logp⟩): odds ratio preference
/// optimization (Hong, Lee and Thorne, 2024). An empty side has o = 0. A 1 - exp⟨logp⟩ below 1e-30 counts as
/// that, so the loss is finite for an answer of probability 1.
constexpr auto orpo(const expression auto& chosen, const expression auto& logp, const expression auto& beta) {
    using namespace detail;
    return let(sides_of(chosen, logp), prediction(logp), parameter("beta", beta, nonnegative),
               [](auto c, auto x, auto b) {
                   return weighted(b, softplus(side_log_odds(1 - c, x) - side_log_odds(c, x))) -
                          side_mean(c, x);
               });
}

}  // namespace xloss
