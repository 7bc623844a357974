#pragma once

#include <xloss/formula/exponential.hpp>
#include <xloss/formula/rows.hpp>

// Sums of squares and of products that neither overflow nor underflow. A row whose plain sum of squares is
// out of range is multiplied by a power of two and added again. Kernels skip that pass for all other rows.

namespace xloss {

namespace detail {

/// The first number in a kernel that computes in float, and the second in one that computes in double.
constexpr auto by_precision(double in_float, double in_double) {
    return where(detail::lift(1) + 1e-10 == 1, in_float, in_double);
}

constexpr auto too_small() { return by_precision(0x1p-80, 0x1p-800); }
constexpr auto too_large() { return by_precision(0x1p80, 0x1p800); }

/// The power of two that brings a row's squares into range: 1 for any ordinary row.
constexpr auto scale_for(auto x) {
    return where(sum(x * x) > too_large(), by_precision(0x1p-86, 0x1p-700),
                 where(sum(x * x) < too_small(), by_precision(0x1p96, 0x1p740), 1));
}

/// Σ xy, with x times s and y times t. Both are 1 unless the row is `rescaled`.
constexpr auto scaled_dot(auto rescaled, auto x, auto s, auto y, auto t) {
    return where(rescaled, sum(where(rescaled, x * s * (y * t), 0)), sum(x * y));
}

/// The reciprocal of a norm, and 0 if the norm is 0 or too small to have one.
constexpr auto if_finite(auto reciprocal) { return where(reciprocal == infinity, 0, reciprocal); }

/// x over a norm, likewise. Its derivative, unlike the reciprocal's, does not square the norm.
constexpr auto over_norm(auto x, auto norm) { return where(1 / norm == infinity, 0, x / norm); }

}  // namespace detail

namespace detail::ops {

/// √Σ x²
struct norm_op {
    static constexpr auto value(auto x) {
        return let(x, scale_for(x),
                   [](auto v, auto s) { return raw<op::sqrt>(scaled_dot(s != 1, v, s, v, s)) / s; });
    }
    // This is one instruction so that x is divided by the norm before any other factor is applied.
    static constexpr auto derivative(auto x) { return fused(x, if_finite(1 / value(x)), 0); }
    static constexpr auto closed_derivative(auto x) { return over_norm(x, make<norm_op>(x)); }
};

/// The cosine of the angle between two rows: exactly 1 between equal ones, and 0 with no gradient if either
/// is 0.
struct cosine_op {
    /// Returns `Result{}(x, 1 / ‖x‖, y, 1 / ‖y‖, cosine)`.
    template <class Result>
    static constexpr auto from_norms(auto x, auto y, Result /*result*/) {
        return let(x, scale_for(x), y, scale_for(y), [](auto a, auto s, auto b, auto t) {
            using namespace detail;
            const auto rescaled = s != 1 || t != 1;
            const auto aa = scaled_dot(rescaled, a, s, a, s);
            const auto bb = scaled_dot(rescaled, b, t, b, t);
            return let(
                scaled_dot(rescaled, a, s, b, t), aa, bb, if_finite(1 / raw<op::sqrt>(aa)),
                if_finite(1 / raw<op::sqrt>(bb)), a, s, b, t,
                [](auto uv, auto uu, auto vv, auto per_u, auto per_v, auto u, auto su, auto v, auto sv) {
                    const auto rounded = raw<op::larger>(-1, raw<op::smaller>(1, uv * (per_u * per_v)));
                    return let(u, if_finite(per_u * su), v, if_finite(per_v * sv),
                               where(uv == uu && uv == vv && uv > 0, 1, rounded), Result{});
                });
        });
    }
    static constexpr auto value(auto x, auto y) {
        return from_norms(x, y, [](auto, auto, auto, auto, auto c) { return c; });
    }
    static constexpr auto derivative(auto x, auto y) {
        constexpr auto by_first = [](auto a, auto per_a, auto b, auto per_b, auto c) {
            return fused(b, per_b, a * (-c * per_a)) * per_a;
        };
        return partials(from_norms(x, y, by_first), from_norms(y, x, by_first));
    }
    static constexpr auto closed_derivative(auto x, auto y) {
        const auto by_first = [c = make<cosine_op>(x, y)](auto a, auto b) {
            return over_norm(norm_op::closed_derivative(b) - c * norm_op::closed_derivative(a),
                             make<norm_op>(a));
        };
        return partials(by_first(x, y), by_first(y, x));
    }
};

}  // namespace detail::ops
}  // namespace xloss
