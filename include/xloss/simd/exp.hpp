#pragma once

#include <numbers>

#include <xloss/simd/lanes.hpp>
#include <xloss/simd/polynomial.hpp>

namespace xloss::simd::XLOSS_ISA {
namespace detail {

template <real T>
struct exp_fit;

template <>
struct exp_fit<float> {
    static constexpr float exp[] = {1.0f,         0.999999464f,  0.499991387f,
                                    0.166681111f, 0.0418991856f, 0.00826590788f};
    static constexpr float expm1[] = {0.5f, 0.166665435f, 0.0416662805f, 0.00836660154f, 0.00139464752f};
    static constexpr float zero_exponent = -88;
    static constexpr float surely_zero = -105, surely_normal = 87, surely_infinite = 89;
};

template <>
struct exp_fit<double> {
    static constexpr double exp[] = {1.0,
                                     1.0,
                                     0.5000000000000012,
                                     0.1666666666666589,
                                     0.04166666666651672,
                                     0.008333333333668562,
                                     0.0013888888946706496,
                                     0.00019841269250529144,
                                     2.480149023146146e-05,
                                     2.7557758771273798e-06,
                                     2.7631187190383575e-07,
                                     2.4956585495541564e-08};
    static constexpr double expm1[] = {0.5,
                                       0.16666666666666677,
                                       0.0416666666666667,
                                       0.008333333333321593,
                                       0.001388888888886689,
                                       0.00019841269886223414,
                                       2.4801587360452127e-05,
                                       2.755724410994961e-06,
                                       2.7557242846485517e-07,
                                       2.51090722173007e-08,
                                       2.0924417662668116e-09};
    static constexpr double zero_exponent = -709;
    static constexpr double surely_zero = -746, surely_normal = 708, surely_infinite = 710;
};

/// Cody-Waite range reduction ("Software Manual for the Elementary Functions", 1980): x = n log 2 + r, with
/// |r| <= log(2) / 2. Returns r, and leaves n + `offset` in the low bits of `exponent`, where adding a large
/// constant rounds it. `OneStep` takes log 2 in one piece, so r is off by n times its rounding error.
template <bool OneStep = false, any_lanes V, class T = typename V::value_type>
XLOSS_INLINE V reduce_by_ln2(const V& x, T offset, V& exponent) {
    const V shifter(T(1.5) * format<T>::integers + offset);
    exponent = fma(x, V(std::numbers::log2e_v<T>), shifter);
    const V n = exponent - shifter;
    if constexpr (OneStep) return fma(n, V(-std::numbers::ln2_v<T>), x);
    return fma(n, V(-format<T>::ln2_low), fma(n, V(-format<T>::ln2_high), x));
}

/// The power of two whose biased exponent is in the low bits of `exponent`.
template <any_lanes V>
XLOSS_INLINE V power_of_two(const V& exponent) {
    return exponent.template bits_left<format<typename V::value_type>::fraction_bits>();
}

}  // namespace detail

/// e^x for any x, subnormal results included. Within 2.5 ulp for float and 1.5 for double.
template <any_lanes V>
XLOSS_INLINE V exp(const V& x) {
    using T = typename V::value_type;
    using fit = detail::exp_fit<T>;
    V exponent;
    // Where 2^n is normal, both branches give the same bits. Both offsets are odd, so that ties round alike.
    if (all(abs(x) < V(fit::surely_normal))) [[likely]] {
        const V r = detail::reduce_by_ln2(x, detail::format<T>::bias, exponent);
        return detail::polynomial<fit::exp>(r) * detail::power_of_two(exponent);
    }
    const V clamped = smaller(V(fit::surely_infinite), larger(V(fit::surely_zero), x));
    const V r = detail::reduce_by_ln2(clamped, 2 * detail::format<T>::bias + 1, exponent);
    // 2^n may be out of range when the result is not, so it is applied in two halves.
    const V half = exponent.template bits_right<1>();
    return detail::polynomial<fit::exp>(r) * detail::power_of_two(half) *
           detail::power_of_two(exponent.bits_minus(half).bits_plus(~typename V::word{0}));
}

/// e^x for x <= 0 or NaN: the inner loop of softmax and sigmoid. Exactly 1 at 0, and exactly 0 from just
/// below the smallest normal number. Within 2.5 + |x| / 20 ulp for float and 2 for double; rounding x itself
/// costs up to |x| / 2.
template <any_lanes V>
XLOSS_INLINE V exp_nonpositive(const V& x) {
    using T = typename V::value_type;
    using fit = detail::exp_fit<T>;
    constexpr bool one_step = has_fma && detail::format<T>::single;
    V exponent;
    const V r =
        detail::reduce_by_ln2<one_step>(larger(V(fit::zero_exponent), x), detail::format<T>::bias, exponent);
    // The polynomial's constant term is 1. Scaling it apart shortens the chain of dependent instructions.
    const V scale = detail::power_of_two(exponent);
    return fma(r * scale, detail::polynomial<fit::exp, 1>(r), scale);
}

/// e^x - 1 for x in [-1, 40] or NaN. Within 2 ulp, however small x is.
template <any_lanes V>
XLOSS_INLINE V expm1_small(const V& x) {
    using T = typename V::value_type;
    V exponent;
    const V r = detail::reduce_by_ln2(x, detail::format<T>::bias, exponent);
    const V scale = detail::power_of_two(exponent);
    const V tail = r * r * detail::polynomial<detail::exp_fit<T>::expm1>(r);
    return fma(scale, tail, fma(scale, r, scale - V(1)));
}

}  // namespace xloss::simd::XLOSS_ISA
