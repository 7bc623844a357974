#pragma once

#include <xloss/catalogue/checks.hpp>

// Losses that ask for a margin. A target t is ±1, and 0 means -1. On a hinge, the gradient is 0.

namespace xloss {

namespace detail {

/// t·p, which is positive if the prediction is on the right side.
constexpr auto agreement(const auto& t, const auto& p) {
    return let(t, prediction(p), [](auto sign, auto score) { return where(sign == 0, -1, sign) * score; });
}

constexpr auto margin_of(const auto& margin) { return parameter("margin", margin, nonnegative); }

}  // namespace detail

/// mean relu(1 - tp)
constexpr auto hinge(const auto& t, const formula auto& p) { return mean(relu(1 - detail::agreement(t, p))); }

/// mean relu(1 - tp)²
constexpr auto squared_hinge(const auto& t, const formula auto& p) {
    return mean(square(relu(1 - detail::agreement(t, p))));
}

/// mean softplus(-tp)
constexpr auto soft_margin(const auto& t, const formula auto& p) {
    return mean(softplus(-detail::agreement(t, p)));
}

/// relu(1 + max((1 - t)p) - Σ tp), for a one-hot t.
constexpr auto categorical_hinge(const formula auto& t, const formula auto& p) {
    return let(t, detail::prediction(p), [](auto hot, auto score) {
        return relu(1 + max(weighted(1 - hot, score)) - sum(weighted(hot, score)));
    });
}

/// Σ relu(margin - p[label] + p) over the wrong classes, divided by the number of classes.
template <class Margin = double>
constexpr auto multi_margin(const formula auto& labels, const formula auto& p, const Margin& margin = 1.0) {
    return let(detail::label_before(labels, p), detail::prediction(p), detail::margin_of(margin),
               [](auto y, auto score, auto m) {
                   return mean(where(one_hot(y), 0, relu(m + (score - at(score, y)))));
               });
}

/// mean relu(margin - t(a - b)): a should rank above b where t is 1.
template <class Margin = double>
constexpr auto margin_ranking(const auto& t, const formula auto& a, const formula auto& b,
                              const Margin& margin = 0.0) {
    return mean(relu(detail::margin_of(margin) - detail::agreement(t, a - detail::prediction(b))));
}

/// relu(‖anchor - positive‖ - ‖anchor - negative‖ + margin). A distance of 0 has no gradient.
template <class Margin = double>
constexpr auto triplet_margin(const formula auto& anchor, const formula auto& positive,
                              const formula auto& negative, const Margin& margin = 1.0) {
    return let(anchor, positive, negative, detail::margin_of(margin),
               [](auto a, auto same, auto other, auto m) {
                   return relu(sqrt(sum(square(a - same))) - sqrt(sum(square(a - other))) + m);
               });
}

/// mean (relu(1 - real) + relu(1 + fake)), of a discriminator's scores.
constexpr auto gan_hinge_discriminator(const formula auto& real, const formula auto& fake) {
    return mean(relu(1 - real) + relu(1 + fake));
}

/// -mean fake, of a discriminator's scores.
constexpr auto gan_hinge_generator(const formula auto& fake) { return -mean(fake); }

}  // namespace xloss
