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

/// The power of two that brings a row's squares into range: 1 for any ordinary row.
constexpr auto scale_for(auto x) {
    const auto squares = sum(x * x);
    return where(squares > by_precision(0x1p80, 0x1p800), by_precision(0x1p-86, 0x1p-700),
                 where(squares < by_precision(0x1p-80, 0x1p-800), by_precision(0x1p96, 0x1p740), 1));
}

/// Σ xy, with x times its scale s and y times its scale t.
constexpr auto scaled_dot(auto x, auto s, auto y, auto t) {
    const auto rescaled = s != 1 || t != 1;
    return where(rescaled, sum(where(rescaled, x * s * (y * t), 0)), sum(x * y));
}

}  // namespace detail

namespace ops {

/// √Σ x². The gradient is 0 where the norm is 0, or too small to have a reciprocal.
struct euclidean_norm {
    static constexpr auto value(auto x) {
        return let(x, detail::scale_for(x), [](auto v, auto s) {
            return detail::raw<detail::op::sqrt>(detail::scaled_dot(v, s, v, s)) / s;
        });
    }
    static constexpr auto derivative(auto x) {
        return let(x, 1 / value(x),
                   [](auto v, auto inverse) { return where(inverse == detail::infinity, 0, v * inverse); });
    }
};

/// The cosine of the angle between two rows, and 0 with no gradient if either is 0. It goes through its
/// square, so that a row's with itself is exactly 1, and none is larger.
struct cosine {
    /// Calls `f(a, s, b, t, ab, aa, bb)` with the rows, their scales and their scaled products.
    static constexpr auto on_products(auto x, auto y, auto f) {
        return let(x, detail::scale_for(x), y, detail::scale_for(y), [](auto a, auto s, auto b, auto t) {
            using detail::scaled_dot;
            return let(a, s, b, t, scaled_dot(a, s, b, t), scaled_dot(a, s, a, s), scaled_dot(b, t, b, t),
                       decltype(f){});
        });
    }
    static constexpr auto value(auto x, auto y) {
        return on_products(x, y, [](auto, auto, auto, auto, auto ab, auto aa, auto bb) {
            const auto size = detail::raw<detail::op::sqrt>(minimum(1, ab / aa * (ab / bb)));
            return where(aa == 0 || bb == 0, 0 * ab, detail::raw<detail::op::copysign>(size, ab));
        });
    }
    static constexpr auto derivative(auto x, auto y) {
        constexpr auto by_first = [](auto a, auto s, auto b, auto t, auto ab, auto aa, auto bb) {
            const auto zero = aa == 0 || bb == 0;
            const auto slope = 1 / (detail::raw<detail::op::sqrt>(aa) * detail::raw<detail::op::sqrt>(bb));
            return detail::fused(b * t, where(zero, 0, slope), a * s * where(zero, 0, -(ab / aa) * slope)) *
                   s;
        };
        return partials(on_products(x, y, by_first), on_products(y, x, by_first));
    }
};

}  // namespace ops
}  // namespace xloss
