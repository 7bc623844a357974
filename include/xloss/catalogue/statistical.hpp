#pragma once

#include <limits>
#include <numbers>

#include <xloss/catalogue/checks.hpp>
#include <xloss/catalogue/series.hpp>

// Deviances and negative log-likelihoods of a target t, for a predicted mean μ. They take the logarithm of μ,
// so with `exp(pred)` as the mean they neither overflow nor underflow.

namespace xloss {

namespace detail {

inline constexpr domain from_one{"finite and at least 1", 1, std::numeric_limits<double>::max(), true};

namespace ops {

/// (e^ax - e^ay) / a, which is x - y at a = 0.
struct power_difference_op {
    static constexpr auto power(auto x, auto a) { return exp(weighted(a, x)); }
    static constexpr auto value(auto x, auto y, auto a) {
        const auto gap = where(x == y, 0, x - y);
        const auto near = power(y, a) * raw<op::expm1_small>(a * gap);
        return where(a == 0, gap, where(abs(a * gap) < 0.5, near, power(x, a) - power(y, a)) * (1 / a));
    }
    static constexpr auto derivative(auto x, auto y, auto a) {
        const auto by_a =
            (weighted(power(x, a), x) - weighted(power(y, a), y) - make<power_difference_op>(x, y, a)) / a;
        return partials(unless_zero(power(x, a)), -unless_zero(power(y, a)),
                        where(a == 0, (x * x - y * y) / 2, by_a));
    }
};

/// lgamma(x + n) - lgamma(x). From 30 on the two would cancel, so it subtracts Stirling's series term by
/// term.
struct log_rising_factorial_op {
    static constexpr auto stirling(auto x) {
        return let(1 / x, [](auto u) { return u * (1.0 / 12 - square(u) * (1.0 / 360 - square(u) / 1260)); });
    }
    static constexpr auto value(auto x, auto n) {
        const auto far = (x - 0.5) * log1p(n / x) + n * (log(x + n) - 1) + (stirling(x + n) - stirling(x));
        return where(x < 30, lgamma(x + n) - lgamma(x), far);
    }
};

}  // namespace ops
}  // namespace detail

/// mean 2 (t (t^(1-p) - μ^(1-p)) / (1 - p) - (t^(2-p) - μ^(2-p)) / (2 - p)), for a power p of at least 1. Its
/// limits are the Poisson deviance at 1 and the gamma deviance at 2. Below 2 the target may be 0.
constexpr auto tweedie_deviance(const expression auto& t, const expression auto& mu,
                                const expression auto& power) {
    using namespace detail;
    return let(target_for(t, mu), prediction(mu), parameter("power", power, from_one),
               [](auto y, auto m, auto p) {
                   // Of the two quotients it takes the one that is nearer its limit, and the other follows
                   // from that.
                   using difference = ops::power_difference_op;
                   const auto is_low = p < 1.5;
                   const auto a = where(is_low, 1 - p, 2 - p);
                   const auto b = where(is_low, 2 - p, 1 - p);
                   const auto u =
                       weighted(y, where(is_low, difference::power(log(m), a), difference::power(log(m), b)));
                   const auto v = where(is_low, difference::power(log(m), b), difference::power(log(m), a));
                   const auto quotient = weighted(where(is_low, y, 1), make<difference>(log(y), log(m), a));
                   return mean(where(u + v == infinity, infinity, (quotient - (u - v)) * (2 / b)));
               });
}

/// mean 2 (t / μ - log(t / μ) - 1), for a positive target.
constexpr auto gamma_deviance(const expression auto& t, const expression auto& mu) {
    using namespace detail;
    return let(target_for(t, mu), prediction(mu),
               [](auto y, auto m) { return 2 * mean(primitive<ops::exp_remainder_op>{}(log(y) - log(m))); });
}

/// The mean of -log P(t) for a count with the mean μ and the variance μ + μ² / r. As r grows it becomes
/// Poisson's.
constexpr auto negative_binomial_nll(const expression auto& t, const expression auto& mu,
                                     const expression auto& r) {
    using namespace detail;
    return let(target_for(t, mu), prediction(mu), parameter("r", r, positive), [](auto y, auto m, auto size) {
        const auto choices = make<ops::log_rising_factorial_op>(size, y) - lgamma(y + 1);
        return mean(size * log1p(m / size) + weighted(y, softplus(log(size) - log(m))) - choices);
    });
}

/// The mean of -log p(t) under Student's t distribution with the location p, a scale, and ν degrees of
/// freedom.
constexpr auto student_t_nll(const expression auto& t, const expression auto& p, const expression auto& scale,
                             const expression auto& nu) {
    using namespace detail;
    return let(prediction(p) - target_for(t, p), parameter("scale", scale, positive),
               parameter("nu", nu, positive), [](auto e, auto s, auto n) {
                   const auto norm = log(s) + 0.5 * log(std::numbers::pi * n) -
                                     make<ops::log_rising_factorial_op>(0.5 * n, 0.5);
                   return mean(norm + 0.5 * (n + 1) * log1p(square(e / s) / n));
               });
}

}  // namespace xloss
