#pragma once

#include <bit>
#include <limits>
#include <numbers>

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
template <any_lanes V, std::size_t N>
XLOSS_INLINE V log1p_series(const V& f, const typename V::value_type (&fit)[N]) {
    const V s = f / (f + V(2));
    const V z = s * s;
    return fma(s, fma(z, polynomial(z, fit), -f), f);
}

/// x = 2^n (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)). Where log x is infinite or NaN, so is n.
template <any_lanes V>
struct log_split {
    using T = typename V::value_type;
    using word = typename V::word;
    using limits = std::numeric_limits<T>;
    using form = format<T>;

    V n, f;

    /// A positive normal lane gets the same bits from either branch.
    XLOSS_INLINE explicit log_split(const V& x) {
        if (any(!((x >= V(limits::min())) & (x <= V(limits::max()))))) [[unlikely]] {
            const auto subnormal = x < V(limits::min());
            split_normal(select(subnormal, x * V(form::integers), x));
            const V finite = n - keep(subnormal, V(T(form::fraction_bits)));
            const V outside = select(x == V(0), V(-form::infinity), V(limits::quiet_NaN()));
            n = select(x > V(0), finite + keep(x == V(form::infinity), x), outside);
        } else {
            split_normal(x);
        }
    }

    XLOSS_INLINE void split_normal(const V& x) {
        constexpr word lowest = std::bit_cast<word>(std::numbers::sqrt2_v<T> / 2);
        const V moved = x.bits_plus(std::bit_cast<word>(T(1)) - lowest);
        const V biased = moved.template bits_right<form::fraction_bits>();
        n = biased.bits_plus(std::bit_cast<word>(form::integers)) - V(form::integers + form::bias);
        f = moved.bits_and((word{1} << form::fraction_bits) - 1).bits_plus(lowest) - V(1);
    }

    XLOSS_INLINE V log_of_fraction() const { return log1p_series(f, log_fit<T>::near_one); }

    /// n log 2 + `rest`
    XLOSS_INLINE V exponent_plus(const V& rest) const {
        return fma(n, V(form::ln2_high), fma(n, V(form::ln2_low), rest));
    }
};

}  // namespace detail

/// log x for any x, subnormals included: -inf at 0, NaN below, exactly 0 at 1. Within 1.5 ulp.
template <any_lanes V>
XLOSS_INLINE V log(const V& x) {
    const detail::log_split<V> split(x);
    return split.exponent_plus(split.log_of_fraction());
}

/// log(1 + x) for any x: -inf at -1, NaN below. Within 2 ulp, however small x is.
template <any_lanes V>
XLOSS_INLINE V log1p(const V& x) {
    const V sum = x + V(1);
    const detail::log_split<V> split(sum);
    // What rounding the sum took from the logarithm. The bound replaces the NaN at x = -1 and x = inf.
    const V lost = smaller((x - (sum - V(1))) / sum, V(1));
    return split.exponent_plus(split.log_of_fraction() + lost);
}

/// log(1 + x) for x in [0, 1] or NaN. Within 2 ulp, however small x is.
template <any_lanes V>
XLOSS_INLINE V log1p_unit(const V& x) {
    return detail::log1p_series(x, detail::log_fit<typename V::value_type>::unit);
}

}  // namespace xloss::simd::XLOSS_ISA
