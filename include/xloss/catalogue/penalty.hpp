#pragma once

#include <xloss/catalogue/checks.hpp>

// Penalties on a model's weights. Reduce them with `SUM`, and on replicas call them through `once(replica)`.

namespace xloss {

/// strength Σ |w|
template <formula W, class Strength>
constexpr auto l1_penalty(const W& w, const Strength& strength) {
    return detail::parameter("strength", strength, detail::nonnegative) * sum(abs(w));
}

/// strength Σ w²
template <formula W, class Strength>
constexpr auto l2_penalty(const W& w, const Strength& strength) {
    return detail::parameter("strength", strength, detail::nonnegative) * sum(square(w));
}

}  // namespace xloss
