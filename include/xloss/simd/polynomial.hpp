#pragma once

#include <concepts>
#include <limits>
#include <utility>

#include <xloss/simd/lanes.hpp>

namespace xloss::simd::XLOSS_ISA::detail {

/// c[First] + x (c[First + 1] + x (...)). The coefficients come from tests/simd/fit_polynomials.py.
template <std::size_t First = 0, any_lanes V, std::size_t N>
XLOSS_INLINE V polynomial(const V& x, const typename V::value_type (&c)[N]) {
    V sum(c[N - 1]);
    [&]<std::size_t... K>(std::index_sequence<K...>) XLOSS_INLINE_LAMBDA {
        ((sum = fma(sum, x, V(c[N - 2 - K]))), ...);
    }
    (std::make_index_sequence<N - 1 - First>{});
    return sum;
}

/// What exp and log need to know of a floating-point format.
template <real T>
struct format {
    static constexpr bool single = std::same_as<T, float>;
    static constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
    static constexpr T bias = std::numeric_limits<T>::max_exponent - 1;
    static constexpr T infinity = std::numeric_limits<T>::infinity();

    /// From here to its double, the numbers are the integers, and the low bits of each spell it.
    static constexpr T integers = 1 / std::numeric_limits<T>::epsilon();

    /// log 2 in two pieces. The first times any exponent is exact, with or without FMA.
    static constexpr T ln2_high = T(single ? 0x1.62e4p-1 : 0x1.62e42feep-1);
    static constexpr T ln2_low = T(single ? 1.4286068203094173e-06 : 1.9082149292705877e-10);
};

}  // namespace xloss::simd::XLOSS_ISA::detail
