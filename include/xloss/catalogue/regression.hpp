#pragma once

#include <xloss/catalogue/checks.hpp>
#include <xloss/formula/norm.hpp>

// Losses on real-valued predictions p of targets t, with the error e = p - t.

namespace xloss {

namespace detail {

constexpr auto error(const expression auto& t, const expression auto& p) {
    return prediction(p) - target_for(t, p);
}

}  // namespace detail

namespace detail::ops {

struct huber_op {
    static constexpr auto inside(auto e, auto delta) { return raw<op::smaller>(abs(e), delta); }
    static constexpr auto value(auto e, auto delta) {
        return inside(e, delta) * fused(-0.5, inside(e, delta), abs(e));
    }
    static constexpr auto derivative(auto e, auto delta) {
        return partials(raw<op::copysign>(inside(e, delta), e), relu(abs(e) - delta));
    }
    static constexpr auto closed_derivative(auto e, auto delta) {
        return partials(clip(e, -delta, delta), relu(abs(e) - delta));
    }
};

/// With u = exp|e| - 1, cosh e is 1 + u² / (2u + 2), which keeps a tiny e from cancelling.
struct log_cosh_op {
    static constexpr auto expm1_abs(auto e) { return raw<op::expm1_small>(minimum(saturation, abs(e))); }
    static constexpr auto value(auto e) {
        const auto u = expm1_abs(e);
        return raw<op::log1p>(square(u) / fused(2, u, 2)) + relu(abs(e) - saturation);
    }
    // tanh e, from the same exponential.
    static constexpr auto derivative(auto e) {
        const auto v = expm1_abs(e) * (expm1_abs(e) + 2);
        return raw<op::copysign>(v / (v + 2), e);
    }
    static constexpr auto closed_derivative(auto e) { return tanh(e); }
};

}  // namespace detail::ops

/// mean e²
constexpr auto mean_squared_error(const expression auto& t, const expression auto& p) {
    return mean(square(detail::error(t, p)));
}

/// mean |e|
constexpr auto mean_absolute_error(const expression auto& t, const expression auto& p) {
    return mean(abs(detail::error(t, p)));
}

/// mean e² / (mean t² + ε)
template <expression Epsilon = double>
constexpr auto relative_mean_squared_error(const expression auto& t, const expression auto& p,
                                           const Epsilon& epsilon = 1e-5) {
    using namespace detail;
    return let(target_for(t, p), prediction(p), parameter("epsilon", epsilon, nonnegative),
               [](auto y, auto x, auto tiny) { return mean(square(x - y)) / (mean(square(y)) + tiny); });
}

/// 100 mean |e| / max(|t|, 1e-7)
constexpr auto mean_absolute_percentage_error(const expression auto& t, const expression auto& p) {
    return let(detail::target_for(t, p), detail::prediction(p),
               [](auto y, auto x) { return 100 * mean(abs(x - y) * (1 / maximum(1e-7, abs(y)))); });
}

/// mean (log1p p - log1p t)², for p and t above -1.
constexpr auto mean_squared_logarithmic_error(const expression auto& t, const expression auto& p) {
    return let(detail::target_for(t, p), detail::prediction(p),
               [](auto y, auto x) { return mean(square(log1p(x) - log1p(y))); });
}

/// The mean of e²/2 within δ, and of δ(|e| - δ/2) beyond it.
template <expression Delta = double>
constexpr auto huber(const expression auto& t, const expression auto& p, const Delta& delta = 1.0) {
    return mean(primitive<detail::ops::huber_op>{}(detail::error(t, p),
                                                   detail::parameter("delta", delta, detail::positive)));
}

/// huber(t, p, β) / β
template <expression Beta = double>
constexpr auto smooth_l1(const expression auto& t, const expression auto& p, const Beta& beta = 1.0) {
    return let(detail::error(t, p), detail::parameter("beta", beta, detail::positive),
               [](auto e, auto b) { return mean(primitive<detail::ops::huber_op>{}(e, b) * (1 / b)); });
}

/// mean log cosh e
constexpr auto log_cosh(const expression auto& t, const expression auto& p) {
    return mean(primitive<detail::ops::log_cosh_op>{}(detail::error(t, p)));
}

/// mean max(-τe, (1 - τ)e): the loss of the τ-quantile.
constexpr auto pinball(const expression auto& t, const expression auto& p, const expression auto& tau) {
    return let(detail::error(t, p), detail::parameter("tau", tau, detail::unit),
               [](auto e, auto q) { return mean(e * (where(e > 0, 1, where(e < 0, 0, 0.5)) - q)); });
}

/// mean (rate - t log rate). Written `poisson(truth, exp(pred))`, it takes no logarithm.
constexpr auto poisson(const expression auto& t, const expression auto& rate) {
    const auto r = detail::prediction(rate);
    return mean(r - xlogy(detail::target_for(t, rate), r));
}

/// mean (log v + e²/v) / 2, for a positive variance v.
constexpr auto gaussian_nll(const expression auto& t, const expression auto& p,
                            const expression auto& variance) {
    const auto v = detail::parameter("variance", variance, detail::positive);
    return mean(log(v) + square(detail::error(t, p)) / v) / 2;
}

/// 1 - cos(t, p), at any scale. A zero vector gives 1 and no gradient.
constexpr auto cosine_distance(const expression auto& t, const expression auto& p) {
    return 1 - detail::make<detail::ops::cosine_op>(detail::target_for(t, p), detail::prediction(p));
}

}  // namespace xloss
