// The special functions and the statistical losses, against PyTorch, scikit-learn and SciPy.

#include <numbers>
#include <string>

#include "harness/enrol.hpp"
#include "program/interpreted.hpp"

namespace statistical_test {
namespace {

using namespace xloss;
using harness::inf, harness::interpreted, harness::json;

/// Formulas that differ in their numbers share a program.
std::vector<interpreted> formulas() {
    std::vector<interpreted> all{
        {FORMULA(mean(lgamma(pred) - lgamma(truth + pred) + erf(pred - truth) + expm1(-pred))), grad(pred)},
        {FORMULA(mean(square(atan2(sin(pred - truth), cos(pred - truth))))), grad(pred)},
        {FORMULA(tweedie_deviance(truth, exp(pred), 1.5)), grad(pred)},
        {FORMULA(gamma_deviance(truth, pred)), grad(pred)},
        {FORMULA(sum(atan2(truth, pred))), grad(truth), grad(pred)},
        {FORMULA(sum(where(isnan(truth), 0, square(pred - truth)))), grad(pred)}};
    const auto with_each = [&](const std::string& start, std::initializer_list<const char*> numbers, auto f) {
        for (const char* const number : numbers)
            all.emplace_back((start + number + ')').c_str(), f(std::stod(number)), grad(pred));
    };
    with_each("tweedie_deviance(truth, pred, ", {"1", "1.001", "1.5", "2", "3"},
              [](double power) { return tweedie_deviance(truth, pred, power); });
    with_each("negative_binomial_nll(truth, pred, ", {"0.25", "29", "31", "10000"},
              [](double r) { return negative_binomial_nll(truth, pred, r); });
    with_each("student_t_nll(truth, pred, 0.5, ", {"1", "4.5", "100000"},
              [](double nu) { return student_t_nll(truth, pred, 0.5, nu); });
    return all;
}

const std::vector<interpreted> all = formulas();

/// The value of one element, and its gradient by `pred`.
std::pair<float, float> at_element(const std::string& formula, double t, double p) {
    auto found =
        harness::with_text(all, formula)
            .
            operator()<float>({{"truth", {static_cast<float>(t)}}, {"pred", {static_cast<float>(p)}}}, {1});
    return {found["value"][0], found["grad pred"][0]};
}

TEMPLATE_TEST_CASE("the cases of special functions pass", "[catalogue]", float, double) {
    const json cases = harness::cases_in("functions.json");
    CHECK(cases.size() == 4);
    for (const json& c : cases)
        harness::with_text(all, c.at("formula")).check<TestType>(c, harness::of_largest<TestType>);
}

TEMPLATE_TEST_CASE("the deviances and likelihoods agree with scikit-learn and SciPy", "[catalogue]", float,
                   double) {
    const json cases = harness::cases_in("statistics.json");
    CHECK(cases.size() == 16);
    for (const json& c : cases) {
        INFO(c.at("formula"));
        // The reference's gradient is a difference of its values.
        harness::with_text(all, c.at("formula"))
            .check<TestType>(c, {sizeof(TestType) == 4 ? 1e-4 : 1e-6, true});
    }
}

TEST_CASE("a mean of 0 costs nothing at a target of 0, and infinitely much at any other", "[catalogue]") {
    for (const char* const formula :
         {"tweedie_deviance(truth, pred, 1)", "tweedie_deviance(truth, pred, 1.5)",
          "negative_binomial_nll(truth, pred, 0.25)"}) {
        INFO(formula);
        CHECK(at_element(formula, 0, 0).first == 0);
        CHECK(std::isfinite(at_element(formula, 0, 0).second));
        CHECK(at_element(formula, 2, 0).first == inf);
    }
    CHECK(at_element("negative_binomial_nll(truth, pred, 0.25)", 0, 0).second == 1);
    CHECK(at_element("tweedie_deviance(truth, exp(pred), 1.5)", 0, -inf) == std::pair{0.0F, 0.0F});
    for (const char* const formula : {"tweedie_deviance(truth, pred, 2)", "tweedie_deviance(truth, pred, 3)",
                                      "gamma_deviance(truth, pred)"}) {
        INFO(formula);
        CHECK(at_element(formula, 2, 0).first == inf);
        CHECK(at_element(formula, 0, 2).first == inf);
        CHECK(at_element(formula, 0, 0).first == inf);
        CHECK(at_element(formula, 2, 0).second == -inf);
        CHECK(at_element(formula, 2, 2) == std::pair{0.0F, 0.0F});
    }
    CHECK_THROWS_WITH(tweedie_deviance(truth, pred, 0.5),
                      Catch::Contains("power must be finite and at least 1"));
}

TEST_CASE("large targets do not cancel, and negative ones are no counts", "[catalogue]") {
    const std::string poisson = "tweedie_deviance(truth, pred, 1)",
                      counts = "negative_binomial_nll(truth, pred, 0.25)";
    for (const double t : {1e3, 1e5, 1e6, 1e8}) {
        CAPTURE(t);
        CHECK(at_element(poisson, t, t) == std::pair{0.0F, 0.0F});
        CHECK(at_element("tweedie_deviance(truth, pred, 1.5)", t, t) == std::pair{0.0F, 0.0F});
        CHECK(at_element(poisson, t, 1.125 * t).first ==
              Approx(2 * t * (0.125 - std::log(1.125))).epsilon(1e-4));
        const double r = 0.25, choices = std::lgamma(t + r) - std::lgamma(r) - std::lgamma(t + 1);
        CHECK(at_element(counts, t, t).first ==
              Approx(r * std::log1p(t / r) + t * std::log1p(r / t) - choices).epsilon(2e-6));
    }
    for (const std::string& formula : {poisson, counts})
        CHECK(std::isnan(at_element(formula, -0.5, 1).first));
}

TEST_CASE("atan2 is the standard library's at zeros, infinities and any scale", "[catalogue]") {
    const std::vector<double> sides = harness::both_signs({0, 1e-30, 0.3, 1, 1e30, inf});
    for (const double y : sides) {
        for (const double x : sides) {
            CAPTURE(y, x);
            const auto [angle, slope] = at_element("sum(atan2(truth, pred))", y, x);
            CHECK(angle == Approx(std::atan2(y, x)).epsilon(4e-7).margin(1e-38).scale(0));
            const double squared = x * x + y * y;
            CHECK(slope == Approx(squared == 0 || squared == inf ? 0 : -y / squared)
                               .epsilon(1e-6)
                               .margin(1e-29)
                               .scale(0));
        }
    }
    CHECK(std::isnan(at_element("sum(atan2(truth, pred))", harness::nan, 0).first));
    CHECK(std::isnan(at_element("sum(atan2(truth, pred))", inf, harness::nan).first));
}

TEST_CASE("a missing target gives no value and no gradient", "[catalogue]") {
    const char* const formula = "sum(where(isnan(truth), 0, square(pred - truth)))";
    CHECK(at_element(formula, harness::nan, 3) == std::pair{0.0F, 0.0F});
    CHECK(at_element(formula, 1, 3) == std::pair{4.0F, 4.0F});
}

}  // namespace
}  // namespace statistical_test
