#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <vector>

/// The largest error, relative to the largest expected magnitude or with `to_each` to the number itself.
/// Numbers that are not finite must match.
template <class A, class B>
double error_of(const std::vector<A>& found, const std::vector<B>& expected, bool to_each = false) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    if (found.size() != expected.size()) return infinity;
    double largest = 0, worst = 0;
    for (const double x : expected) largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
    for (std::size_t i = 0; i < found.size(); ++i) {
        const double a = found[i], b = expected[i];
        if (a == b || (std::isnan(a) && std::isnan(b))) continue;
        if (!std::isfinite(a) || !std::isfinite(b)) return infinity;
        worst = std::max(worst, std::abs(a - b) / (to_each ? std::abs(b) : largest));
    }
    return worst;
}

/// A width on each side of every change in how threads share a row, for inputs of 2 to 12 bytes a column.
inline const std::vector<std::size_t> all_widths{2,    3,     10,    15,     16,     17,     33,   64,
                                                 100,  129,   257,   511,    1000,   1025,   2049, 4099,
                                                 8192, 20001, 50257, 131072, 300007, 1000003};
