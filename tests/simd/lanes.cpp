#include <xloss/simd/lanes.hpp>

#include "catch.hpp"
#include "helpers.hpp"

using namespace simd_test;
using xloss::simd::lanes;

namespace {

/// Whether the two agree on every pair of edge values.
template <class V>
bool agree(auto vector, auto scalar) {
    using T = typename V::value_type;
    const auto edges = edge_values<T>();
    for (std::size_t i = 0; i < edges.size(); ++i) {
        std::array<T, V::size> a;
        for (std::size_t l = 0; l < V::size; ++l) a[l] = edges[(i + l) % edges.size()];
        for (T b : edges) {
            const auto result = unpack(vector(V::load(a.data()), V(b)));
            for (std::size_t l = 0; l < V::size; ++l) {
                if (!identical<T>(result[l], scalar(a[l], b))) return false;
            }
        }
    }
    return true;
}

}  // namespace

#define AGREE(vector, scalar)                                        \
    CHECK(agree<V>([](V a, [[maybe_unused]] V b) { return vector; }, \
                   [](T a, [[maybe_unused]] T b) { return scalar; }))

TEMPLATE_TEST_CASE("lanes compute as scalars do", "[simd]", (lanes<float, 4>), (lanes<double, 1>)) {
    using V = TestType;
    using T = typename V::value_type;
    STATIC_REQUIRE(std::is_trivial_v<V>);
    AGREE(-a, -a);
    AGREE(a + b, a + b);
    AGREE(a - b, a - b);
    AGREE(a * b, a * b);
    AGREE(a / b, a / b);
    AGREE(select(a < b, a, b), a < b ? a : b);
    AGREE(select(a <= b, a, b), a <= b ? a : b);
    AGREE(keep(a > b, a), a > b ? a : 0);
    AGREE(drop(a >= b, a), a >= b ? 0 : a);
    AGREE(keep(a == b, V(1)), a == b);
    AGREE(keep(a != b, V(1)), a != b);
    AGREE(keep(((a < b) & (a > V(0))) | !(b < V(1)), V(1)), (a < b && a > 0) || !(b < 1));
    AGREE(larger(a, b), a > b ? a : b);
    AGREE(smaller(a, b), a < b ? a : b);
    AGREE(larger(V(0), a), 0 > a ? 0 : a);
    AGREE(smaller(a, V(0)), a < 0 ? a : 0);
    AGREE(abs(a), std::abs(a));
    AGREE(sqrt(a), std::sqrt(a));
    AGREE(copysign(a, b), std::copysign(a, b));
    AGREE(round(a), std::nearbyint(a));
}

TEMPLATE_TEST_CASE("iota counts the lanes, and any sees each", "[simd]", (lanes<float, 1>),
                   (lanes<double, 4>)) {
    using V = TestType;
    for (std::size_t l = 0; l <= V::size; ++l) {
        const auto index = static_cast<typename V::value_type>(l);
        CHECK(any(V::iota() == V(index)) == (l < V::size));
        if (l < V::size) CHECK(unpack(V::iota())[l] == index);
    }
}

TEMPLATE_TEST_CASE("only fma is fused", "[simd]", float, double) {
    using T = TestType;
    using V = lanes<T, 2>;
    constexpr T epsilon = std::numeric_limits<T>::epsilon();
    const volatile T hidden = epsilon;
    const V a(1 + hidden), b(1 - hidden);
    CHECK(unpack(a * b - V(1))[0] == 0);
    CHECK(unpack(V(1) + -a * b)[0] == 0);
    CHECK(unpack(fma(a, b, V(-1)))[0] == (xloss::simd::has_fma ? -epsilon * epsilon : 0));
}
