#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include <xloss/program/groups.hpp>
#include <xloss/simd/isa.hpp>

// Which passes fetch the arrays ahead of their use.

namespace xloss::detail::XLOSS_ISA {

/// Whether a pass has arithmetic to hide the memory's latency behind.
constexpr bool is_busy(const program& p, int pass) {
    for (int id = 0; id < p.code.size; ++id) {
        const instruction& step = p.code[id];
        if (p.plan.in_pass(id, pass) && step.per_element && is_costly(step.code) &&
            origin_in(p, id, pass) == origin::computed)
            return true;
    }
    return false;
}

constexpr int busy_passes_before(const program& p, int end) {
    int count = 0;
    for (int pass = 0; pass < end; ++pass) count += is_busy(p, pass) ? 1 : 0;
    return count;
}

template <class P>
inline constexpr bool is_light = busy_passes_before(P::value, P::value.plan.passes) == 0;

/// Whether this pass prefetches an input, or its gradient. The busy passes take the arrays in turn, which
/// keeps the memory at work throughout. A light program leaves them all to its last pass.
template <class P>
constexpr bool prefetches(int pass, int input, bool gradient) {
    const program& p = P::value;
    const int busy = busy_passes_before(p, p.plan.passes);
    if (busy == 0) return pass == p.plan.passes - 1;
    int turn = 0;
    for (int i = 0; i < P::input_count; ++i) {
        if (!P::inputs[i].per_element) continue;
        turn += (gradient || i < input ? 1 : 0) + (gradient && i < input && P::inputs[i].wanted ? 1 : 0);
    }
    return is_busy(p, pass) && turn % std::max(busy, 1) == busy_passes_before(p, pass);
}

/// Prefetches `Count` elements. The address need not be valid.
template <int Write, std::size_t Count, class Element>
XLOSS_INLINE void prefetch_lines(const Element* address) {
    constexpr std::size_t line = 64;
    each(std::make_integer_sequence<int, (sizeof(Element) * Count + line - 1) / line>{},
         [&](std::size_t i)
             XLOSS_INLINE_LAMBDA { __builtin_prefetch(address + i * line / sizeof(Element), Write, 3); });
}

}  // namespace xloss::detail::XLOSS_ISA
