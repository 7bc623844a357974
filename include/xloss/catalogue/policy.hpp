#pragma once

#include <cstddef>

#include <xloss/catalogue/checks.hpp>
#include <xloss/catalogue/series.hpp>

// The terms of policy-gradient losses. `logp` is an action's log-probability under the policy being trained.
// They reduce nothing, so they serve for a token, or for a sequence through `group_mean(logp)`.

namespace xloss {

/// -min(ρA, clip(ρ, 1 - low, 1 + high) A), for the advantage A and ρ = exp(logp - old): the clipped surrogate
/// of proximal policy optimization (Schulman et al., 2017). On a bound, ρ has the whole gradient. A ratio
/// that overflows does no harm where it is clipped, or where A is 0.
constexpr auto ppo_clip(const expression auto& advantage, const expression auto& logp,
                        const expression auto& old, const expression auto& low, const expression auto& high) {
    using namespace detail;
    return let(
        target_for(advantage, logp), prediction(logp) - target_for(old, logp), parameter("low", low, unit),
        parameter("high", high, nonnegative), [](auto a, auto log_ratio, auto below, auto above) {
            // The sign of A decides which of the two bounds can be the minimum.
            return -a * clip(exp(log_ratio), where(a < 0, 1 - below, 0), where(a < 0, infinity, 1 + above));
        });
}

/// exp(-L) + L - 1, for L = logp - reference: Schulman's estimator k3 of the KL divergence from the reference
/// policy. It is never negative, and keeps its relative accuracy as L nears 0.
constexpr auto kl_estimate(const expression auto& logp, const expression auto& reference) {
    using namespace detail;
    return primitive<ops::exp_remainder_op>{}(target_for(reference, logp) - prediction(logp));
}

}  // namespace xloss
