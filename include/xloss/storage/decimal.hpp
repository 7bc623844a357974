#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

namespace xloss::detail {

/// The number, or nothing unless the text is all digits and fits in 64 bits.
inline std::optional<std::uint64_t> parse_decimal(std::string_view text) {
    std::uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
    return number;
}

}  // namespace xloss::detail
