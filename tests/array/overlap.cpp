#include <xloss/array/overlap.hpp>

#include <cstdint>
#include <set>

#include <xloss/array/from_standard.hpp>
#include <xloss/array/staged.hpp>

#include "catch.hpp"
#include "strided.hpp"

namespace {

using namespace array_tests;

template <class T>
xloss::detail::footprint footprint_of(const xloss::view<T>& view) {
    return xloss::detail::stage_input(view).footprint();
}

template <class T>
std::set<const char*> bytes(const xloss::view<T>& view) {
    std::set<const char*> found;
    for (const T* at : addresses(view)) {
        for (std::size_t i = 0; i < sizeof(T); ++i) found.insert(reinterpret_cast<const char*>(at) + i);
    }
    return found;
}

}  // namespace

TEMPLATE_TEST_CASE("overlap agrees with brute force", "[array]", float, std::uint8_t) {
    std::mt19937 random(3);
    std::vector<float> memory(801);
    for (int trial = 0; trial < 5000; ++trial) {
        const auto a = random_view(random, &memory[400]);
        const auto b = random_view(random, reinterpret_cast<TestType*>(&memory[400]));
        const auto in_a = bytes(a), in_b = bytes(b);
        const bool shared = std::any_of(in_a.begin(), in_a.end(), [&](auto at) { return in_b.contains(at); });
        REQUIRE(overlap(footprint_of(a), footprint_of(b)) == shared);
        REQUIRE(overlap(footprint_of(b), footprint_of(a)) == shared);
        REQUIRE(overlaps_itself(footprint_of(a)) == (in_a.size() < a.shape().count() * sizeof(float)));
    }
}

TEST_CASE("column blocks of a huge matrix are told apart without visiting them", "[array]") {
    float row[16]{};
    const auto block = [&](int first) {
        return footprint_of(xloss::view{row + first, {1LL << 36, 8}, {16, 1}});
    };
    CHECK_FALSE(overlap(block(0), block(8)));
    CHECK(overlap(block(0), block(7)));
    CHECK_FALSE(overlaps_itself(block(0)));
}

TEST_CASE("same_elements compares index by index", "[array]") {
    float data[5]{};
    const auto square = footprint_of(xloss::view{data, {2, 2}});
    CHECK(same_elements(square, footprint_of(xloss::view{data, {2, 1, 2}, {2, 0, 1}})));
    CHECK_FALSE(same_elements(square, footprint_of(xloss::view{data, {2, 2}, {1, 2}})));
    CHECK_FALSE(same_elements(square, footprint_of(xloss::view{data + 1, {2, 2}})));
    CHECK_FALSE(same_elements(square, footprint_of(xloss::view{reinterpret_cast<char*>(data), {2, 2}})));
}
