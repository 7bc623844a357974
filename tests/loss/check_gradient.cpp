#include <algorithm>
#include <cmath>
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
    const xl::gradient_report across = check_gradient(formula, truth = y, pred = p, xl::class_axis = 1);
    CHECK(std::pair(across.row, across.column) == std::pair<std::size_t, std::size_t>(6, 0));
    CHECK(across.analytic == Approx(50.0 / 3));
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

TEST_CASE("check_gradient passes over flags and indices, whatever their type") {
    constexpr xl::input<"flag"> flag;
    constexpr xl::input<"index"> index;
    constexpr auto formula = sum(where(flag != 0 && index < 2, flag * xl::primitive<flawed_cube>{}(pred), 0));
    const ints flags{{0, 1, 1}, {1, 0, 1}}, indices{{0, 1, 2}, {2, 1, 0}};
    floats p = random_floats({2, 3}, 1) / 2;
    const auto check = [&](const auto& f, const auto& i) {
        return check_gradient(formula, flag = f, index = i, pred = p);
    };
    CHECK(check(flags, indices).passed());
    CHECK(check(flags, indices).input == "pred");
    CHECK(check(floats(flags), floats(indices)).passed());
    p(0, 1) = 5;
    CHECK_FALSE(check(flags, indices).passed());
    CHECK_FALSE(check(floats(flags), floats(indices)).passed());
}

namespace {

/// Checks a function of one number against a derivative, with no kernel to compile.
bool passes(double at, double (*f)(double), double (*derivative)(double), bool is_probability = false) {
    using tensor = xl::detail::tensor<double>;
    tensor x{at};
    const auto values = [&] { return tensor{f(x(0))}; };
    const auto values_and_gradient = [&](tensor& gradient) {
        gradient(0) = derivative(x(0));
        return values();
    };
    xl::gradient_report report;
    xl::detail::gradient_check<tensor>{"x", x, is_probability, false, values, values_and_gradient}.run(
        report);
    return report.passed();
}

}  // namespace

TEST_CASE("at a kink, any gradient between the two slopes passes, and no other") {
    const auto ramp = [](double x) { return std::max(x, 0.0) - x * x; };
    for (const double at : {0.0, 1e-9, -1e-9, 3e-7}) {
        CHECK(passes(at, ramp, [](double x) { return (x > 0 ? 1 : 0) - 2 * x; }));
        CHECK(passes(at, ramp, [](double x) { return (x >= 0 ? 1 : 0) - 2 * x; }));
        CHECK_FALSE(passes(at, ramp, [](double x) { return (x > 0 ? 0.9 : 0) - 2 * x; }));
        CHECK_FALSE(passes(at, ramp, [](double x) { return (x < 0 ? 0.1 : 1) - 2 * x; }));
    }
    CHECK_FALSE(passes(0, ramp, [](double x) { return (x == 0 ? 2 : x > 0 ? 1 : 0) - 2 * x; }));
    CHECK_FALSE(passes(0, ramp, [](double x) { return (1 + x / std::abs(x)) / 2 - 2 * x; }));
    // The chain rule gives this for relu(x) - relu(-x), which has no kink.
    CHECK_FALSE(passes(
        0, [](double x) { return x; }, [](double x) { return x == 0 ? 0.0 : 1.0; }));
}

TEST_CASE("at a jump, a pole or the end of a domain, the gradient is checked beside it") {
    const auto stairs = [](double x) { return std::floor(x) + x; };
    CHECK(passes(3, stairs, [](double) { return 1.0; }));
    CHECK_FALSE(passes(3, stairs, [](double) { return 1.5; }));
    const auto root = [](double x) { return std::sqrt(x); };
    CHECK(passes(0, root, [](double x) { return x == 0 ? 0 : 0.5 / std::sqrt(x); }));
    CHECK_FALSE(passes(0, root, [](double x) { return x == 0 ? 0 : 1 / std::sqrt(x); }));
    for (double at = 1e-9; at < 1; at *= 1.3) {
        CHECK(passes(
            at, [](double x) { return std::log(x); }, [](double x) { return 1 / x; }, true));
        CHECK(passes(
            at, [](double x) { return 1 / x; }, [](double x) { return -1 / (x * x); }));
        CHECK_FALSE(passes(
            at, [](double x) { return std::log(x); }, [](double x) { return 1.001 / x; }, true));
    }
    const auto distance = [](double x) { return std::abs(x - 1); };
    CHECK(passes(
        1, distance, [](double x) { return x < 1 ? -1.0 : 0.0; }, true));
    CHECK_FALSE(passes(
        1, distance, [](double x) { return x < 1 ? 1.0 : 0.0; }, true));
    CHECK(passes(
        -double{inf}, [](double x) { return std::exp(x); }, [](double x) { return std::exp(x); }));
}
