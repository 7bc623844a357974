#pragma once

#include <xloss/catalogue/checks.hpp>

// Losses that ask for a margin. A target t is ±1, and 0 means -1. On a hinge, the gradient is 0.

namespace xloss {

namespace detail::ops {

/// softplus(-z), without the test for a gradient of 0 that softplus needs for classes masked with -inf.
struct soft_margin_op {
    static constexpr auto value(auto z) { return softplus(-z); }
    static constexpr auto derivative(auto z) { return -sigmoid(-z); }
    static constexpr auto closed_derivative(auto z) { return -sigmoid(-z); }
};

}  // namespace detail::ops

namespace detail {

/// t·p, which is positive if the prediction is on the right side.
constexpr auto agreement(const expression auto& t, const expression auto& p) {
    return let(target_for(t, p), prediction(p),
               [](auto sign, auto score) { return where(sign == 0, -1, sign) * score; });
}

constexpr auto margin_of(const expression auto& margin) { return parameter("margin", margin, nonnegative); }

}  // namespace detail

/// mean relu(1 - tp)
constexpr auto hinge(const expression auto& t, const expression auto& p) {
    return mean(relu(1 - detail::agreement(t, p)));
}

/// mean relu(1 - tp)²
constexpr auto squared_hinge(const expression auto& t, const expression auto& p) {
    return mean(square(relu(1 - detail::agreement(t, p))));
}

/// mean softplus(-tp)
constexpr auto soft_margin(const expression auto& t, const expression auto& p) {
    return mean(primitive<detail::ops::soft_margin_op>{}(detail::agreement(t, p)));
}

/// relu(1 + max((1 - t)p) - Σ tp), for a one-hot t.
constexpr auto categorical_hinge(const expression auto& t, const expression auto& p) {
    return let(detail::target_for(t, p), detail::prediction(p), [](auto hot, auto score) {
        return relu(1 + (max(weighted(1 - hot, score)) - sum(weighted(hot, score))));
    });
}

/// Σ relu(margin - p[label] + p) over the wrong classes, divided by the number of classes.
template <expression Margin = double>
constexpr auto multi_margin(const expression auto& labels, const expression auto& p,
                            const Margin& margin = 1.0) {
    using namespace detail;
    return let(checked_label(target_for(labels, p)), prediction(p), margin_of(margin),
               [](auto y, auto score, auto m) {
                   const auto right = at(score, y);
                   return mean(where(is_column(y), 0, relu(m + (score - right)))) + nan_in(right);
               });
}

/// mean relu(margin - t(a - b)): a should rank above b where t is 1.
template <expression Margin = double>
constexpr auto margin_ranking(const expression auto& t, const expression auto& a, const expression auto& b,
                              const Margin& margin = 0.0) {
    using namespace detail;
    return mean(relu(margin_of(margin) - agreement(target_for(t, b), target_for(a, b) - prediction(b))));
}

/// relu(‖anchor - positive‖ - ‖anchor - negative‖ + margin). A distance of 0 has no gradient.
template <expression Margin = double>
constexpr auto triplet_margin(const expression auto& anchor, const expression auto& positive,
                              const expression auto& negative, const Margin& margin = 1.0) {
    using detail::target_for;
    return let(target_for(anchor, negative), target_for(positive, negative), detail::prediction(negative),
               detail::margin_of(margin), [](auto a, auto same, auto other, auto m) {
                   return relu(sqrt(sum(square(a - same))) - sqrt(sum(square(a - other))) + m);
               });
}

/// mean (relu(1 - real) + relu(1 + fake)), of a discriminator's scores.
constexpr auto gan_hinge_discriminator(const expression auto& real, const expression auto& fake) {
    return let(detail::target_for(real, fake), detail::prediction(fake),
               [](auto r, auto f) { return mean(relu(1 - r) + relu(1 + f)); });
}

/// -mean fake, of a discriminator's scores.
constexpr auto gan_hinge_generator(const expression auto& fake) { return -mean(detail::prediction(fake)); }

}  // namespace xloss
