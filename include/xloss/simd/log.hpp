#pragma once

#include <bit>
#include <concepts>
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

/// log(1 + f) = 2 atanh s = 2s + s^3 R(s^2), for s = f / (2 + f), as in fdlibm. Writing 2s as f - s f
/// leaves the rounding error of s in the smaller term.
template <const auto& Fit, any_lanes V>
XLOSS_INLINE V log1p_series(const V& f) {
    const V s = f / (f + V(2));
    const V z = s * s;
    return fma(s, fma(z, polynomial<Fit>(z), -f), f);
}

/// Range reduction: a number, or the sum of two, as 2^n (1 + f) with 1 + f in [sqrt(1/2), sqrt(2)). Where the
/// logarithm is infinite or NaN, so is n.
template <any_lanes V>
struct log_split {
    using T = typename V::value_type;
    using word = typename V::word;
    using limits = std::numeric_limits<T>;
    using form = format<T>;

    V n, f;

    /// The slow branch scales subnormal and huge lanes. Any other lane gets the same bits from either.
    template <std::same_as<V>... Terms>
    XLOSS_INLINE explicit log_split(const Terms&... terms) {
        using part = typename V::part_type;
        constexpr T most = limits::max() / form::integers;
        const V y = (terms + ...);
        const part least = fold_parts(y, [](part a, part b) XLOSS_INLINE_LAMBDA { return smaller(a, b); });
        // Unlike a maximum, a sum keeps a NaN.
        const part total = fold_parts(y, [](part a, part b) XLOSS_INLINE_LAMBDA { return a + b; });
        if (all((least >= part(limits::min())) & (total <= part(most)))) [[likely]] {
            split_normal(terms...);
            return;
        }
        const auto tiny = y<V(limits::min()), huge = y> V(most);
        const auto regular = (y > V(0)) & (y < V(form::infinity));
        const V scale = select(tiny, V(form::integers), select(huge, V(1 / form::integers), V(1)));
        split_normal(keep(regular, terms * scale)...);
        const V bits(T{form::fraction_bits});
        const V outside = select(y > V(0), y, select(y == V(0), V(-form::infinity), V(limits::quiet_NaN())));
        n = select(regular, n + (keep(huge, bits) - keep(tiny, bits)), outside);
    }

    XLOSS_INLINE void split_normal(const V& x) {
        f = find_exponent(x).bits_and(fraction).bits_plus(lowest) - V(1);
    }

    /// f comes from the terms, since their sum has been rounded. `head` must be positive if they cancel.
    XLOSS_INLINE void split_normal(const V& head, const V& tail) {
        const V scale =
            V(std::bit_cast<T>(2 * one)).bits_minus(find_exponent(head + tail).bits_and(~fraction));
        f = fma(tail, scale, fma(head, scale, V(-1)));
    }

    static constexpr word one = std::bit_cast<word>(T(1)),
                          lowest = std::bit_cast<word>(std::numbers::sqrt2_v<T> / 2);
    static constexpr word fraction = (word{1} << form::fraction_bits) - 1;

    /// Sets n, and returns the bits of x, moved so that their exponent field holds it.
    XLOSS_INLINE V find_exponent(const V& x) {
        const V moved = x.bits_plus(one - lowest);
        const V biased = moved.template bits_right<form::fraction_bits>();
        n = biased.bits_plus(std::bit_cast<word>(form::integers)) - V(form::integers + form::bias);
        return moved;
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
    return detail::log_split<V>(x).logarithm();
}

/// log(1 + x) for any x: -inf at -1, NaN below. Within 2 ulp, however small x is.
template <any_lanes V>
XLOSS_INLINE V log1p(const V& x) {
    return detail::log_split<V>(V(1), x).logarithm();
}

/// log(a + b) for any a and b, without rounding the sum. Within 2 ulp if the larger is 1, and otherwise
/// within 2 ulp of the larger of the result and 1.
template <any_lanes V>
XLOSS_INLINE V log_sum(const V& a, const V& b) {
    return detail::log_split<V>(larger(a, b), smaller(b, a)).logarithm();
}

/// log(1 + x) for x in [0, 1] or NaN. Within 2 ulp, however small x is.
template <any_lanes V>
XLOSS_INLINE V log1p_unit(const V& x) {
    return detail::log1p_series<detail::log_fit<typename V::value_type>::unit>(x);
}

}  // namespace xloss::simd::XLOSS_ISA
