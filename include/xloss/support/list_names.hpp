#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace xloss::detail {

/// The names of some things, for an error.
std::string list_names(const auto& named, auto name_of_one) {
    constexpr std::size_t most = 20;
    std::string names;
    for (std::size_t listed = 0; const auto& each : named) {
        if (listed == most) return names + ", ...";
        names += (listed++ == 0 ? "" : ", ") + std::invoke(name_of_one, each);
    }
    return names.empty() ? "none" : names;
}

}  // namespace xloss::detail
