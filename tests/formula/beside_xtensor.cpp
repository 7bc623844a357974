#include <type_traits>

#include <xloss/xloss.hpp>

#include "catch.hpp"
#include "more_xtensor.hpp"

// xtensor has functions of the same names that accept any argument.

namespace {

namespace xl = xloss;
using xl::truth, xl::pred;

// Each function of a formula that is found by its argument, on temporaries, constants and variables.
#define XLOSS_EVERY_FUNCTION(a, b)                                                                      \
    sum(sqrt(a) + exp(a) - tanh(a) * log(a) / log1p(a) + abs(-a) + square(+a) + pow(a, b) + pow(a, 2) + \
        pow(2, a) + maximum(a, b) + maximum(a, 0) + minimum(a, b) + minimum(0, a) + clip(a, 0, 1) +     \
        clip(a, b, 1) + where(a < b && a > 0, a, b) + where(a <= b || a >= 1, a, 0) +                   \
        where(!(a == b) && a != 0, 1, 2)) +                                                             \
        mean(a) + max(a) + min(a)

[[maybe_unused]] auto without_xtensor() {
    auto variable = pred;
    return XLOSS_EVERY_FUNCTION(pred, truth) + XLOSS_EVERY_FUNCTION((2 * pred), (2 * truth)) +
           XLOSS_EVERY_FUNCTION(variable, variable);
}

using namespace xt;

[[maybe_unused]] auto with_xtensor() {
    auto variable = pred;
    return XLOSS_EVERY_FUNCTION(pred, truth) + XLOSS_EVERY_FUNCTION((2 * pred), (2 * truth)) +
           XLOSS_EVERY_FUNCTION(variable, variable);
}

}  // namespace

TEST_CASE("a formula means the same beside using namespace xt", "[formula]") {
    CHECK(std::is_same_v<decltype(with_xtensor()), decltype(without_xtensor())>);
}

TEST_CASE("xtensor's functions keep their meaning beside using namespace xloss", "[formula]") {
    using namespace xloss;
    const xarray<double> y{{1, 2}, {3, 4}}, p{{1, 3}, {5, 4}};
    const auto loss = make_loss(mean(square(maximum(pred - truth, 0))));
    CHECK(loss(truth = y, pred = p) == mean(square(maximum(p - y, 0)))());
    CHECK(sum(where(p > y, clip(abs(-p), 0, 4), 0.0))() == 7);
}
