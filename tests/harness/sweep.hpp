#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <vector>

#include "batch.hpp"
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

/// Every combination of the inputs' extremes: in one column, which moves from row to row, or in all.
template <class T>
batch<T> extreme_rows(const subject& s, std::size_t width, bool whole_row, engine& random,
                      bool all = thorough) {
    std::size_t rows = 1;
    for (const role& input : s.inputs) rows *= std::max<std::size_t>(input.numbers->extremes.size(), 1);
    batch<T> b = draw<T>(s, all ? rows : std::min(rows, lane_rows), width, random);
    for (std::size_t row = 0; row < b.rows(); ++row) {
        std::size_t rest = all ? row : random();
        const std::size_t column = random() % width;
        for (std::size_t i = 0; i < s.inputs.size(); ++i) {
            const std::vector<double>& extremes = s.inputs[i].numbers->extremes;
            if (extremes.empty()) continue;
            const T x = magnified<T>(extremes[rest % extremes.size()]);
            rest /= extremes.size();
            const auto numbers = b.inputs[i][row];
            if (whole_row) std::fill(numbers.begin(), numbers.end(), x);
            numbers[column % numbers.size()] = x;
        }
    }
    return b;
}

}  // namespace harness
