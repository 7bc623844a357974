#pragma once

#include <concepts>
#include <numbers>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <xloss/cuda/device/ptx.hpp>
#include <xloss/program/execute.hpp>
#include <xloss/support/half.hpp>

namespace xloss::detail::gpu {

/// The number that a thread computes with: a float with the program's opcodes.
///
/// Its operators are intrinsics that nvcc never contracts into a fused multiply-add. It would contract a
/// product that has one use and not one that has two, so asking for a gradient would change the value.
struct scalar {
    using value_type = float;
    using mask = bool;

    float value;

    scalar() = default;
    XLOSS_DEVICE explicit scalar(float x) : value(x) {}

    // clang-format off
    friend XLOSS_DEVICE scalar operator-(scalar a)           { return scalar(-a.value); }
    friend XLOSS_DEVICE scalar operator+(scalar a, scalar b) { return scalar(__fadd_rn(a.value, b.value)); }
    friend XLOSS_DEVICE scalar operator-(scalar a, scalar b) { return scalar(__fsub_rn(a.value, b.value)); }
    friend XLOSS_DEVICE scalar operator*(scalar a, scalar b) { return scalar(__fmul_rn(a.value, b.value)); }
    friend XLOSS_DEVICE scalar operator/(scalar a, scalar b) { return scalar(__fdiv_rn(a.value, b.value)); }

    friend XLOSS_DEVICE bool operator<(scalar a, scalar b)  { return a.value < b.value; }
    friend XLOSS_DEVICE bool operator>(scalar a, scalar b)  { return a.value > b.value; }
    friend XLOSS_DEVICE bool operator<=(scalar a, scalar b) { return a.value <= b.value; }
    friend XLOSS_DEVICE bool operator==(scalar a, scalar b) { return a.value == b.value; }
    friend XLOSS_DEVICE bool operator!=(scalar a, scalar b) { return a.value != b.value; }

    friend XLOSS_DEVICE scalar select(bool m, scalar a, scalar b) { return scalar(m ? a.value : b.value); }
    friend XLOSS_DEVICE scalar keep(bool m, scalar a)             { return select(m, a, scalar(0)); }
    friend XLOSS_DEVICE scalar drop(bool m, scalar a)             { return select(m, scalar(0), a); }
    friend XLOSS_DEVICE scalar larger(scalar a, scalar b)         { return select(b < a, a, b); }
    friend XLOSS_DEVICE scalar smaller(scalar a, scalar b)        { return select(a < b, a, b); }

    friend XLOSS_DEVICE scalar copysign(scalar a, scalar b) { return scalar(copysignf(a.value, b.value)); }
    friend XLOSS_DEVICE scalar abs(scalar a)                { return scalar(fabsf(a.value)); }
    friend XLOSS_DEVICE scalar round(scalar a)              { return scalar(rintf(a.value)); }
    friend XLOSS_DEVICE scalar sqrt(scalar a)               { return scalar(__fsqrt_rn(a.value)); }
    friend XLOSS_DEVICE scalar exp(scalar a)                { return scalar(expf(a.value)); }
    friend XLOSS_DEVICE scalar expm1_small(scalar a)        { return scalar(expm1f(a.value)); }
    friend XLOSS_DEVICE scalar log(scalar a)                { return scalar(logf(a.value)); }
    friend XLOSS_DEVICE scalar log1p(scalar a)              { return scalar(log1pf(a.value)); }
    friend XLOSS_DEVICE scalar sin(scalar a)                { return scalar(sinf(a.value)); }
    friend XLOSS_DEVICE scalar cos(scalar a)                { return scalar(cosf(a.value)); }
    friend XLOSS_DEVICE scalar atan(scalar a)               { return scalar(atanf(a.value)); }
    friend XLOSS_DEVICE scalar erf(scalar a)                { return scalar(erff(a.value)); }
    friend XLOSS_DEVICE scalar lgamma(scalar a)             { return scalar(lgammaf(a.value)); }
    // clang-format on

    friend XLOSS_DEVICE scalar fma(scalar a, scalar b, scalar c) {
        return scalar(__fmaf_rn(a.value, b.value, c.value));
    }

    /// log(a + b), corrected to first order for the sum's rounding error, which Dekker's Fast2Sum finds.
    friend XLOSS_DEVICE scalar log_sum(scalar a, scalar b) {
        const scalar sum = a + b, rounded = log(sum);
        const scalar error = smaller(a, b) - (sum - larger(a, b));
        return select(isfinite(rounded.value), rounded + error / sum, rounded);
    }

    /// e^x for x <= 0 in two instructions, within 2.5 + 1.2 |x| ulp. The error is large only in results that
    /// are negligible beside 1.
    friend XLOSS_DEVICE scalar exp_nonpositive(scalar x) {
        return scalar(exp2_approximate((x * scalar(std::numbers::log2e_v<float>)).value));
    }

    /// log(1 + x) on [0, 1] as x + x^2 P(x), by Horner's rule. Within 2 ulp.
    friend XLOSS_DEVICE scalar log1p_unit(scalar x) {
        constexpr float fit[] = {-0.499996483f, 0.33321321f,   -0.248571515f,  0.191536069f,
                                 -0.137537003f, 0.0792033151f, -0.0300650392f, 0.00536463596f};
        float sum = fit[7];
#pragma unroll
        for (int power = 6; power >= 0; --power) sum = fmaf(sum, x.value, fit[power]);
        return scalar(fmaf(sum, (x * x).value, x.value));
    }
};

using detail::execute;

/// A running maximum is never NaN, so one instruction replaces the general comparison and select.
template <op Code>
requires(Code == op::nanmax) XLOSS_DEVICE scalar execute(const scalar& total, const scalar& more) {
    return scalar(fmaxf(total.value, more.value));
}

/// A stored number as a float.
template <class S>
XLOSS_DEVICE float widen(S stored) {
    if constexpr (std::same_as<S, float16>) {
        return __half2float(__ushort_as_half(stored.bits));
    } else if constexpr (std::same_as<S, bfloat16>) {
        return __uint_as_float(unsigned{stored.bits} << 16U);
    } else {
        return static_cast<float>(stored);
    }
}

/// A float as it is stored, rounded to nearest even. The instruction for a pair of halves is the faster.
template <class S>
XLOSS_DEVICE S narrow(float x) {
    if constexpr (std::same_as<S, float16>) {
        return __builtin_bit_cast(S, __half_as_ushort(__floats2half2_rn(x, 0).x));
    } else if constexpr (std::same_as<S, bfloat16>) {
        return __builtin_bit_cast(S, __bfloat16_as_ushort(__floats2bfloat162_rn(x, 0).x));
    } else {
        return x;
    }
}

}  // namespace xloss::detail::gpu
