#include <algorithm>
#include <cmath>

#include "catch.hpp"
#include "harness/enrol.hpp"
#include "harness/run.hpp"
#include "harness/spot.hpp"

using namespace xloss;
using namespace harness;

// The primitives that work on one element at a time.

namespace {

constexpr input<"other"> other;
constexpr double none = harness::nan;

const domain exponents{-20, 20, {-inf, -vast, -800, -100, 0, faint, 80, 800, vast}};
const domain all_positives{0.01, 4, {faint, 1e-40, 1, vast}};
const domain above_minus_one{-0.9, 4, {-0.9999, -faint, 0, faint, 1, vast}};
const domain bases{0.5, 2, {0, 1}};
const domain powers{0.1, 3, {0, 1, 2}};

const role one[] = {{pred, unbounded}};
const role two[] = {{truth, reals}, {pred, reals}};
const role three[] = {{pred, moderate}, {truth, moderate}, {other, moderate}};

const bool of_one = enrol_packed(
    entry(FORMULA(mean(abs(pred))), one, relative, [](exact x) { return mean(abs(x)); }),
    entry(FORMULA(mean(relu(+pred))), one, relative, [](exact x) { return mean(relu(x)); }),
    entry(FORMULA(mean(square(-pred))), {{pred, reals}}, relative, [](exact x) { return mean(x * x); }),
    entry(FORMULA(mean(sqrt(pred))), {{pred, all_positives}}, relative,
          [](exact x) { return mean(sqrt(x)); }),
    entry(FORMULA(mean(exp(pred))), {{pred, exponents}}, relative, [](exact x) { return mean(exp(x)); }),
    entry(FORMULA(mean(log(pred))), {{pred, all_positives}}, cancelling,
          [](exact x) { return mean(log(x)); }),
    entry(FORMULA(mean(abs(log1p(pred)))), {{pred, above_minus_one}}, relative,
          [](exact x) { return mean(abs(log1p(x))); }),
    entry(FORMULA(mean(tanh(pred))), one, absolute, [](exact x) { return mean(tanh(x)); }),
    entry(FORMULA(mean(sigmoid(pred))), one, relative, [](exact x) { return mean(sigmoid(x)); }),
    entry(FORMULA(mean(softplus(pred))), one, relative, [](exact x) { return mean(softplus(x)); }),
    entry(FORMULA(mean(log(sigmoid(pred)))), one, relative, [](exact x) { return -mean(softplus(-x)); }),
    entry(FORMULA(mean(log(exp(pred)))), one, cancelling, [](exact x) { return mean(x); }),
    entry(FORMULA(mean(stop_gradient(pred) * pred)), {{pred, reals}}, relative,
          [](exact x) { return mean(x * frozen(x)); }),
    entry(FORMULA(mean(where(pred > 0, log(pred), sqrt(-pred)))), {{pred, reals}}, cancelling,
          [](exact x) { return mean(where(x > 0, log(x), sqrt(-x))); }));

constexpr auto comparisons = mean((truth < pred) + 2 * (truth <= pred) + 4 * (truth > pred) +
                                  8 * (truth >= pred) + 16 * (truth == pred) + 32 * (truth != pred));
constexpr auto logic =
    mean(pred * ((truth > 0 && pred > 0) + 2 * (truth > 0 || pred > 0) + 4 * !(truth > 0)));

const bool of_two =
    enrol_packed(entry(FORMULA(mean(truth / pred)), {{truth, reals}, {pred, positives}}, cancelling,
                       [](exact a, exact b) { return mean(a / b); }),
                 entry(FORMULA(mean(maximum(truth, pred))), two, cancelling,
                       [](exact a, exact b) { return mean(maximum(a, b)); }),
                 entry(FORMULA(mean(minimum(truth, pred))), two, cancelling,
                       [](exact a, exact b) { return mean(minimum(a, b)); }),
                 entry(FORMULA(mean(weighted(truth, pred))), two, cancelling,
                       [](exact a, exact b) { return mean(a * b); }),
                 entry(FORMULA(mean(xlogy(truth, pred))), {{truth, reals}, {pred, positives}}, cancelling,
                       [](exact a, exact b) { return mean(a * log(b)); }),
                 entry(FORMULA(mean(pow(truth, pred))), {{truth, bases}, {pred, powers}}, relative,
                       [](exact a, exact b) { return mean(pow(a, b)); }),
                 entry(FORMULA(comparisons), two, relative,
                       [](exact a, exact b) { return mean(35 * (a < b) + 26 * (a == b) + 44 * (a > b)); })
                     .selective(),
                 entry(FORMULA(logic), two, cancelling, [](exact a, exact b) {
                     return mean(b * where(a > 0, 2 + (b > 0), 4 + 2 * (b > 0)));
                 }).selective());

const bool of_three = enrol_packed(
    entry(FORMULA(mean(clip(pred, truth, other))), three, cancelling,
          [](exact x, exact low, exact high) {
              return mean(where(low > high, high, where(x < low, low, where(x > high, high, x))));
          }),
    entry(FORMULA(mean(where(pred, truth, other))), three, cancelling, [](exact c, exact a, exact b) {
        return mean(where(c, a, b));
    }).selective());

}  // namespace

