#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include <xloss/array/overlap.hpp>

namespace xloss::detail {

/// Calls `found(a, b)`, with a < b < `count`, wherever the footprints `memory(a)` and `memory(b)` share a
/// byte. It sweeps them in the order of their addresses, and so compares only those whose ranges meet. It
/// allocates nothing for up to 1024.
void find_overlaps(std::size_t count, std::invocable<std::size_t> auto memory,
                   std::invocable<std::size_t, std::size_t> auto found) {
    std::array<std::uint32_t, 1024> few;
    std::vector<std::uint32_t> many(count > few.size() ? count : 0);
    std::uint32_t *const first = many.empty() ? few.data() : many.data(), *const last = first + count;
    std::iota(first, last, 0U);
    std::sort(first, last, [&](std::size_t a, std::size_t b) { return memory(a).low < memory(b).low; });
    for (const std::uint32_t* a = first; a != last; ++a) {
        for (const std::uint32_t* b = a + 1; b != last && memory(*b).low < memory(*a).high; ++b) {
            if (overlap(memory(*a), memory(*b))) found(std::min(*a, *b), std::max(*a, *b));
        }
    }
}

}  // namespace xloss::detail
