#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>
#include <random>
#include <span>
#include <vector>

// The numbers that the sweeps put into an input.

namespace harness {

using engine = std::mt19937_64;

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();

/// The standard distributions differ from one library to the next.
inline double uniform(engine& random, double low, double high) {
    return low + (high - low) * std::ldexp(static_cast<double>(random() >> 11U), -53);
}

/// Where the extremes of float and of double differ, these stand for them. See `magnified`.
inline constexpr double huge = 1e12, tiny = 1e-12, vast = 1e30, faint = 1e-30;

/// An extreme as precision `T` gets it: in double, the exponents of those above are 8 times as large.
template <class T>
T magnified(double x) {
    const bool grows = sizeof(T) == sizeof(double) && (std::abs(x) >= huge || std::abs(x) <= tiny);
    return static_cast<T>(grows ? std::copysign(std::pow(x, 8), x) : x);
}

struct domain {
    /// What ties the elements of a row together.
    enum class pattern { free, whole, distribution, one_hot, softmax };

    double low = 0, high = 0;      ///< the range of ordinary elements
    std::vector<double> extremes;  ///< kinks and ends, at which the error bound holds too
    pattern rule = pattern::free;
    bool checked = false;  ///< whether a loss must refuse what lies outside [0, 1]

    void draw(std::span<double> row, engine& random) const {
        for (double& x : row) x = uniform(random, low, high);
        if (rule == pattern::whole) {
            for (double& x : row) x = std::round(x);
        } else if (rule == pattern::distribution) {
            const double total = std::accumulate(row.begin(), row.end(), 0.0);
            for (double& x : row) x /= total;
        } else if (rule == pattern::one_hot) {
            row[random() % row.size()] = 1;
        }
    }
};

/// These and their negatives.
inline std::vector<double> both_signs(std::vector<double> numbers) {
    for (std::size_t i = numbers.size(); i-- > 0;) numbers.push_back(-numbers[i]);
    return numbers;
}

inline const std::vector<double> saturating = both_signs({0, faint, 1, 17, 40, 80, 200, 800, 3e8, vast, inf});
inline const std::vector<double> unit_ends{0, faint, 5e-8, 2e-7, 0.5, 1 - 0x1p-24, 1};

inline const domain reals{-3, 3, both_signs({0, tiny, 0.5, 1, 1.5, huge})};
inline const domain coarse{-3, 3, both_signs({0, 0.5, 1, 1.5, huge})};
inline const domain moderate{-3, 3, both_signs({0, 0.5, 1, 2})};
inline const domain ordinary{-3, 3, {}};
inline const domain unbounded{-6, 6, saturating};
inline const domain positives{0.1, 4, {tiny, 1, huge}};
inline const domain counts{0, 5, {0, 1, huge}, domain::pattern::whole};
inline const domain signs{-1.5, 1.5, {-1, 0, 1}, domain::pattern::whole};
inline const domain class_scores{-6, 6, saturating, domain::pattern::softmax};
inline const domain finite_scores{-6, 6, both_signs({0, 17, 30}), domain::pattern::softmax};
inline const domain probabilities{0, 1, unit_ends, domain::pattern::free, true};
inline const domain distributions{0.01, 1, unit_ends, domain::pattern::distribution, true};
inline const domain one_hot_rows{0, 0, {}, domain::pattern::one_hot};

/// A label is drawn from the row's columns.
inline const domain classes{};

}  // namespace harness
