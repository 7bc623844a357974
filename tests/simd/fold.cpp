#include <xloss/simd/fold.hpp>

#include "catch.hpp"
#include "helpers.hpp"

using namespace simd_test;
using xloss::simd::lanes;

namespace {

// Neither commutative nor associative, so the result shows the tree and the order of operands.
constexpr auto lopsided = [](auto a, auto b) { return a + a + a - b; };

template <class T>
T balanced(const T* values, std::size_t count) {
    if (count == 1) return *values;
    return lopsided(balanced(values, count / 2), balanced(values + count / 2, count / 2));
}

}  // namespace

TEMPLATE_TEST_CASE("folds take the balanced tree", "[simd]", float, double) {
    using T = TestType;
    using V = lanes<T>;
    std::mt19937_64 random(4);
    std::array<T, 4 * V::size * V::size> values;
    for (T& x : values) x = T(random() % 1000);

    V rows[V::size];
    for (std::size_t r = 0; r < V::size; ++r) rows[r] = V::load(&values[r * V::size]);
    const auto folded = unpack(fold_rows(rows, lopsided));
    for (std::size_t r = 0; r < V::size; ++r) {
        CHECK(folded[r] == balanced(&values[r * V::size], V::size));
        CHECK(folded[r] == fold_lanes(rows[r], lopsided));
    }

    const auto two = unpack(fold_parts(lanes<T, 2>::load(values.data()), lopsided));
    const auto four = unpack(fold_parts(lanes<T, 4>::load(values.data()), lopsided));
    for (std::size_t l = 0; l < V::size; ++l) {
        const T parts[] = {values[l], values[l + V::size], values[l + 2 * V::size], values[l + 3 * V::size]};
        CHECK(two[l] == balanced(parts, 2));
        CHECK(four[l] == balanced(parts, 4));
    }
}
