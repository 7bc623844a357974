#include <xloss/reduction/column_totals.hpp>

#include <array>
#include <bit>
#include <cstdint>
#include <random>
#include <vector>

#include "catch.hpp"

namespace {

using namespace xloss::detail;

constexpr std::size_t spare = 64;  // the totals read past the last element

/// Adds rows in chunks of random sizes, and compares each column with one accumulator that took every
/// element.
template <class T>
bool sums_exactly(std::vector<T> elements, std::size_t width, std::mt19937_64& random) {
    const std::size_t rows = elements.size() / width;
    std::vector<exact_accumulator> expected(width), found(width);
    for (std::size_t i = 0; i < rows * width; ++i) expected[i % width].add(elements[i]);
    elements.resize(elements.size() + spare, std::numeric_limits<T>::quiet_NaN());

    const column_layout layout(width);
    std::vector<double> bins(layout.size() * exact_column_sums::max_levels);
    exact_column_sums sums(layout, bins.data(), found.data());
    for (std::size_t first = 0, count = 0; first < rows; first += count) {
        count = std::min<std::size_t>(rows - first, random() % 2 == 0 ? 1024 : 1 + random() % 40);
        sums.add(elements.data() + first * width, count);
    }
    sums.flush();

    for (std::size_t column = 0; column < width; ++column) {
        // Taking away the leading bits again and again exposes those that rounding hides.
        for (double leading = 1; leading != 0 && std::isfinite(leading);) {
            leading = expected[column].value();
            if (std::bit_cast<std::uint64_t>(found[column].value()) != std::bit_cast<std::uint64_t>(leading))
                return false;
            expected[column].add(-leading);
            found[column].add(-leading);
        }
    }
    return true;
}

TEMPLATE_TEST_CASE("the sums of columns are exact at any magnitudes", "[reduction]", float, double) {
    using limits = std::numeric_limits<TestType>;
    constexpr int lowest = limits::min_exponent - limits::digits, highest = limits::max_exponent;
    std::mt19937_64 random(1);
    const auto below = [&](int limit) { return static_cast<int>(random() % static_cast<unsigned>(limit)); };
    for (int trial = 0; trial < 400; ++trial) {
        const std::size_t width = std::array{1U, 3U, 16U, 63U, 64U, 67U}[random() % 6],
                          rows = 1 + random() % (width < 4 ? 6000 : 300);
        const int spread = std::array{1, 30, 150, 400}[random() % 4], drift = below(2) * below(200);
        const int least = trial % 4 == 0   ? lowest
                          : trial % 4 == 1 ? highest - spread
                                           : lowest + below(highest - lowest);
        std::vector<TestType> elements;
        for (std::size_t i = 0; i < rows * width; ++i) {
            const int exponent = least + below(spread) + drift * static_cast<int>(i / width / 1000);
            const auto fraction = static_cast<TestType>(random() >> (64 - limits::digits));
            const TestType x = std::ldexp(fraction, std::clamp(exponent, lowest, highest) - limits::digits);
            const bool cancels = i >= width && random() % 4 == 0;
            elements.push_back(cancels             ? -elements[i - width]
                               : random() % 8 == 0 ? 0
                               : random() % 2 == 0 ? x
                                                   : -x);
        }
        for (const TestType special : {limits::infinity(), -limits::infinity(), limits::quiet_NaN()}) {
            if (random() % 8 == 0) elements[random() % elements.size()] = special;
        }
        CAPTURE(trial);
        REQUIRE(sums_exactly(elements, width, random));
    }
}

TEMPLATE_TEST_CASE("many terms of one sign do not overflow a bin", "[reduction]", float, double) {
    std::mt19937_64 random(2);
    for (int exponent = -45; exponent <= 45; ++exponent) {
        const TestType largest = std::nextafter(std::ldexp(TestType{1}, exponent), TestType{0});
        std::vector<TestType> elements(10'000, exponent % 2 == 0 ? largest : -largest);
        for (std::size_t i = 0; i < elements.size(); i += 97) elements[i] = std::ldexp(largest, -50);
        CAPTURE(exponent);
        REQUIRE(sums_exactly(elements, 1, random));
    }
}

TEST_CASE("rounded totals do not depend on how the rows arrive", "[reduction]") {
    const std::size_t width = GENERATE(1U, 5U, 70U), rows = GENERATE(1U, 7U, 100U);
    const bool is_max = GENERATE(false, true);
    std::mt19937_64 random(width);
    std::vector<double> elements(rows * width + spare);
    for (double& x : elements) x = -static_cast<double>(random()) * 0x1p-64;
    if (width != 1) elements[rows / 2 * width] = std::numeric_limits<double>::quiet_NaN();

    const column_layout layout(width);
    std::vector<double> memory(layout.size());
    column_totals totals(layout, is_max, memory.data());
    const auto in_chunks_of = [&](std::size_t most) {
        for (std::size_t first = 0; first < rows; first += most)
            totals.add(elements.data() + first * width, std::min(most, rows - first), first);
        std::vector<double> results(width);
        totals.take(rows, [&](std::size_t column, double x) { results[column] = x; });
        return results;
    };
    const std::vector<double> whole = in_chunks_of(rows), by_threes = in_chunks_of(3);
    for (std::size_t column = width != 1; column < width; ++column) {
        double expected = elements[column];
        for (std::size_t i = column + width; i < rows * width; i += width)
            expected = is_max ? std::max(expected, elements[i]) : expected + elements[i];
        CHECK(whole[column] == Approx(expected).epsilon(is_max ? 0 : 1e-14));
        CHECK(whole[column] == by_threes[column]);
    }
    CHECK((width == 1 || (std::isnan(whole[0]) && std::isnan(by_threes[0]))));
}

}  // namespace
