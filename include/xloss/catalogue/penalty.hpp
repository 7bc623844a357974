#pragma once

#include <xloss/catalogue/distribution.hpp>

// Penalties. Reduce those on a model's weights with `SUM`, and on replicas call them through `once(replica)`.

namespace xloss {

/// strength Σ |w|
template <formula W, class Strength>
constexpr auto l1_penalty(const W& w, const Strength& strength) {
    return detail::scaled_sum(detail::parameter("strength", strength, detail::nonnegative), sum(abs(w)));
}

/// strength Σ w²
template <formula W, class Strength>
constexpr auto l2_penalty(const W& w, const Strength& strength) {
    return detail::scaled_sum(detail::parameter("strength", strength, detail::nonnegative), sum(square(w)));
}

/// The number of experts times Σ batch_mean(routed) batch_mean(q), for a router's scores q: the balancing
/// loss of Switch Transformers (Fedus, Zoph and Shazeer, 2022). `routed` is 1 for each expert that a token
/// goes to. If each goes to k, a uniform router gives k.
constexpr auto load_balance(const expression auto& routed, const expression auto& scores) {
    using namespace detail;
    return let(
        target_of<exclusive>(target_for(routed, scores)), scores_of<exclusive>(scores),
        [](auto t, auto q) { return width(q) * sum(batch_mean(t) * batch_mean(probability<exclusive>(q))); });
}

}  // namespace xloss
