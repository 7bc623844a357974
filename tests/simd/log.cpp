#include <xloss/simd/log.hpp>

#include "catch.hpp"
#include "helpers.hpp"

using namespace simd_test;
using xloss::simd::lanes;

TEMPLATE_TEST_CASE("log is within its bound everywhere", "[simd]", float, double) {
    using T = TestType;
    using limits = std::numeric_limits<T>;
    const auto error = [](T low, T high) {
        return worst_ulps(
            samples(low, high), [](auto x) { return log(x); }, [](auto x) { return std::log(x); });
    };
    CHECK(error(-limits::infinity(), limits::infinity()) <= 1.5);
    CHECK(error(0, limits::min()) <= 1.5);
    CHECK(error(0, 1) <= 1.5);
    CHECK(error(1, 4) <= 1.5);
    CHECK(identical(unpack(log(lanes<T>(1)))[0], T(0)));
}

TEMPLATE_TEST_CASE("log1p is within its bound everywhere", "[simd]", float, double) {
    using T = TestType;
    using limits = std::numeric_limits<T>;
    const auto error = [](T low, T high) {
        return worst_ulps(
            samples(low, high), [](auto x) { return log1p(x); }, [](auto x) { return std::log1p(x); });
    };
    CHECK(error(-limits::infinity(), limits::infinity()) <= 2);
    CHECK(error(-1, 2) <= 2);
    CHECK(error(-4 * limits::epsilon(), 4 * limits::epsilon()) <= 2);
}

TEMPLATE_TEST_CASE("log1p_unit is within its bound", "[simd]", float, double) {
    const auto inputs = samples(TestType(0), TestType(1));
    CHECK(worst_ulps(
              inputs, [](auto x) { return log1p_unit(x); }, [](auto x) { return std::log1p(x); }) <= 2);
}

TEMPLATE_TEST_CASE("log_sum does not round the sum", "[simd]", float, double) {
    using T = TestType;
    const auto error = [](T a, T low, T high) {
        return worst_ulps(
            samples(low, high), [a](auto x) { return log_sum(x, decltype(x)(a)); },
            [a](auto x) { return a == 1 ? std::log1p(x) : std::log(a + x); });
    };
    CHECK(error(1, -1, 1) <= 2);
    CHECK(error(0, 0, std::numeric_limits<T>::infinity()) <= 2);
    CHECK(error(T(-0.99999982), T(0.9999), T(1.0001)) <= 2);
    CHECK(error(T(1e30), T(-1e30), T(1e31)) <= 2);
}
