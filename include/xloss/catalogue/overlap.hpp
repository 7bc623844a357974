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
                  "the Dice and Tversky losses take probabilities: write sigmoid(logits) or softmax(logits)");
    return as_probs(detail::lift(p));
}

/// 1 - (shared + s) / (total + s), and 0 if both regions are empty and s is 0. With no s, it is Keras's
/// 1 - shared / (total + 1e-7).
constexpr auto overlap_loss(auto shared, auto total, [[maybe_unused]] auto s) {
    if constexpr (is_absent<decltype(s)>) {
        return 1 - shared / (total + 1e-7);
    } else {
        return where(total + s == 0, 0, 1 - (shared + s) / (total + s));
    }
}

/// `body(t, p, s)`, for the arguments of a Dice loss whose sums keep the classes apart.
template <class... Options>
constexpr auto dice_by_class(auto body, const expression auto& target, const expression auto& predicted,
                             const Options&... options) {
    accept_options<Options...>(smooth);
    return let(region(target_for(target, predicted)), region(prediction(predicted)),
               given_or(smooth.in(options...), 1e-5), body);
}

}  // namespace detail

/// 1 - 2 Σ tp / (Σ t + Σ p + 1e-7). With the option `smooth`, 1 - (2 Σ tp + s) / (Σ t + Σ p + s).
template <class... Options>
constexpr auto dice(const expression auto& target, const expression auto& predicted,
                    const Options&... options) {
    using namespace detail;
    accept_options<Options...>(smooth);
    return let(region(target_for(target, predicted)), region(prediction(predicted)), smooth.in(options...),
               [](auto t, auto p, auto s) { return overlap_loss(2 * area(t * p), area(t + p), s); });
}

/// 1 - TP / (TP + α FP + β FN + 1e-7), with TP = Σ tp, FP = Σ (1 - t)p and FN = Σ t(1 - p). With the option
/// `smooth`, 1 - (TP + s) / (TP + α FP + β FN + s).
template <expression Alpha = double, expression Beta = double, class... Options>
constexpr auto tversky(const expression auto& target, const expression auto& predicted,
                       const Alpha& alpha = 0.5, const Beta& beta = 0.5, const Options&... options) {
    using namespace detail;
    accept_options<Options...>(smooth);
    return let(region(target_for(target, predicted)), region(prediction(predicted)),
               parameter("alpha", alpha, nonnegative), parameter("beta", beta, nonnegative),
               smooth.in(options...), [](auto t, auto p, auto a, auto b, auto s) {
                   const auto shared = area(t * p);
                   return overlap_loss(
                       shared, shared + scaled_sum(a, area((1 - t) * p)) + scaled_sum(b, area(t * (1 - p))),
                       s);
               });
}

template <class Key, class Value>
constexpr auto tversky(const expression auto& target, const expression auto& predicted,
                       const argument<Key, Value>& smoothing) {
    return tversky(target, predicted, 0.5, 0.5, smoothing);
}

/// The mean over the classes of 1 - (2 Σ tp + s) / (Σ t + Σ p + s). A row is a pixel, and the sums run over
/// its group. The option `smooth` sets s, which is 1e-5 by default. A class that neither t nor p has gives 0.
template <class... Options>
constexpr auto group_dice(const expression auto& target, const expression auto& predicted,
                          const Options&... options) {
    constexpr auto body = [](auto t, auto p, auto s) {
        return mean(detail::overlap_loss(2 * group_sum(t * p), group_sum(t + p), s));
    };
    return detail::dice_by_class(body, target, predicted, options...);
}

/// As `group_dice`, with sums over the whole batch.
template <class... Options>
constexpr auto batch_dice(const expression auto& target, const expression auto& predicted,
                          const Options&... options) {
    constexpr auto body = [](auto t, auto p, auto s) {
        return mean(detail::overlap_loss(2 * batch_sum(t * p), batch_sum(t + p), s));
    };
    return detail::dice_by_class(body, target, predicted, options...);
}

}  // namespace xloss
