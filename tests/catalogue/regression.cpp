#include "catch.hpp"
#include "harness/enrol.hpp"
#include "harness/spot.hpp"

using namespace xloss;
using namespace harness;

namespace {

constexpr input<"variance"> variance;

const domain above_minus_one{-0.9, 4, {-0.999, -tiny, 0, tiny, 1, huge}};
const domain sizeable{-3, 3,
                      both_signs({0, tiny, 1, 1e6})};  // the gradient of truth divides by its 4th power
const domain log_rates{-3, 3, {-inf, -vast, -800, -40, 0, 40, 80}};

const role pair[] = {{truth, reals}, {pred, reals}};
const role unbounded_pair[] = {{truth, reals}, {pred, unbounded}};

exact huber_of(exact e, exact delta) {
    return where(abs(e) > delta, delta * (abs(e) - delta / 2), square(e) / 2);
}

const bool enrolled = enrol(
    entry(FORMULA(mean_squared_error(truth, pred)), pair, relative,
          [](exact t, exact p) { return mean(square(p - t)); })
        .also_for()
        .also_for(pred),
    entry(FORMULA(relative_mean_squared_error(truth, pred, 1e-5)), {{truth, sizeable}, {pred, sizeable}},
          relative, [](exact t, exact p) { return mean(square(p - t)) / (mean(square(t)) + 1e-5L); }),
    entry(FORMULA(huber(truth, pred, 1.5)), unbounded_pair, relative,
          [](exact t, exact p) { return mean(huber_of(p - t, 1.5)); }),
    entry(FORMULA(gaussian_nll(truth, pred, variance)),
          {{truth, moderate}, {pred, moderate}, {variance, positives}}, cancelling,
          [](exact t, exact p, exact v) { return mean(log(v) + square(p - t) / v) / 2; }),
    entry(FORMULA(cosine_distance(truth, pred)), pair, absolute, [](exact t, exact p) {
        const exact norms = norm(t) * norm(p);
        return 1 - only_if(norms > 0, sum(t * p) / norms);
    }));

const bool piecewise =
    enrol_packed(entry(FORMULA(mean_absolute_error(truth, pred)), unbounded_pair, relative,
                       [](exact t, exact p) { return mean(abs(p - t)); }),
                 entry(FORMULA(mean_absolute_percentage_error(truth, pred)), pair, relative,
                       [](exact t, exact p) { return 100 * mean(abs(p - t) / maximum(abs(t), 1e-7L)); }),
                 entry(FORMULA(smooth_l1(truth, pred, 1.5)), unbounded_pair, relative,
                       [](exact t, exact p) { return mean(huber_of(p - t, 1.5)) / 1.5; }),
                 entry(FORMULA(pinball(truth, pred, 0.15)), unbounded_pair, relative,
                       [](exact t, exact p) { return mean(maximum(0.15L * (t - p), 0.85L * (p - t))); }));

const bool logarithmic = enrol_packed(
    entry(FORMULA(mean_squared_logarithmic_error(truth, pred)),
          {{truth, above_minus_one}, {pred, above_minus_one}}, cancelling,
          [](exact t, exact p) { return mean(square(log1p(p) - log1p(t))); }),
    entry(FORMULA(log_cosh(truth, pred)), unbounded_pair, relative,
          [](exact t, exact p) {
              const exact e = p - t;
              return mean(where(abs(e) > 100, abs(e) - std::log(2.0L), log1p(2 * square(sinh(e / 2)))));
          }),
    entry(FORMULA(poisson(truth, pred)), {{truth, counts}, {pred, positives}}, cancelling,
          [](exact t, exact rate) { return mean(rate - t * log(rate)); }),
    entry(FORMULA(poisson(truth, exp(pred))), {{truth, counts}, {pred, log_rates}}, cancelling,
          [](exact t, exact x) { return mean(exp(x) - t * x); }));

}  // namespace

TEST_CASE("a zero vector is at cosine distance 1, with no gradient", "[catalogue]") {
    check_row("cosine_distance(truth, pred)", {{0, 0}, {3, 4}}, 1, {{0, 0}, {0, 0}});
    check_row("cosine_distance(truth, pred)", {{0, 0}, {0, 0}}, 1, {{0, 0}, {0, 0}});
    check_row("cosine_distance(truth, pred)", {{0, 0}, {1, harness::nan}}, harness::nan);
}

TEST_CASE("regression losses follow the conventions at their kinks", "[catalogue]") {
    check_element("mean_absolute_error(truth, pred)", {2, 2}, 0, {0, 0});
    check_element("huber(truth, pred, 1.5)", {0, -1.5}, 1.125, {1.5, -1.5});
    check_element("pinball(truth, pred, 0.15)", {2, 2}, 0, {-0.35, 0.35});
    check_element("mean_absolute_percentage_error(truth, pred)", {0, 1}, 1e9, {-1e9, 1e9});
}

TEST_CASE("a rate of 0 explains a count of 0, and no other", "[catalogue]") {
    check_element("poisson(truth, pred)", {0, 0}, 0, {0, 1});
    check_element("poisson(truth, pred)", {2, 0}, inf, {inf, -inf});
    check_element("poisson(truth, exp(pred))", {0, -inf}, 0, {0, 0});
}

TEST_CASE("an input outside a logarithm's domain gives NaN", "[catalogue]") {
    check_element("poisson(truth, pred)", {1, -1}, harness::nan);
    check_element("mean_squared_logarithmic_error(truth, pred)", {1, -2}, harness::nan);
    check_element("gaussian_nll(truth, pred, variance)", {1, 2, -1}, harness::nan);
}
