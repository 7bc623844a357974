#pragma once

#include <bit>
#include <limits>
#include <numbers>

#include <xloss/simd/fold.hpp>
#include <xloss/simd/lanes.hpp>
#include <xloss/simd/polynomial.hpp>

namespace xloss::simd::XLOSS_ISA {
namespace detail {

template <real T>
struct log_fit;

template <>
struct log_fit<float> {
    static constexpr float near_one[] = {0.666667759f, 0.399775356f, 0.298718631f};
    static constexpr float unit[] = {0.666664124f, 0.400216997f, 0.279991359f, 0.280244738f};
};

template <>
struct log_fit<double> {
    static constexpr double near_one[] = {0.6666666666666734, 0.39999999999414326, 0.2857142874247259,
                                          0.2222219856381733, 0.1818356484524905,  0.15314036476168819,
                                          0.14796098198802438};
    static constexpr double unit[] = {0.6666666666666631,  0.4000000000015724,  0.28571428547855465,
                                      0.2222222396958915,  0.1818174393125425,  0.15386559764128382,
                                      0.13300975943058044, 0.12106065784303748, 0.08340197769441979,
                                      0.1701838606847092};
};

/// log(1 + f) = 2 atanh s = 2s + s^3 R(s^2), for s = f / (2 + f). Writing 2s as f - s f leaves the rounding
/// of s in the smaller term.
template <const auto& Fit, any_lanes V>
XLOSS_INLINE V log1p_series(const V& f) {
    const V s = f / (f + V(2));
    const V z = s * s;
    return fma(s, fma(z, polynomial<Fit>(z), -f), f);
}

/// x + `Shift` = 2^n (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)). Where the logarithm is infinite or NaN, so
/// is n.
template <any_lanes V, bool Shift>
struct log_split {
    using T = typename V::value_type;
    using word = typename V::word;
    using limits = std::numeric_limits<T>;
    using form = format<T>;

    V n, f;

    /// A lane that needs no scaling gets the same bits from either branch.
    XLOSS_INLINE explicit log_split(const V& x) {
        using part = typename V::part_type;
        constexpr T most = limits::max() / form::integers;
        const V y = shifted(x);
        const part least = fold_parts(y, [](part a, part b) XLOSS_INLINE_LAMBDA { return smaller(a, b); });
        // Unlike a maximum, a sum keeps a NaN.
        const part total = fold_parts(y, [](part a, part b) XLOSS_INLINE_LAMBDA { return a + b; });
        if (all((least >= part(limits::min())) & (total <= part(most)))) [[likely]] {
            split_normal(x);
            return;
        }
        const auto tiny = y<V(limits::min()), huge = y> V(most);
        const auto regular = (y > V(0)) & (y < V(form::infinity));
        split_normal(
            keep(regular, x * select(tiny, V(form::integers), select(huge, V(1 / form::integers), V(1)))));
        const V bits(T{form::fraction_bits});
        const V outside = select(y > V(0), y, select(y == V(0), V(-form::infinity), V(limits::quiet_NaN())));
        n = select(regular, n + (keep(huge, bits) - keep(tiny, bits)), outside);
    }

    static XLOSS_INLINE V shifted(const V& x) { return Shift ? x + V(1) : x; }

    XLOSS_INLINE void split_normal(const V& x) {
        constexpr word one = std::bit_cast<word>(T(1)),
                       lowest = std::bit_cast<word>(std::numbers::sqrt2_v<T> / 2);
        constexpr word fraction = (word{1} << form::fraction_bits) - 1;
        const V moved = shifted(x).bits_plus(one - lowest);
        const V biased = moved.template bits_right<form::fraction_bits>();
        n = biased.bits_plus(std::bit_cast<word>(form::integers)) - V(form::integers + form::bias);
        if constexpr (Shift) {  // from x itself, since the sum has been rounded
            const V scale = V(std::bit_cast<T>(2 * one)).bits_minus(moved.bits_and(~fraction));
            f = fma(x, scale, scale - V(1));
        } else {
            f = moved.bits_and(fraction).bits_plus(lowest) - V(1);
        }
    }

    XLOSS_INLINE V logarithm() const {
        const V rest = log1p_series<log_fit<T>::near_one>(f);
        if constexpr (has_fma && form::single) return fma(n, V(std::numbers::ln2_v<T>), rest);
        return fma(n, V(form::ln2_high), fma(n, V(form::ln2_low), rest));
    }
};

}  // namespace detail

/// log x for any x, subnormals included: -inf at 0, NaN below, exactly 0 at 1. Within 1.5 ulp.
template <any_lanes V>
XLOSS_INLINE V log(const V& x) {
    return detail::log_split<V, false>(x).logarithm();
}

/// log(1 + x) for any x: -inf at -1, NaN below. Within 2 ulp, however small x is.
template <any_lanes V>
XLOSS_INLINE V log1p(const V& x) {
    return detail::log_split<V, true>(x).logarithm();
}

/// log(1 + x) for x in [0, 1] or NaN. Within 2 ulp, however small x is.
template <any_lanes V>
XLOSS_INLINE V log1p_unit(const V& x) {
    return detail::log1p_series<detail::log_fit<typename V::value_type>::unit>(x);
}

}  // namespace xloss::simd::XLOSS_ISA
