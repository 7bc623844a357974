#pragma once

#include <bit>
#include <cmath>
#include <numbers>

#include <xloss/simd/exp.hpp>
#include <xloss/simd/shuffle.hpp>

namespace xloss::simd::XLOSS_ISA {

/// Numbers that are not negative, as `mantissa` times 2 to a whole `exponent`, which has the range of a
/// float. So long products of probabilities do not underflow. That of 0 is -inf. Arithmetic lets the mantissa
/// drift from [1, 2) by a few powers of 2, until it is `normalised`.
template <any_lanes V>
struct unbounded {
    using T = typename V::value_type;

    V mantissa, exponent;

    static XLOSS_INLINE unbounded zero() { return {V(1), V(-format::infinity)}; }
    static XLOSS_INLINE unbounded load(const T* m, const T* e) { return {V::load(m), V::load(e)}; }

    /// One number in every lane.
    static XLOSS_INLINE unbounded all(const T* m, const T* e) { return {V(*m), V(*e)}; }

    /// e^x, for any x that is no NaN.
    static XLOSS_INLINE unbounded exp_of(const V& x) {
        const V n = round(x * V(std::numbers::log2e_v<T>));
        const V rest = fma(n, V(-format::ln2_low), fma(n, V(-format::ln2_high), x));
        // A huge x has no fraction, and its rest is noise.
        return {detail::polynomial<detail::exp_fit<T>::exp>(smaller(larger(rest, V(T(-0.5))), V(T(0.5)))), n};
    }

    XLOSS_INLINE void store(T* m, T* e) const {
        mantissa.store(m);
        exponent.store(e);
    }

    friend XLOSS_INLINE unbounded operator+(const unbounded& a, const unbounded& b) {
        const V top = larger(a.exponent, b.exponent);
        return {fma(a.mantissa, power_of_two(a.exponent - top), b.mantissa * power_of_two(b.exponent - top)),
                top};
    }
    friend XLOSS_INLINE unbounded operator*(const unbounded& a, const unbounded& b) {
        return {a.mantissa * b.mantissa, a.exponent + b.exponent};
    }
    friend XLOSS_INLINE unbounded select(const typename V::mask& m, const unbounded& a, const unbounded& b) {
        return {select(m, a.mantissa, b.mantissa), select(m, a.exponent, b.exponent)};
    }
    XLOSS_INLINE unbounded reciprocal() const { return {V(1) / mantissa, -exponent}; }

    XLOSS_INLINE unbounded normalised() const {
        using word = typename V::word;
        const V field = mantissa.template bits_right<format::fraction_bits>().bits_plus(
            std::bit_cast<word>(format::integers));
        return {
            mantissa.bits_and((word{1} << format::fraction_bits) - 1).bits_plus(std::bit_cast<word>(T{1})),
            exponent + (field - V(format::integers + format::bias))};
    }

    /// As plain numbers, of which none is above 1.
    XLOSS_INLINE V bounded() const {
        return smaller(mantissa * power_of_two(smaller(V(16), exponent)), V(1));
    }

    double log_of_first() const {
        return std::log(double{mantissa.reg[0][0]}) + std::numbers::ln2 * exponent.reg[0][0];
    }

    /// Each lane moves up by one, or `Down`. The nearest lane of `behind` fills the gap.
    template <bool Down>
    XLOSS_INLINE unbounded slide(const unbounded& behind) const {
        using moves = detail::shuffle<T, typename V::arch>;
        return {V{moves::template slide<Down>(mantissa.reg[0], behind.mantissa.reg[0])},
                V{moves::template slide<Down>(exponent.reg[0], behind.exponent.reg[0])}};
    }

private:
    using format = detail::format<T>;

    /// It is 0 for a NaN, which is the difference between the exponents of two zeros.
    static XLOSS_INLINE V power_of_two(const V& n) {
        return detail::power_of_two(larger(n, V(-format::bias)) +
                                    V(T(1.5) * format::integers + format::bias));
    }
};

}  // namespace xloss::simd::XLOSS_ISA
