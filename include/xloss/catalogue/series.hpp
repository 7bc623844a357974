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

}  // namespace xloss::detail
