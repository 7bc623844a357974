#include <xloss/simd/exp.hpp>

#include "catch.hpp"
#include "helpers.hpp"

using namespace simd_test;
using xloss::simd::lanes;

TEMPLATE_TEST_CASE("exp is within its bound everywhere", "[simd]", float, double) {
    using T = TestType;
    using limits = std::numeric_limits<T>;
    const auto error = [](T low, T high) {
        return worst_ulps(
            samples(low, high), [](auto x) { return exp(x); }, [](auto x) { return std::exp(x); });
    };
    constexpr double exp_bound = std::same_as<T, float> ? 2.5 : 1.5;
    const T overflow = std::log(limits::max());
    CHECK(error(-limits::infinity(), limits::infinity()) <= exp_bound);
    CHECK(error(-2, 2) <= exp_bound);
    CHECK(error(overflow - 1, overflow) <= exp_bound);
    CHECK(error(overflow, overflow + 1) <= exp_bound);
    CHECK(error(std::log(limits::denorm_min()) - 2, std::log(limits::min()) + 1) <= exp_bound);
    CHECK(unpack(exp(lanes<T>(0)))[0] == 1);
    CHECK(identical(unpack(exp(lanes<T>(-limits::infinity())))[0], T(0)));
}

TEMPLATE_TEST_CASE("exp_nonpositive is exp with subnormal results flushed", "[simd]", float, double) {
    using T = TestType;
    using limits = std::numeric_limits<T>;
    const T underflow = std::log(limits::min());
    int wrong = 0;
    for (const auto& inputs :
         {samples(-limits::infinity(), T(0)), samples(underflow, T(0)), samples(underflow - 1, underflow)}) {
        for (T x : inputs) {
            const T full = unpack(exp(lanes<T>(x)))[0];
            wrong +=
                !identical(unpack(exp_nonpositive(lanes<T, 4>(x))).back(), full < limits::min() ? 0 : full);
        }
    }
    CHECK(wrong == 0);
}

TEMPLATE_TEST_CASE("expm1_small is within its bound", "[simd]", float, double) {
    for (int high : {1, 20}) {
        const auto inputs = samples(TestType(0), TestType(high));
        CHECK(worst_ulps(
                  inputs, [](auto x) { return expm1_small(x); }, [](auto x) { return std::expm1(x); }) <= 2);
    }
}
