#pragma once

#include <xloss/catalogue/checks.hpp>

// Losses on real-valued predictions p of targets t, with the error e = p - t.

namespace xloss {

namespace detail {

constexpr auto error(const auto& t, const auto& p) { return prediction(p) - t; }

}  // namespace detail

namespace ops {

struct huber_term {
    static constexpr auto value(auto e, auto delta) {
        const auto inside = minimum(delta, abs(e));
        return inside * (abs(e) - 0.5 * inside);
    }
    static constexpr auto derivative(auto e, auto delta) {
        return partials(clip(e, -delta, delta), relu(abs(e) - delta));
    }
};

/// With u = exp|e| - 1, cosh e is 1 + u² / (2u + 2), which keeps a tiny e from cancelling.
struct log_cosh_term {
    static constexpr auto value(auto e) {
        const auto u = detail::growth(e);
        return log1p(square(u) / (2 * u + 2)) + relu(abs(e) - detail::saturation);
    }
    static constexpr auto derivative(auto e) { return tanh(e); }
};

}  // namespace ops

/// mean e²
constexpr auto mean_squared_error(const auto& t, const formula auto& p) {
    return mean(square(detail::error(t, p)));
}

/// mean |e|
constexpr auto mean_absolute_error(const auto& t, const formula auto& p) {
    return mean(abs(detail::error(t, p)));
}

/// mean e² / (mean t² + ε)
template <class Epsilon = double>
constexpr auto relative_mean_squared_error(const formula auto& t, const formula auto& p,
                                           const Epsilon& epsilon = 1e-5) {
    return mean_squared_error(t, p) /
           (mean(square(t)) + detail::parameter("epsilon", epsilon, detail::nonnegative));
}

/// 100 mean |e| / max(|t|, 1e-7)
constexpr auto mean_absolute_percentage_error(const formula auto& t, const formula auto& p) {
    return 100 * mean(abs(detail::error(t, p)) / maximum(1e-7, abs(t)));
}

/// mean (log1p p - log1p t)², for p and t above -1.
constexpr auto mean_squared_logarithmic_error(const formula auto& t, const formula auto& p) {
    return mean(square(log1p(detail::prediction(p)) - log1p(t)));
}

/// The mean of e²/2 within δ, and of δ(|e| - δ/2) beyond it.
template <class Delta = double>
constexpr auto huber(const auto& t, const formula auto& p, const Delta& delta = 1.0) {
    return mean(primitive<ops::huber_term>{}(detail::error(t, p),
                                             detail::parameter("delta", delta, detail::positive)));
}

/// huber(t, p, β) / β
template <class Beta = double>
constexpr auto smooth_l1(const auto& t, const formula auto& p, const Beta& beta = 1.0) {
    return let(detail::error(t, p), detail::parameter("beta", beta, detail::positive),
               [](auto e, auto b) { return mean(primitive<ops::huber_term>{}(e, b) / b); });
}

/// mean log cosh e
constexpr auto log_cosh(const auto& t, const formula auto& p) {
    return mean(primitive<ops::log_cosh_term>{}(detail::error(t, p)));
}

/// mean max(-τe, (1 - τ)e): the loss of the τ-quantile.
constexpr auto pinball(const auto& t, const formula auto& p, const auto& tau) {
    return let(detail::error(t, p), detail::parameter("tau", tau, detail::unit),
               [](auto e, auto q) { return mean(maximum(-q * e, (1 - q) * e)); });
}

/// mean (rate - t log rate). Written `poisson(truth, exp(pred))`, it takes no logarithm.
constexpr auto poisson(const auto& t, const formula auto& rate) {
    const auto r = detail::prediction(rate);
    return mean(r - xlogy(t, r));
}

/// mean (log v + e²/v) / 2, for a positive variance v.
constexpr auto gaussian_nll(const auto& t, const formula auto& p, const auto& variance) {
    const auto v = detail::parameter("variance", variance, detail::positive);
    return mean(log(v) + square(detail::error(t, p)) / v) / 2;
}

/// 1 - cos(t, p). A zero vector gives 1 and no gradient.
constexpr auto cosine_distance(const formula auto& t, const formula auto& p) {
    return let(t, detail::prediction(p), [](auto a, auto b) {
        const auto norms = sqrt(sum(square(a))) * sqrt(sum(square(b)));
        return 1 - where(norms == 0, 0, sum(a * b) / norms);
    });
}

}  // namespace xloss
