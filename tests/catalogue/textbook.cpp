#include <cmath>

#include "catch.hpp"
#include "harness/enrol.hpp"
#include "harness/spot.hpp"

using namespace xloss;
using namespace harness;

// The spellings of textbook.json, as kernels. tests/program/rewrite.cpp has many more, as programs alone.

namespace {

constexpr input<"scale", kind::row> scale;

const domain negatives{-6, -0.01, {-inf, -vast, -200, -17, -1e-7, -faint}};
const domain log_rates{-3, 3, {-800, -90, -40, 0, 40, 80}};
const domain bases{0.5, 2, {-1, 0, 1}};
const domain log_scales{-1, 0, {}};
const domain likely{0.1, 1, {}, domain::pattern::free, true};
const domain ordinary_scores{-6, 6, {}, domain::pattern::softmax};

const role one[] = {{pred, unbounded}};
const role labelled[] = {{label, classes}, {logits, finite_scores}};

constexpr long double beyond = 1e1000L;

exact crossentropy(exact y, exact x) { return -at(log_softmax(x), y); }

// With a 1 these take the specialised program, and with any other number the general one.
const bool of_one = enrol_packed(
    entry(FORMULA(-sum(log(1 - sigmoid(pred)))), one, relative, [](exact x) { return sum(softplus(x)); }),
    entry(FORMULA(sum(log(1 + exp(pred)))), one, relative, [](exact x) { return sum(softplus(x)); }),
    entry(FORMULA(sum(log1p(-exp(pred)))), {{pred, negatives}}, relative,
          [](exact x) { return sum(where(x > -1, log(-expm1(x)), log1p(-exp(x)))); }),
    entry(FORMULA(sum(pow(pred, 2))), {{pred, bases}}, relative, [](exact x) { return sum(x * x); }));

const bool with_a_2 = enrol_packed(
    entry(FORMULA(-sum(log(2 - sigmoid(pred)))), one, relative,
          [](exact x) { return -sum(log1p(sigmoid(-x))); }),
    entry("log(1 + exp) beside a 2", sum(log(1 + exp(pred))), one, relative,
          [](exact x) { return sum(softplus(x)); }),
    entry("log1p(-exp) beside a 2", sum(log1p(-exp(pred))), {{pred, negatives}}, relative,
          [](exact x) { return sum(where(x > -1, log(-expm1(x)), log1p(-exp(x)))); }),
    entry(FORMULA(sum(pow(pred, 3))), {{pred, bases}}, relative, [](exact x) { return sum(x * x * x); }));

const bool of_pairs = enrol_packed(
    entry(FORMULA(sum(weighted(truth, exp(pred)))), {{truth, counts}, {pred, ordinary}}, relative,
          [](exact t, exact x) { return sum(t * exp(minimum(x, 1e4))); }),
    entry(FORMULA(poisson(truth, softplus(pred))), {{truth, counts}, {pred, log_rates}}, cancelling,
          [](exact t, exact x) { return mean(softplus(x) - t * where(x < -100, x, log(softplus(x)))); }));

const bool of_labels = enrol_packed(
    entry(FORMULA(-log(at(softmax(logits), label))), labelled, absolute, crossentropy),
    entry(FORMULA(log(sum(exp(logits))) - at(logits, label)), labelled, absolute, crossentropy),
    entry(FORMULA(let(softmax(logits), [](auto p) { return sparse_categorical_crossentropy(label, p); })),
          labelled, absolute, crossentropy));

const bool enrolled =
    enrol(entry(FORMULA(binary_crossentropy(1, 1 - sigmoid(logits))), {{logits, unbounded}}, relative,
                [](exact x) { return mean(softplus(x)); }),
          entry(FORMULA(sparse_categorical_crossentropy(label, logits* exp(scale))),
                {{label, classes}, {logits, ordinary_scores}, {scale, log_scales}}, absolute,
                [](exact y, exact x, exact s) {
                    // An infinite scale makes all scores of one sign equal.
                    return crossentropy(y, where(s > 1e4, where(x > 0, beyond, -beyond), x * exp(s)));
                }),
          entry(FORMULA(-sum(weighted(truth, log(probs)))), {{truth, counts}, {probs, likely}}, relative,
                [](exact t, exact q) { return -sum(t * log(q)); }));

}  // namespace

TEST_CASE("a row is at cosine distance 0 from itself, whatever its scale", "[catalogue]") {
    for (const double x : {1.0, 0.3, 7e30, 3e-35})
        check_row("cosine_distance(truth, pred)", {{x, x}, {x, x}}, 0);
}

TEST_CASE("a weight of 0 gives a gradient of 0 opposite any slope", "[catalogue]") {
    check_row("sum(weighted(truth, exp(pred)))", {{0, 2}, {inf, 0}}, 2, {{0, 1}, {0, 2}});
}

TEST_CASE("a masked class takes no part in the gradient of a scale", "[catalogue]") {
    const double other = 1 / (1 + std::exp(-1));
    check_row("sparse_categorical_crossentropy(label, logits * exp(scale))", {{0}, {1, 2, -inf}, {0}},
              std::log1p(std::exp(1)), {{}, {-other, other, 0}, {other}});
}
