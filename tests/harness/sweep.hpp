#pragma once

#include <cstddef>
#include <initializer_list>
#include <vector>

#include "catch.hpp"
#include "subject.hpp"

namespace harness {

/// Unoptimised builds are there for the sanitizers, and kernels run a hundred times slower in them. They
/// take every path, with fewer numbers.
#ifdef __OPTIMIZE__
inline constexpr bool thorough = true;
#else
inline constexpr bool thorough = false;
#endif

/// Calls `test(subject, random)` for every subject, each time with the same seed.
void each_subject(auto test) {
    REQUIRE_FALSE(subjects().empty());
    for (const subject& s : subjects()) {
        INFO(s.text);
        engine random(7);
        test(s, random);
    }
}

/// Calls `test(subject, width, random)` for every subject and width. A subject raises a width too narrow.
void each_subject(const std::vector<std::size_t>& widths, auto test) {
    each_subject([&](const subject& s, engine& random) {
        for (const std::size_t asked : widths) {
            const std::size_t width = std::max(asked, s.least_width());
            CAPTURE(width);
            test(s, width, random);
        }
    });
}

/// Enough rows to fill every lane of the widest block, and to leave a tail.
inline constexpr std::size_t lane_rows = thorough ? 67 : 9;

}  // namespace harness
