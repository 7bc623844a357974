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
struct broadcast_table;

template <const auto& C, class T, class Arch, std::size_t... K, std::size_t... L>
struct broadcast_table<C, T, Arch, std::index_sequence<K...>, std::index_sequence<L...>> {
    template <std::size_t I>
    static constexpr typename native<T, Arch>::type one{(void(L), C[I])...};
    static constexpr typename native<T, Arch>::type all[] = {one<K>...};
};

/// C[First] + x (C[First + 1] + x (...)), by Horner's rule. The coefficients are minimax fits from
/// tests/simd/fit_polynomials.py.
template <const auto& C, std::size_t First = 0, any_lanes V>
XLOSS_INLINE V polynomial(const V& x) {
    constexpr std::size_t last = std::size(C) - 1;
    const auto* table = broadcast_table<C, typename V::value_type, typename V::arch>::all;
    // Hiding the table makes the coefficients memory operands. Otherwise each would take a scarce register.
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

    /// 2^fraction_bits. From here to twice this the spacing is 1, so a number's low bits are an integer.
    static constexpr T integers = 1 / std::numeric_limits<T>::epsilon();

    /// log 2 in two pieces. The first times any exponent is exact, with or without FMA.
    static constexpr T ln2_high = T(single ? 0x1.62e4p-1 : 0x1.62e42feep-1);
    static constexpr T ln2_low = T(single ? 1.4286068203094173e-06 : 1.9082149292705877e-10);
};

}  // namespace xloss::simd::XLOSS_ISA::detail
