#include <xloss/reduction/exact_sum.hpp>

#include <cmath>
#include <random>
#include <vector>

#include <boost/multiprecision/cpp_int.hpp>

#include "catch.hpp"

using boost::multiprecision::cpp_int;
using xloss::detail::add_exactly, xloss::detail::exact_accumulator;

namespace {

using limits = std::numeric_limits<double>;

/// A finite double in units of 2^-1126, which makes every significand an integer.
cpp_int units(double x) {
    int exponent = 0;
    const auto significand = static_cast<std::int64_t>(std::ldexp(std::frexp(x, &exponent), 53));
    return significand * (cpp_int(1) << (exponent + 1073));
}

/// Whether `sum` holds exactly `expected`: its value is the nearest double, and so on for what remains.
bool holds(exact_accumulator sum, cpp_int expected) {
    while (expected != 0) {
        const double value = sum.value();
        if (value == 0 || !std::isfinite(value)) return false;
        const cpp_int error = abs(expected - units(value));
        for (double side : {-limits::max(), limits::max()}) {
            if (abs(expected - units(std::nextafter(value, side))) < error) return false;
        }
        sum.add(-value);
        expected -= units(value);
    }
    return sum.value() == 0;
}

template <class T>
bool sums_exactly(const std::vector<T>& values) {
    cpp_int expected = 0;
    exact_accumulator whole, singly, left, right;
    for (T x : values) {
        expected += units(x);
        singly.add(x);
    }
    const std::size_t cut = values.size() / 3;
    add_exactly(whole, values.data(), values.size());
    add_exactly(left, values.data(), cut);
    add_exactly(right, values.data() + cut, values.size() - cut);
    right += left;
    return holds(whole, expected) && holds(singly, expected) && holds(right, expected);
}

double sum_of(std::initializer_list<double> terms) {
    exact_accumulator sum;
    add_exactly(sum, terms.begin(), terms.size());
    return sum.value();
}

}  // namespace

TEMPLATE_TEST_CASE("an exact sum is exact for every length and spread", "[exact_sum]", float, double) {
    using T = TestType;
    using range = std::numeric_limits<T>;
    STATIC_REQUIRE(std::is_trivially_copyable_v<exact_accumulator>);
    constexpr int lowest = range::min_exponent - range::digits, highest = range::max_exponent - 12;
    std::mt19937_64 random(5);
    for (std::size_t count = 0; count < 600; ++count) {
        const int spread = count % 10 == 0 ? highest - lowest : int(random() % 180);
        const int low = std::uniform_int_distribution(lowest, highest - spread)(random);
        std::vector<T> values(count);
        for (T& x : values) {
            const T significand = std::uniform_real_distribution<T>(count % 2 ? -1 : 0, 1)(random);
            x = random() % 16
                    ? std::ldexp(significand, std::uniform_int_distribution(low, low + spread)(random))
                    : 0;
        }
        CAPTURE(count, low, spread);
        REQUIRE(sums_exactly(values));
    }
}

TEMPLATE_TEST_CASE("an exact sum keeps one small bit beside the largest total", "[exact_sum]", float,
                   double) {
    using T = TestType;
    constexpr T epsilon = std::numeric_limits<T>::epsilon();
    for (int gap = 0; gap < 180; ++gap) {
        for (T large : {2 - epsilon, epsilon - 2, T(1 + 0x1p-43), T(1 + 0x1p-41)}) {
            for (std::size_t count : {256U, 1024U, 1030U}) {
                std::vector<T> values(count, std::ldexp(large, 90));
                values[77] = std::ldexp(1 + epsilon, 90 - gap);
                CAPTURE(gap, large, count);
                REQUIRE(sums_exactly(values));
            }
        }
    }
}

TEST_CASE("an exact sum rounds once, to nearest even", "[exact_sum]") {
    CHECK(sum_of({1, 0x1p-53}) == 1);
    CHECK(sum_of({1, 0x1p-53, limits::denorm_min()}) == 1 + 0x1p-52);
    CHECK(sum_of({-1 - 0x1p-52, -0x1p-53}) == -1 - 0x1p-51);
    CHECK(sum_of({limits::min(), -limits::denorm_min()}) == limits::min() - limits::denorm_min());
    CHECK(sum_of({limits::max(), limits::max(), -limits::max()}) == limits::max());
    CHECK(sum_of({limits::max(), 0x1p969}) == limits::max());
    CHECK(sum_of({limits::max(), 0x1p970}) == limits::infinity());
    CHECK(sum_of({-limits::max(), -limits::max()}) == -limits::infinity());
    CHECK_FALSE(std::signbit(sum_of({-1, 1, -0.0})));
}

TEMPLATE_TEST_CASE("an exact sum shows an infinity or a NaN in any position", "[exact_sum]", float, double) {
    using T = TestType;
    constexpr T infinity = std::numeric_limits<T>::infinity();
    for (T background : {T(0), T(1e-20), T(1)}) {
        for (std::size_t position = 1; position < 70; ++position) {
            const auto with = [&](T first, T special) {
                std::vector<T> values(70, background);
                values[0] = first;
                values[position] = special;
                exact_accumulator part, sum;
                add_exactly(part, values.data(), values.size());
                return (sum += part).value();
            };
            CHECK(with(1, infinity) == infinity);
            CHECK(with(-infinity, -infinity) == -infinity);
            CHECK(std::isnan(with(infinity, -infinity)));
            CHECK(std::isnan(with(background, T(NAN))));
            CHECK(std::isnan(with(1, T(NAN))));
        }
    }
}

TEST_CASE("an exact sum neither drifts nor overflows over 2^60 terms", "[exact_sum]") {
    for (double term : {0.1, -0x1.fffffffffffffp900, limits::denorm_min()}) {
        exact_accumulator sum;
        sum.add(term);
        cpp_int expected = units(term);
        for (int doubling = 0; doubling < 60; ++doubling) {
            sum += sum;
            sum.add(term);
            expected = 2 * expected + units(term);
            REQUIRE(holds(sum, expected));
        }
    }
}
