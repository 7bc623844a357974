#pragma once

#include <cstdint>
#include <string_view>

namespace xloss::detail {

/// One step of the Fowler-Noll-Vo hash FNV-1a, on a whole word. The shift brings the high bits down again.
constexpr std::uint64_t hash_step(std::uint64_t hash, std::uint64_t value) {
    const std::uint64_t product = (hash ^ value) * 0x100000001b3;
    return product ^ product >> 32U;
}

constexpr std::uint64_t hash_text(std::string_view text) {
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const char c : text) hash = hash_step(hash, static_cast<unsigned char>(c));
    return hash;
}

}  // namespace xloss::detail