TEST_CASE("kinks have the gradients of the docs", "[formula]") {
    check_element("mean(abs(pred))", {0}, 0, {0});
    check_element("mean(relu(+pred))", {0}, 0, {0});
    check_element("mean(sqrt(pred))", {0}, 0, {0});
    check_element("mean(softplus(pred))", {0}, std::log(2), {0.5});
    check_element("mean(maximum(truth, pred))", {2, 2}, 2, {0.5, 0.5});
    check_element("mean(minimum(truth, pred))", {2, 2}, 2, {0.5, 0.5});
    check_element("mean(clip(pred, truth, other))", {1, 1, 2}, 1, {1, 0, 0});
    check_element("mean(clip(pred, truth, other))", {2, 1, 2}, 2, {1, 0, 0});
}

TEST_CASE("roots and logarithms have their special values", "[formula]") {
    check_element("mean(sqrt(pred))", {-1}, none);
    check_element("mean(sqrt(pred))", {inf}, inf, {0});
    check_element("mean(exp(pred))", {inf}, inf, {inf});
    check_element("mean(log(pred))", {0}, -inf, {inf});
    check_element("mean(log(pred))", {-1}, none);
    check_element("mean(log(pred))", {inf}, inf, {0});
    check_element("mean(abs(log1p(pred)))", {-1}, inf, {-inf});
    check_element("mean(abs(log1p(pred)))", {-2}, none);
}

TEST_CASE("tanh keeps its relative accuracy near 0 and in its tails", "[formula]") {
    check_element("mean(tanh(pred))", {1e-30}, 1e-30, {1});
    check_element("mean(tanh(pred))", {-15}, -1, {4 * std::exp(-30)});
}

TEST_CASE("tanh settles at exactly 1", "[formula]") {
    table<float> x{{2000, 1}};
    std::ranges::generate(x.data, [next = 10.0f]() mutable { return next += 0.01f; });
    const auto found = run(subject_named("mean(tanh(pred))"), batch<float>{{x}}).rows;
    CHECK(std::ranges::count(found, 1.0f) == 2000);
}

TEST_CASE("0 times a logarithm or an infinity is 0, but not 0 times NaN", "[formula]") {
    check_element("mean(xlogy(truth, pred))", {0, 0}, 0, {0, 0});
    check_element("mean(xlogy(truth, pred))", {0, -1}, 0, {0, 0});
    check_element("mean(xlogy(truth, pred))", {0, none}, none);
    check_element("mean(xlogy(truth, pred))", {1, 0}, -inf, {-inf, inf});
    check_element("mean(weighted(truth, pred))", {0, -inf}, 0, {0, 0});
    check_element("mean(weighted(truth, pred))", {0, none}, none);
}

TEST_CASE("pow has its special values", "[formula]") {
    const char* const power = "mean(pow(truth, pred))";
    check_element(power, {0, 0}, 1, {0, 0});
    check_element(power, {0, 0.5}, 0, {0, 0});
    check_element(power, {0, 1}, 0, {1, 0});
    check_element(power, {0, -1}, inf, {0, 0});
    check_element(power, {-2, 3}, -8, {12});
    check_element(power, {-2, -2}, 0.25, {0.25});
    check_element(power, {-2, 0.5}, none);
    check_element(power, {1e-44, 0}, 1, {0});
    check_element(power, {inf, 0}, 1, {0});
    check_element(power, {inf, -1}, 0, {0, 0});
}

TEST_CASE("the branch not taken gives no value and no gradient", "[formula]") {
    check_element("mean(where(pred, truth, other))", {-3, 2, none}, 2, {0, 1, 0});
    check_element("mean(where(pred, truth, other))", {0, inf, 5}, 5, {0, 0, 1});
}

TEST_CASE("NaN is unequal to everything, and neither less nor greater", "[formula]") {
    check_element("comparisons", {none, 1}, 32, {0, 0});
    check_element("comparisons", {none, none}, 32, {0, 0});
}
