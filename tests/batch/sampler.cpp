#include <xloss/batch/sampler.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <numeric>
#include <vector>

#include "../catch.hpp"

namespace {

using numbers = std::vector<std::uint64_t>;

struct permutation {
    std::uint64_t size, seed, epoch;

    std::uint64_t operator()(std::uint64_t place) const {
        return xloss::detail::permute(place, size, seed, epoch);
    }
};

numbers first(std::uint64_t count, const permutation& order) {
    numbers result(count);
    for (std::uint64_t i = 0; i < count; ++i) result[i] = order(i);
    return result;
}

/// How many standard deviations the chi-squared of `outcome(draw)` lies from that of equally likely cells.
double unevenness(std::uint64_t cells, std::uint64_t draws, auto outcome) {
    std::map<decltype(outcome(draws)), double> counts;
    for (std::uint64_t draw = 0; draw < draws; ++draw) ++counts[outcome(draw)];
    const double expected = static_cast<double>(draws) / static_cast<double>(cells);
    double chi_squared = -static_cast<double>(draws);
    for (const auto& cell : counts) chi_squared += cell.second * cell.second / expected;
    const auto freedom = static_cast<double>(cells - 1);
    return std::abs(chi_squared - freedom) / std::sqrt(2 * freedom);
}

}  // namespace

TEST_CASE("a permutation takes every value once") {
    for (const std::uint64_t size : {1U, 2U, 3U, 17U, 255U, 256U, 257U, 512U, 513U, 12753U}) {
        numbers expected(size), values = first(size, {size, 7, size});
        std::iota(expected.begin(), expected.end(), 0U);
        std::sort(values.begin(), values.end());
        REQUIRE(values == expected);
    }
}

TEST_CASE("the shuffled order is fixed for good") {
    CHECK(first(10, {10, 0, 0}) == numbers{8, 0, 4, 7, 3, 2, 5, 1, 9, 6});
    CHECK(first(5, {12753, 7, 3}) == numbers{392, 5432, 1215, 6137, 9408});
    CHECK(first(2, {1'000'000'000'000, ~std::uint64_t{0}, 1}) == numbers{946491449850, 163203058298});
}

TEST_CASE("seed and epoch cannot stand in for each other") {
    CHECK(first(20, {1000, 1, 0}) != first(20, {1000, 0, 1}));
    CHECK(first(20, {1000, 5, 6}) != first(20, {1000, 6, 5}));
}

TEST_CASE("all orders of a few examples are equally likely") {
    std::uint64_t orders = 1;
    for (std::uint64_t size = 2; size <= 5; ++size) {
        orders *= size;
        CHECK(unevenness(orders, 3000, [&](auto seed) { return first(size, {size, seed, 0}); }) < 4);
        CHECK(unevenness(orders, 3000, [&](auto epoch) { return first(size, {size, 0, epoch}); }) < 4);
    }
}

TEST_CASE("a shuffled example lands anywhere, whatever its neighbours do") {
    for (const std::uint64_t size : {17U, 100U, 256U, 257U, 1000U}) {
        CAPTURE(size);
        CHECK(unevenness(size, 10000, [&](auto epoch) { return permutation{size, 1, epoch}(0); }) < 4);
        for (const std::uint64_t other : {1U, 16U}) {  // differing from 0 in either half of the bits
            const auto distance = [&](auto epoch) {
                const permutation order{size, 1, epoch};
                return (order(other) + size - order(0)) % size;
            };
            CHECK(unevenness(size - 1, 10000, distance) < 4);
        }
    }
}

TEST_CASE("one epoch of sorted data is mixed") {
    const permutation order{60000, 0, 0};
    const auto tenth = [&](std::uint64_t place) { return order(place) / 6000; };
    CHECK(unevenness(100, 60000, [&](auto place) { return place / 6000 * 10 + tenth(place); }) < 4);
    CHECK(unevenness(100, 30000, [&](auto pair) { return tenth(2 * pair) * 10 + tenth(2 * pair + 1); }) < 4);
}
