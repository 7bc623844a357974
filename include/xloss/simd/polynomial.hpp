#pragma once

#include <concepts>
#include <iterator>
#include <limits>
#include <utility>

#include <xloss/simd/lanes.hpp>

namespace xloss::simd::XLOSS_ISA::detail {

/// Each of the numbers `C` in every lane of a register.
template <const auto& C, class T, class Arch, class = std::make_index_sequence<std::size(C)>,
          class = std::make_index_sequence<native<T, Arch>::size>>
struct spread;

template <const auto& C, class T, class Arch, std::size_t... K, std::size_t... L>
struct spread<C, T, Arch, std::index_sequence<K...>, std::index_sequence<L...>> {
    template <std::size_t I>
    static constexpr typename native<T, Arch>::type one{(void(L), C[I])...};
    static constexpr typename native<T, Arch>::type all[] = {one<K>...};
};

/// C[First] + x (C[First + 1] + x (...)). The coefficients come from tests/simd/fit_polynomials.py.
template <const auto& C, std::size_t First = 0, any_lanes V>
XLOSS_INLINE V polynomial(const V& x) {
    constexpr std::size_t last = std::size(C) - 1;
    const auto* table = spread<C, typename V::value_type, typename V::arch>::all;
    // Coefficients that a compiler can see take a register each, or else are copied to the stack for each
    // row.
    if constexpr (register_count <= 16) asm("" : "+r"(table));
    V sum = V::repeat({table[last]});
    [&]<std::size_t... K>(std::index_sequence<K...>) XLOSS_INLINE_LAMBDA {
        ((sum = fma(sum, x, V::repeat({table[last - 1 - K]}))), ...);
    }
    (std::make_index_sequence<last - First>{});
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
