#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include <xloss/kernel/frame.hpp>
#include <xloss/simd/simd.hpp>

// What a pass over the elements is like in either layout.

namespace xloss::detail::XLOSS_ISA {

/// How many registers of elements a pass works on at once, which changes no bit. Four hide the latency of
/// costly instructions that wait for each other, and the loop around a very short pass. Any other pass would
/// spill them, unless the processor has registers to spare.
constexpr std::size_t interleave(const program& p, int pass) {
    int costly_in_series[max_instructions]{};
    int length = 0;
    for (int id = 0; id < p.code.size; ++id) {
        const instruction& step = p.code[id];
        if (p.plan.reduces(p.code, id, pass)) ++length;
        if (!step.per_element || !p.plan.in_pass(id, pass) || origin_in(p, id, pass) != origin::computed)
            continue;
        ++length;
        for (const int operand : step.operands) {
            if (operand != none)
                costly_in_series[id] = std::max(costly_in_series[id], costly_in_series[operand]);
        }
        if (is_costly(step.code) && ++costly_in_series[id] > 1) return 4;
    }
    return length <= 5 || simd::register_count > 16 ? 4 : 2;
}

template <class P, class T, int Pass>
using pass_lanes = simd::lanes<T, interleave(P::value, Pass)>;

/// The pass that has arithmetic to hide the memory's latency behind: the first with a costly instruction.
template <class P>
inline constexpr int prefetching_pass = [] {
    const program& p = P::value;
    for (int pass = 0; pass < p.plan.passes; ++pass) {
        for (int id = 0; id < p.code.size; ++id) {
            if (p.plan.in_pass(id, pass) && p.code[id].per_element && is_costly(p.code[id].code)) return pass;
        }
    }
    return none;
}();

/// Prefetches `Count` elements. The address need not be valid.
template <int Write, std::size_t Count, class Element>
XLOSS_INLINE void prefetch_lines(const Element* address) {
    constexpr std::size_t line = 64;
    each(std::make_integer_sequence<int, (sizeof(Element) * Count + line - 1) / line>{},
         [&](std::size_t i)
             XLOSS_INLINE_LAMBDA { __builtin_prefetch(address + i * line / sizeof(Element), Write, 3); });
}

/// The row values that wait for a pass or for a later stage, for `Rows` rows. A condition is 1 or 0.
template <class P, class T, std::size_t Rows>
struct alignas(64) row_values : cells<T[Rows], members<P, group::waiting>> {};

/// A row value as `row_values` keeps it.
template <class V, class Register>
XLOSS_INLINE V as_numbers(const Register& value) {
    if constexpr (std::is_same_v<Register, V>) {
        return value;
    } else {
        return keep(value, V(1));
    }
}

/// What the register of row value `Id` holds, given its numbers from `row_values`.
template <class P, int Id, class V>
XLOSS_INLINE auto as_register(const V& numbers) {
    if constexpr (is_condition(step_of<P, Id>.code)) {
        return numbers > V(0);
    } else {
        return numbers;
    }
}

}  // namespace xloss::detail::XLOSS_ISA
