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

TEMPLATE_TEST_CASE("exp has the same bits beside a lane that overflows", "[simd]", float, double) {
    using V = lanes<TestType>;
    const TestType least = std::log(std::numeric_limits<TestType>::min());
    std::size_t changed = 0;
    auto inputs = samples(least, -least);
    for (int k = -120; k < 120; ++k)  // the range reduction meets its ties here
        inputs.push_back((static_cast<TestType>(k) + TestType(0.5)) / std::numbers::log2e_v<TestType>);
    for (const TestType x : inputs) {
        const V beside = select(V::iota() == V(0), V(x), V(1000));
        changed += identical(unpack(exp(beside))[0], unpack(exp(V(x)))[0]) ? 0U : 1U;
    }
    CHECK(changed == 0);
}

TEMPLATE_TEST_CASE("exp_nonpositive is within its bound, and 0 below it", "[simd]", float, double) {
    using T = TestType;
    using limits = std::numeric_limits<T>;
    const T underflow = std::log(limits::min());
    for (const auto& [low, high] :
         {std::pair<T, T>{-1, 0}, {-5, -1}, {-20, -5}, {-50, -20}, {underflow, -50}}) {
        const double bound = std::same_as<T, float> ? 2.5 - double{low} / 20 : 2;
        CHECK(worst_ulps(
                  samples(low, high), [](auto x) { return exp_nonpositive(x); },
                  [](auto x) { return std::exp(x); }) <= bound);
    }
    const auto at = [](T x) { return unpack(exp_nonpositive(lanes<T, 4>(x))).back(); };
    const auto far = samples(-limits::infinity(), underflow - T(0.5));
    CHECK(std::all_of(far.begin(), far.end(), [&](T x) { return std::isnan(x) || identical(at(x), T(0)); }));
    CHECK(at(0) == 1);
    CHECK(identical(at(-limits::infinity()), T(0)));
    CHECK(std::isnan(at(limits::quiet_NaN())));
}

TEMPLATE_TEST_CASE("expm1_small is within its bound", "[simd]", float, double) {
    for (int high : {1, 20, 40}) {
        const auto inputs = samples(TestType(-1), TestType(high));
        CHECK(worst_ulps(
                  inputs, [](auto x) { return expm1_small(x); }, [](auto x) { return std::expm1(x); }) <= 2);
    }
}
