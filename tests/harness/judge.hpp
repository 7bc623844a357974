#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

#include "run.hpp"

// How far an outcome lies from the subject's reference.

namespace harness {

using textbook::real;

/// The reference takes this for an infinity, and so gives the limit.
inline constexpr real beyond_range = 1e1000L;

/// One row by the reference.
struct expectation {
    real value;
    std::vector<std::vector<textbook::slope>> gradients;
};

template <class T>
expectation expect(const subject& s, const batch<T>& b, std::size_t row) {
    exact::forget();
    std::vector<exact> inputs;
    for (const table<T>& input : b.inputs) {
        std::vector<real> numbers(input[row].begin(), input[row].end());
        for (real& x : numbers) x = std::clamp(x, -beyond_range, beyond_range);
        inputs.emplace_back(numbers);
    }
    const exact result = s.reference(inputs);
    result.differentiate();
    expectation expected{result[0], {}};
    for (const exact& input : inputs) expected.gradients.push_back(input.gradient());
    return expected;
}

/// The error in epsilons of `scale`. What `T` cannot hold must be infinite, and what underflows may be 0.
template <class T>
double epsilons(T found, real expected, real scale) {
    using limits = std::numeric_limits<T>;
    if (std::isnan(found) || std::isnan(expected)) return inf;
    if (std::abs(expected) > limits::max()) return std::isinf(found) && found * expected > 0 ? 0 : inf;
    const real unit = scale * limits::epsilon() + limits::min();
    return std::isinf(found) ? inf : static_cast<double>(std::abs(found - expected) / unit);
}

/// The largest error so far, and where it was.
struct worst {
    double error = 0;
    std::string where;
};

struct verdict {
    worst value, gradient;

    /// Takes in a row of a batch that ran under `NONE` with no weights.
    template <class T>
    void judge(const subject& s, const batch<T>& b, const outcome<T>& found, std::size_t row) {
        const expectation expected = expect(s, b, row);
        const auto note = [&](worst& so_far, T x, real wanted, real scale, auto... place) {
            const double error = epsilons(x, wanted, scale);
            if (error <= so_far.error) return;
            std::ostringstream text;
            text.precision(9);
            (text << ... << place) << " is " << x << " and not " << wanted << ", for" << inputs_of(s, b, row);
            so_far = {error, text.str()};
        };

        const bool own = s.accuracy->of == bound::scale::own;
        real leverage = 0;
        for (std::size_t i = 0; i < s.inputs.size(); ++i) {
            if (s.inputs[i].is_label()) continue;
            real largest = 1;
            for (const textbook::slope& g : expected.gradients[i]) {
                if (g.size <= std::numeric_limits<T>::max()) largest = std::max(largest, g.size);
            }
            for (std::size_t c = 0; c < b.inputs[i].step(); ++c) {
                const T x = b.inputs[i][row][c], slope = found.gradients[i][row][c];
                const textbook::slope g = expected.gradients[i][c];
                // Where the slope is infinite, as that of t log t at 0 is, any number will do but NaN.
                const bool infinite = !(g.size <= std::numeric_limits<T>::max());
                if (infinite && !std::isnan(slope)) continue;
                if (std::isnan(slope) && s.inputs[i].name == "truth" && faces_infinity(b, row, c)) continue;
                note(gradient, slope, g.value, own ? g.size : largest, "grad(", s.inputs[i].name, ")[", c,
                     ']');
                if (std::isfinite(x)) leverage += std::abs(x) * g.size;
            }
        }
        const real floor = own ? 0 : s.accuracy->of == bound::scale::unit ? 1 : std::max(leverage, real{1});
        note(value, found.rows[row], expected.value, std::max(std::abs(expected.value), floor), "the value");
    }

    template <class T>
    void judge(const subject& s, const batch<T>& b) {
        const outcome<T> found = run(s, b);
        for (std::size_t row = 0; row < b.rows(); ++row) judge(s, b, found, row);
    }

private:
    /// A target's own gradient may be NaN opposite an infinite score.
    template <class T>
    static bool faces_infinity(const batch<T>& b, std::size_t row, std::size_t column) {
        return std::ranges::any_of(b.inputs,
                                   [&](const table<T>& x) { return std::isinf(x[row][column % x.step()]); });
    }

    template <class T>
    static std::string inputs_of(const subject& s, const batch<T>& b, std::size_t row) {
        std::ostringstream text;
        for (std::size_t i = 0; i < s.inputs.size(); ++i) {
            const auto numbers = b.inputs[i][row];
            text << ' ' << s.inputs[i].name << '[' << numbers.size() << "] =";
            for (const T x : numbers.first(std::min<std::size_t>(numbers.size(), 19))) text << ' ' << x;
        }
        return text.str();
    }
};

}  // namespace harness
