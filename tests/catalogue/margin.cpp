#include "catch.hpp"
#include "harness/enrol.hpp"
#include "harness/spot.hpp"

using namespace xloss;
using namespace harness;

namespace {

constexpr input<"first"> first;
constexpr input<"second"> second;
constexpr input<"anchor"> anchor;
constexpr input<"positive"> positive;
constexpr input<"negative"> negative;
constexpr input<"real"> real;
constexpr input<"fake"> fake;

const role signed_scores[] = {{truth, signs}, {pred, unbounded}};
const role labelled[] = {{label, classes}, {pred, reals}};
const role ranked[] = {{truth, signs}, {first, coarse}, {second, coarse}};
const role triplet[] = {{anchor, moderate}, {positive, moderate}, {negative, coarse}};

exact sign(exact t) { return where(t == 0, -1, t); }

exact multi_margin_of(exact y, exact p, exact m) {
    return mean((1 - one_hot(y, p)) * relu(m + (p - at(p, y))));
}

const bool enrolled =
    enrol(entry(FORMULA(hinge(truth, pred)), signed_scores, relative,
                [](exact t, exact p) { return mean(relu(1 - sign(t) * p)); }),
          entry(FORMULA(multi_margin(label, pred, 1.5)), labelled, cancelling,
                [](exact y, exact p) { return multi_margin_of(y, p, 1.5); }),
          entry(FORMULA(multi_margin(label, pred)), labelled, cancelling,
                [](exact y, exact p) { return multi_margin_of(y, p, 1); }),
          entry(FORMULA(margin_ranking(truth, first, second, 1.5)), ranked, cancelling,
                [](exact t, exact a, exact b) { return mean(relu(1.5 - sign(t) * (a - b))); }),
          entry(FORMULA(margin_ranking(truth, first, second)), ranked, cancelling,
                [](exact t, exact a, exact b) { return mean(relu(-sign(t) * (a - b))); }),
          entry(FORMULA(triplet_margin(anchor, positive, negative, 1.5)), triplet, cancelling,
                [](exact a, exact p, exact n) { return relu(norm(a - p) - norm(a - n) + 1.5); }),
          entry(FORMULA(triplet_margin(anchor, positive, negative)), triplet, cancelling,
                [](exact a, exact p, exact n) { return relu(norm(a - p) - norm(a - n) + 1); }),
          entry(FORMULA(gan_hinge_discriminator(real, fake)), {{real, unbounded}, {fake, unbounded}},
                relative, [](exact r, exact f) { return mean(relu(1 - r)) + mean(relu(1 + f)); }),
          entry(FORMULA(gan_hinge_generator(fake)), {{fake, unbounded}}, cancelling,
                [](exact f) { return -mean(f); }));

const bool smooth_and_categorical = enrol_packed(
    entry(FORMULA(squared_hinge(truth, pred)), {{truth, signs}, {pred, reals}}, relative,
          [](exact t, exact p) { return mean(square(relu(1 - sign(t) * p))); }),
    entry(FORMULA(soft_margin(truth, pred)), signed_scores, relative,
          [](exact t, exact p) { return mean(softplus(-sign(t) * p)); }),
    entry(FORMULA(categorical_hinge(truth, pred)), {{truth, one_hot_rows}, {pred, coarse}}, cancelling,
          [](exact t, exact p) { return relu(1 + (max((1 - t) * p) - sum(t * p))); }));

}  // namespace

TEST_CASE("a hinge has no gradient on its kink, and reads 0 as -1", "[catalogue]") {
    check_element("hinge(truth, pred)", {1, 1}, 0, {0, 0});
    check_element("hinge(truth, pred)", {0, 1}, 2, {0, 1});
    check_element("gan_hinge_discriminator(real, fake)", {1, -1}, 0, {0, 0});
}

TEST_CASE("margins ignore the classes that are masked with -inf", "[catalogue]") {
    check_row("categorical_hinge(truth, pred)", {{1, 0, 0}, {1, -inf, 3}}, 3, {{}, {-1, 0, 1}});
    check_row("multi_margin(label, pred)", {{0}, {1, -inf, 3, -inf}}, 0.75, {{}, {-0.25, 0, 0.25, 0}});
    check_row("multi_margin(label, pred)", {{0}, {inf, 3}}, 0, {{}, {0, 0}});
}

TEST_CASE("huge equal scores do not swallow the margin", "[catalogue]") {
    check_row("categorical_hinge(truth, pred)", {{1, 0}, {1e20, 1e20}}, 1, {{}, {-1, 1}});
    check_row("multi_margin(label, pred)", {{0}, {1e20, 1e20}}, 0.5, {{}, {-0.5, 0.5}});
}

TEST_CASE("a distance of 0 in a triplet has no gradient", "[catalogue]") {
    check_row("triplet_margin(anchor, positive, negative)", {{1, 2}, {1, 2}, {1, 2}}, 1,
              {{0, 0}, {0, 0}, {0, 0}});
}
