#pragma once

#include <numbers>

#include <xloss/support/inline.hpp>

// The derivatives of lgamma, which neither xsimd nor CUDA has, on any vector type.

namespace xloss::detail {

/// For a type whose conditions are `bool`.
XLOSS_PORTABLE bool any(bool condition) { return condition; }

/// The digamma function ψ for `Order` 0, and the trigamma function ψ' for 1. A recurrence moves x up to where
/// the asymptotic series has converged, and a negative x is reflected (Abramowitz and Stegun, 6.3 and 6.4).
template <int Order, class V, class T = typename V::value_type>
XLOSS_PORTABLE V polygamma(const V& x) {
    constexpr int steps = sizeof(T) == sizeof(float) ? 4 : 10, terms = sizeof(T) == sizeof(float) ? 4 : 7;
    constexpr double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                    5.0 / 66, -691.0 / 2730, 7.0 / 6};
    const V one(1), half(T(0.5)), positive = select(x < V(0), one - x, x), far = positive + V(steps);
    const V inverse = one / far, square = inverse * inverse;

    V series(0);
    for (int k = terms; k > 0; --k)
        series = (series + V(static_cast<T>(bernoulli[k - 1] / (Order == 0 ? 2 * k : 1)))) * square;
    V y = Order == 0 ? log(far) - fma(half, inverse, series)
                     : fma(inverse, fma(half, inverse, series), inverse);
    for (int k = steps - 1; k >= 0; --k) {
        const V term = one / (positive + V(static_cast<T>(k)));
        y = Order == 0 ? y - term : fma(term, term, y);
    }
    if (!any(x < V(0))) return y;

    const V pi(std::numbers::pi_v<T>), angle = pi * (x - round(x)), cosecant = pi / sin(angle);
    return select(x < V(0), Order == 0 ? y - cosecant * cos(angle) : cosecant * cosecant - y, y);
}

}  // namespace xloss::detail
