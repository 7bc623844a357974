#pragma once

#include <limits>
#include <stdexcept>

#include <xloss/support/fail.hpp>

// -fno-math-errno and -fno-trapping-math change no value, and are allowed.
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || \
    defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__)
#error \
    "xloss needs IEEE arithmetic: -ffast-math, -Ofast and their parts break its exp, its sums and its handling of NaN. Add -fno-fast-math at the end of this file's flags."
#endif

namespace xloss::simd {

// These have internal linkage, so that each translation unit is checked under its own flags.

/// Tries each rewrite that IEEE arithmetic forbids, on values that the compiler cannot see.
[[gnu::noinline, gnu::cold, maybe_unused]] static bool arithmetic_is_strict() {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    const auto hidden = [](float value) {
        const volatile float copy = value;
        return copy;
    };
    const float overflow = hidden(0x1p100f) * hidden(0x1p100f);
    const float invalid = hidden(0.0f) / hidden(0.0f);
    const bool honours_infinity = overflow == infinity;
    const bool honours_nan = invalid != invalid;
    const bool keeps_order = hidden((hidden(0.25f) + 0x1p24f) - 0x1p24f) == 0.0f;
    const bool divides = hidden(hidden(5.0f) / 3.0f) == 5.0f / 3.0f;
    const bool signs_zero = __builtin_bit_cast(unsigned, hidden(hidden(-0.0f) + 0.0f)) == 0;
    return honours_infinity && honours_nan && keeps_order && divides && signs_zero;
}

/// Throws `std::logic_error` under the parts of -ffast-math that no macro reveals. After the first call it
/// only reads a flag.
[[maybe_unused]] static inline void require_strict_math() {
    static const bool strict = arithmetic_is_strict();
    if (!strict) [[unlikely]] {
        xloss::detail::fail<std::logic_error>(
            "this file was compiled with a part of -ffast-math (such as -fassociative-math or "
            "-fno-honor-nans), which breaks exp, exact sums and the handling of NaN. Add -fno-fast-math at "
            "the end of its flags.");
    }
}

}  // namespace xloss::simd
