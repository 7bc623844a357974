#pragma once

#include <xloss/catalogue/distribution.hpp>

// Losses on the overlap of a predicted region p with a target region t, both in [0, 1].

namespace xloss {

namespace detail::ops {

/// A sum over a whole region. An overlap taken over the wrong axes gives a plausible but useless loss, so
/// the caller must say which axes make an example.
struct area_op {
    static constexpr auto demands = demand::example_axes;
    static constexpr auto value(auto x) { return sum(x); }
};

}  // namespace detail::ops

namespace detail {

constexpr auto area(auto x) { return over_row<ops::area_op>(x); }

template <expression P>
constexpr auto region(const P& p) {
    static_assert(!holds_logits<P>,
                  "dice and tversky take probabilities: write sigmoid(logits) or softmax(logits)");
    return as_probs(detail::lift(p));
}

}  // namespace detail

/// 1 - 2 Σ tp / (Σ t + Σ p + 1e-7)
constexpr auto dice(const expression auto& target, const expression auto& predicted) {
    using namespace detail;
    return let(region(target_for(target, predicted)), region(prediction(predicted)),
               [](auto t, auto p) { return 1 - 2 * area(t * p) / (area(t + p) + 1e-7); });
}

/// 1 - TP / (TP + α FP + β FN + 1e-7), with TP = Σ tp, FP = Σ (1 - t)p and FN = Σ t(1 - p).
template <expression Alpha = double, expression Beta = double>
constexpr auto tversky(const expression auto& target, const expression auto& predicted,
                       const Alpha& alpha = 0.5, const Beta& beta = 0.5) {
    using namespace detail;
    return let(region(target_for(target, predicted)), region(prediction(predicted)),
               parameter("alpha", alpha, nonnegative), parameter("beta", beta, nonnegative),
               [](auto t, auto p, auto a, auto b) {
                   return 1 -
                          area(t * p) / (area(t * p) + a * area((1 - t) * p) + b * area(t * (1 - p)) + 1e-7);
               });
}

}  // namespace xloss
