#include <xloss/simd/special.hpp>

#include <boost/math/special_functions/digamma.hpp>
#include <boost/math/special_functions/trigamma.hpp>
#include <map>
#include <string>
#include <xloss/program/polygamma.hpp>

#include "catch.hpp"
#include "helpers.hpp"

using namespace simd_test;

namespace {

/// Calls `f(name, function, reference)` for each function of one argument.
void each_special(auto f) {
    using xloss::detail::polygamma;
    f(
        "sin", [](auto x) { return sin(x); }, [](long double x) { return std::sin(x); });
    f(
        "cos", [](auto x) { return cos(x); }, [](long double x) { return std::cos(x); });
    f(
        "atan", [](auto x) { return atan(x); }, [](long double x) { return std::atan(x); });
    f(
        "erf", [](auto x) { return erf(x); }, [](long double x) { return std::erf(x); });
    f(
        "lgamma", [](auto x) { return lgamma(x); }, [](long double x) { return std::lgamma(x); });
    f(
        "digamma", [](auto x) { return polygamma<0>(x); },
        [](long double x) { return boost::math::digamma(x); });
    f(
        "trigamma", [](auto x) { return polygamma<1>(x); },
        [](long double x) { return boost::math::trigamma(x); });
}

/// Some of `samples`, for which the references are quick enough.
template <class T>
std::vector<T> few_samples(T low, T high) {
    std::vector<T> values = samples(low, high);
    values.resize(std::min<std::size_t>(values.size(), 20'000));
    return values;
}

}  // namespace

TEMPLATE_TEST_CASE("the special functions are within their bounds", "[simd]", float, double) {
    using T = TestType;
    constexpr T infinity = std::numeric_limits<T>::infinity();
    each_special([](const std::string& name, auto function, auto reference) {
        // Near a zero other than 0 itself, an error counts in ulps of 1.
        const bool has_zeros = name != "atan" && name != "erf" && name != "trigamma";
        const auto worst = [&](T low, T high) {
            std::vector<T> inputs = few_samples(low, high);
            if (name == "digamma" || name == "trigamma")
                std::erase_if(inputs, [](T x) {
                    return !std::isfinite(x) || std::abs(x) < T(1e-18) || (x < 0 && x == std::round(x));
                });
            if (!has_zeros) return worst_ulps(inputs, function, reference);
            return worst_ulps(
                inputs, [&](auto x) { return abs(function(x)) + decltype(x)(1); },
                [&](long double x) { return std::abs(reference(x)) + 1; });
        };
        const double of_erf = sizeof(T) == 4 ? 3 : 80;
        const std::map<std::string, double> bounds{{"sin", 2.5},    {"cos", 2.5},   {"atan", 3},
                                                   {"erf", of_erf}, {"lgamma", 16}, {"digamma", 32},
                                                   {"trigamma", 16}};
        INFO(name);
        CHECK(std::max({worst(0, 1), worst(-30, 30), worst(-infinity, infinity)}) <= bounds.at(name));
    });
}

TEMPLATE_TEST_CASE("a special function's result does not depend on the other lanes", "[simd]", float,
                   double) {
    using V = xloss::simd::lanes<TestType, 2>;
    std::vector<TestType> inputs = edge_values<TestType>();
    std::mt19937_64 random(1);
    std::uniform_real_distribution<double> exponent(-3, 25);
    for (int i = 0; i < 4000; ++i)
        inputs.push_back(static_cast<TestType>(std::exp2(exponent(random)) * (i % 5 == 0 ? -1 : 1)));
    std::shuffle(inputs.begin(), inputs.end(), random);
    each_special([&](const char* name, auto function, auto /*reference*/) {
        std::size_t changed = 0;
        for (std::size_t i = 0; i + V::size <= inputs.size(); i += V::size) {
            const auto mixed = unpack(function(V::load(&inputs[i])));
            for (std::size_t lane = 0; lane < V::size; ++lane)
                changed +=
                    !identical(mixed[lane], unpack(function(typename V::part_type(inputs[i + lane])))[0]);
        }
        INFO(name);
        CHECK(changed == 0);
    });
}
