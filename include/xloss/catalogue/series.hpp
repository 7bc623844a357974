#pragma once

#include <cstddef>

#include <xloss/formula/formula.hpp>

namespace xloss::detail {

/// Σ coefficient(k) x^k over k < Terms, by Horner's rule. It passes no gradient, so it is for a primitive
/// that states its own derivative.
template <std::size_t Terms, std::size_t First = 0>
constexpr auto power_series([[maybe_unused]] auto x, auto coefficient) {
    if constexpr (First + 1 == Terms) {
        return coefficient(First);
    } else {
        return fused(power_series<Terms, First + 1>(x, coefficient), x, coefficient(First));
    }
}

namespace ops {

/// exp(x) - 1 - x. Near 0 even expm1(x) - x cancels, so there it is a Taylor series.
struct exp_remainder_op {
    /// 1 / (k + 2)!
    static constexpr double coefficient(std::size_t k) {
        return k == 0 ? 0.5 : coefficient(k - 1) / static_cast<double>(k + 2);
    }
    static constexpr auto value(auto x) {
        return where(abs(x) < 0.5, square(x) * power_series<14>(x, coefficient),
                     where(x == infinity, x, expm1(x) - x));
    }
    static constexpr auto derivative(auto x) { return expm1(x); }
};

}  // namespace ops

}  // namespace xloss::detail
