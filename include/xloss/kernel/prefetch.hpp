#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <xloss/program/groups.hpp>
#include <xloss/support/isa.hpp>

// Which passes fetch the arrays ahead of their use.

namespace xloss::detail::XLOSS_ISA {

/// A bit for each pass that has arithmetic to hide the memory's latency behind.
template <class P>
inline constexpr std::uint64_t busy_passes = [] {
    const program& p = P::value;
    std::uint64_t busy = 0;
    for (int id = 0; id < p.code.size; ++id) {
        const std::uint64_t passes = p.schedule.uses[id].passes;
        // The first pass that has a costly value computes it.
        if (p.code[id].per_element && is_costly(p.code[id].code)) busy |= passes & ~(passes - 1);
    }
    return busy;
}();

template <class P>
inline constexpr bool is_light = busy_passes<P> == 0;

template <class P>
constexpr bool is_busy(int pass) {
    return (busy_passes<P> >> pass & 1U) != 0;
}

/// Whether this pass prefetches an input, or its gradient. The busy passes take the arrays in turn, which
/// keeps the memory at work throughout. A light program leaves them all to its last pass.
template <class P>
constexpr bool prefetches(int pass, int input, bool gradient) {
    if (is_light<P>) return pass == P::value.schedule.passes - 1;
    int turn = 0;
    for (int i = 0; i < P::input_count; ++i) {
        if (!P::inputs[i].per_element) continue;
        turn += (gradient || i < input ? 1 : 0) + (gradient && i < input && P::inputs[i].wanted ? 1 : 0);
    }
    const int earlier = std::popcount(busy_passes<P> & ((std::uint64_t{1} << pass) - 1));
    return is_busy<P>(pass) && turn % std::max(std::popcount(busy_passes<P>), 1) == earlier;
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
