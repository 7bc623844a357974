#include <xloss/array/staged.hpp>

#include <array>
#include <cstdint>
#include <deque>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include <xloss/array/from_standard.hpp>
#include <xloss/array/overlap.hpp>

#include "reading.hpp"
#include "strided.hpp"

namespace {
struct own_half {
    std::uint16_t raw;
};
}  // namespace

template <>
struct xloss::element_traits<own_half> {
    using type = xloss::bfloat16;
};

using namespace array_tests;
using xloss::detail::stage_input, xloss::detail::stage_output, xloss::detail::writable;

TEST_CASE("standard containers are arrays", "[array]") {
    const std::vector vector{1, 2, 3};
    const float grid[2][2]{{1, 2}, {3, 4}};
    check_reads(vector, {3}, {1, 2, 3});
    check_reads(std::span(vector).last(2), {2}, {2, 3});
    check_reads(std::array{1.0, 2.0}, {2}, {1, 2});
    check_reads(grid, {2, 2}, {1, 2, 3, 4});
    check_reads(std::vector{true, false}, {2}, {1, 0});
    check_reads(std::deque{4, 5}, {2}, {4, 5});
    check_reads(std::vector<float>{}, {0}, {});
    check_reads(xloss::view<float>{nullptr, {0, 5}}, {0, 5}, {});
    CHECK(in_place(vector, vector.data()));
    CHECK(in_place(grid, grid));
    STATIC_REQUIRE(!xloss::array<float>);
    STATIC_REQUIRE(!xloss::array<float*>);
    STATIC_REQUIRE(!xloss::array<std::string>);
    STATIC_REQUIRE(!xloss::array<std::vector<std::vector<float>>>);
}

TEST_CASE("a standard container is writable if the result would reach the caller", "[array]") {
    STATIC_REQUIRE(writable<std::vector<float>&>);
    STATIC_REQUIRE(writable<float(&)[3]>);
    STATIC_REQUIRE(writable<std::span<float>>);
    STATIC_REQUIRE(writable<const std::span<float>&>);
    STATIC_REQUIRE(writable<const xloss::view<float>&>);
    STATIC_REQUIRE(!writable<std::vector<float>>);
    STATIC_REQUIRE(!writable<const std::vector<float>&>);
    STATIC_REQUIRE(!writable<std::span<const float>&>);
    STATIC_REQUIRE(!writable<xloss::view<const float>>);
    STATIC_REQUIRE(!writable<double>);
}

TEST_CASE("element_traits admits a 16-bit type", "[array]") {
    const own_half data[]{{1}, {2}, {3}, {4}};
    auto staged = stage_input(xloss::view{data, {2}, {2}});
    STATIC_REQUIRE(std::same_as<decltype(staged), xloss::detail::staged<const xloss::bfloat16>>);
    CHECK(staged.as_matrix(1).data[1].bits == 3);
}

TEST_CASE("staging reads and writes exactly the elements of any strided view", "[array]") {
    std::mt19937 random(2);
    std::vector<float> memory(801);
    for (int trial = 0; trial < 2000; ++trial) {
        std::iota(memory.begin(), memory.end(), 1.0F);
        const auto view = random_view(random, &memory[400]);
        values expected;
        for (const float* at : addresses(view)) expected.push_back(*at);
        check_reads(view, view.shape(), expected);

        auto output = stage_output(view);
        if (overlaps_itself(output.footprint())) continue;
        auto negated = memory;
        for (const float* at : addresses(view)) negated[static_cast<std::size_t>(at - memory.data())] *= -1;
        walk(output, random() % (view.shape().rank() + 1), [](float& value) { value = -value; });
        auto moved = std::move(output);
        moved.commit();
        REQUIRE(memory == negated);
    }
}

TEST_CASE("leading axes flatten in place when they are evenly spaced", "[array]") {
    float data[48]{};
    CHECK(in_place(xloss::view{data, {2, 3, 5}, {24, 8, 1}}, data));
    CHECK(in_place(xloss::view{data, {2, 1, 5, 1}, {24, 0, 1, 0}}, data, 2));
    CHECK_FALSE(in_place(xloss::view{data, {2, 2, 5}, {24, 8, 1}}, data));
    CHECK_FALSE(in_place(xloss::view{data, {2, 3, 5}, {24, 8, 1}}, data, 2));
    CHECK_THROWS(stage_input(data).as_matrix(2));
}
