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
    static constexpr auto by_a(auto x, auto y, auto a) {
        const auto moments = weighted(power(x, a), x) - weighted(power(y, a), y);
        return where(a == 0, (x * x - y * y) / 2, (moments - make<power_difference_op>(x, y, a)) / a);
    }
    static constexpr auto derivative(auto x, auto y, auto a) {
        return partials(unless_zero(power(x, a)), -unless_zero(power(y, a)), by_a(x, y, a));
    }
};

/// The score (t - μ) μ^(1-p) of Tweedie's likelihood, from t and m = log μ. It is the larger of its two terms
/// times a factor within [-1, 1], so it does not cancel, and overflows with the right sign.
struct tweedie_score_op {
    static constexpr auto gap(auto t, auto m) { return where(t == 0, -infinity, log(t) - m); }
    static constexpr auto larger_term(auto t, auto m, auto p) {
        return exp(where(gap(t, m) > 0, weighted(1 - p, m) + log(t), weighted(2 - p, m)));
    }
    static constexpr auto value(auto t, auto m, auto p) {
        return weighted(raw<op::copysign>(expm1(-abs(gap(t, m))), gap(t, m)), larger_term(t, m, p));
    }
    static constexpr auto derivative(auto t, auto m, auto p) {
        const auto score = make<tweedie_score_op>(t, m, p);
        const auto of_mean = weighted(where(gap(t, m) > 0, exp(-abs(gap(t, m))), 1), larger_term(t, m, p));
        return partials(power_difference_op::power(m, 1 - p), weighted(1 - p, score) - of_mean,
                        -weighted(score, m));
    }
};

/// Tweedie's unit deviance, from t and m = log μ.
struct tweedie_op {
    using difference = power_difference_op;

    /// Of the two quotients it takes the one that is nearer its limit, and the other follows from the score.
    static constexpr auto value(auto t, auto m, auto p) {
        const auto is_low = p < 1.5;
        const auto score = make<tweedie_score_op>(t, m, p);
        const auto quotient =
            weighted(where(is_low, t, 1), make<difference>(log(t), m, where(is_low, 1 - p, 2 - p)));
        return let((quotient - score) * (2 / where(is_low, 2 - p, 1 - p)),
                   abs(score) == infinity || (t == 0 && p >= 2 && m <= infinity),
                   [](auto d, auto is_infinite) { return where(is_infinite, infinity, where(d < 0, 0, d)); });
    }
    static constexpr auto derivative(auto t, auto m, auto p) {
        return partials(
            2 * make<difference>(log(t), m, 1 - p), -2 * unless_zero(make<tweedie_score_op>(t, m, p)),
            2 * (difference::by_a(log(t), m, 2 - p) - weighted(t, difference::by_a(log(t), m, 1 - p))));
    }
};

/// lgamma(x + n) - lgamma(x). From 30 on the two would cancel, so it subtracts Stirling's series term by
/// term.
struct log_rising_factorial_op {
    static constexpr auto stirling(auto x) {
        return let(1 / x, [](auto u) { return u * (1.0 / 12 - square(u) * (1.0 / 360 - square(u) / 1260)); });
    }
    static constexpr auto from_30(auto x, auto n) {
        return let(x, n, [](auto a, auto k) {
            return (a - 0.5) * log1p(k / a) + k * (log(a + k) - 1) + (stirling(a + k) - stirling(a));
        });
    }
    static constexpr auto value(auto x, auto n) {
        return where(x < 30, lgamma(x + n) - lgamma(x), from_30(x, n));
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
               [](auto y, auto m, auto p) { return mean(make<ops::tweedie_op>(y, log(m), p)); });
}

/// mean 2 (t / μ - log(t / μ) - 1), for a positive target.
constexpr auto gamma_deviance(const expression auto& t, const expression auto& mu) {
    using namespace detail;
    return let(target_for(t, mu), prediction(mu), [](auto y, auto m) {
        return 2 *
               mean(primitive<ops::exp_remainder_op>{}(where(y == 0 && m == 0, infinity, log(y) - log(m))));
    });
}

/// The mean of -log P(t) for a count with the mean μ and the variance μ + μ² / r. As r grows it becomes
/// Poisson's.
constexpr auto negative_binomial_nll(const expression auto& t, const expression auto& mu,
                                     const expression auto& r) {
    using namespace detail;
    const auto count = let(target_for(t, mu), [](auto y) { return where(y < 0, not_a_number, y); });
    return let(count, prediction(mu), parameter("r", r, positive), [](auto y, auto m, auto size) {
        // The binomial coefficient is symmetric in r and t + 1. Its rising factorial starts from the larger.
        using rising = ops::log_rising_factorial_op;
        const auto swaps = y > size;
        const auto far = rising::from_30(where(swaps, y + 1, size), where(swaps, size - 1, y)) -
                         where(swaps, lgamma(size), lgamma(y + 1));
        const auto choices = where(y < 30 && size < 30, lgamma(size + y) - lgamma(size) - lgamma(y + 1), far);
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
