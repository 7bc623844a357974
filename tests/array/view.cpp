#include <xloss/array/view.hpp>

#include <sstream>
#include <vector>

#include "catch.hpp"

namespace xl = xloss;
using Catch::Matchers::Contains;

TEST_CASE("a shape holds, compares and prints its lengths", "[array]") {
    const xl::shape shape{std::size_t{2}, 3, 4L};
    CHECK(shape == xl::shape(std::vector{2, 3, 4}));
    CHECK(shape.count() == 24);
    CHECK(shape.first(2) == xl::shape{2, 3});
    CHECK(shape.first(2) != shape);
    CHECK(shape.first(0).count() == 1);
    std::ostringstream text;
    text << shape << xl::shape{};
    CHECK(text.str() == "[2, 3, 4][]");
}

TEST_CASE("a shape refuses what it cannot describe", "[array]") {
    const auto big = std::size_t{1} << 32;
    CHECK_THROWS_WITH(xl::shape(std::vector<int>(9, 1)), Contains("at most 8 axes"));
    CHECK_THROWS_WITH((xl::shape{2, -1}), Contains("negative"));
    CHECK_THROWS_WITH((xl::shape{big, big}.count()), Contains("too many elements"));
    CHECK(xl::shape{big, big, 0}.count() == 0);
    CHECK(xl::shape{big, 4}.count() == 4 * big);
}

TEST_CASE("a view indexes by its strides", "[array]") {
    float data[]{0, 1, 2, 3, 4, 5};
    const std::size_t pitch = 3;
    const xl::view dense{data, {2, pitch}};
    CHECK(dense.shape(1) == 3);
    CHECK(dense.stride(0) == 3);
    CHECK(&dense(1, 2) == &data[5]);
    CHECK(xl::view{data, {2, 2}, {pitch, 1}}(1, 1) == 4);
    CHECK(xl::view{data + 5, {3}, {-2}}(2) == 1);
    CHECK(xl::view<const float>(dense)(1, 0) == 3);
    CHECK_THROWS_WITH((xl::view{data, {2, 3}, {1}}), Contains("needs 2 strides"));
    CHECK_THROWS_WITH((xl::view<float>{nullptr, {2}}), Contains("no data"));
}
