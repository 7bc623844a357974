#include <sstream>

#include "fixtures.hpp"

using namespace loss_test;

namespace {

/// x³, whose derivative is wrong above 4.
struct flawed_cube {
    static constexpr auto value(auto x) { return x * x * x; }
    static constexpr auto derivative(auto x) { return where(x > 4, 2, 3) * x * x; }
};

}  // namespace

TEST_CASE("check_gradient finds the element whose derivative is wrong") {
    constexpr auto formula = mean(xl::primitive<flawed_cube>{}(pred)*truth);
    const floats y = xt::ones<float>({2, 3, 4});
    floats p = random_floats({2, 3, 4}, 1) / 2;
    CHECK(check_gradient(formula, truth = y, pred = p).passed());

    p(1, 0, 2) = 5;
    const xl::gradient_report report = check_gradient(formula, truth = y, pred = p);
    CHECK_FALSE(report.passed());
    CHECK(report.analytic == 12.5);
    CHECK(report.numeric == Approx(18.75));
    std::ostringstream text;
    text << report;
    CHECK_THAT(text.str(), Contains("pred[3, 2]"));

    CHECK(check_gradient(formula, truth = y, pred = p, mask = ints{1, 0}).passed());
    const xl::gradient_report by_truth = check_gradient(formula, truth, truth = y, pred = p);
    CHECK(by_truth.passed());
    CHECK(by_truth.input == "truth");
    p(0, 0, 0) = quiet_nan;
    CHECK_FALSE(check_gradient(formula, truth, truth = y, pred = p).passed());
}

TEST_CASE("check_gradient keeps probabilities within their range") {
    CHECK(check_gradient(sum(square(probs)) + at(probs, label), label = ints{0, 1},
                         probs = floats{{0, 1}, {0.25, 0.75}})
              .passed());
}
