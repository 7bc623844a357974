#pragma once

#include <cstdint>

namespace xloss::detail {

/// Output `n` of the SplitMix64 generator (Steele, Lea and Flood) started at `state`. Resuming from a
/// checkpoint relies on it, so it must never change.
constexpr std::uint64_t draw(std::uint64_t state, std::uint64_t n) {
    std::uint64_t x = state + (n + 1) * 0x9e3779b97f4a7c15U;
    x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27U)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31U);
}

}  // namespace xloss::detail
