#include <cmath>
#include <limits>
#include <vector>

#include "catch.hpp"
#include "harness/enrol.hpp"
#include "harness/spot.hpp"

using namespace xloss;
using namespace harness;

// Row reductions, labels and the softmax family, nested in each other.

namespace {

constexpr input<"rival", kind::label> rival;
constexpr input<"factor", kind::row> factor;
constexpr double none = harness::nan;

const role one[] = {{pred, reals}};
const role pair[] = {{truth, moderate}, {pred, moderate}};
const role scores[] = {{truth, moderate}, {logits, class_scores}};
const role labelled[] = {{label, classes}, {rival, classes}, {factor, moderate}, {pred, moderate}};

const bool alone = enrol(entry(FORMULA(sum(pred)), one, cancelling, [](exact x) { return sum(x); }));

constexpr auto row_branches = where(max(truth) > 0, sum(log(pred)), mean(sqrt(-pred)));
constexpr auto reduction_in_branch = sum(where(truth > 0, pred / sqrt(max(truth)), 0));
constexpr auto branch_in_reduction = mean(square(pred - max(where(truth > 0, log(truth), -1))));
constexpr auto three_deep = max(abs(pred - mean(pred * min(truth + sum(pred) / width(pred)))));

const bool of_pairs =
    enrol_packed(entry(FORMULA(max(pred) * min(truth)), pair, relative,
                       [](exact t, exact p) { return max(p) * -max(-t); }),
                 entry(FORMULA(row_branches), {{truth, positives}, {pred, positives}}, cancelling,
                       [](exact /*t*/, exact p) { return sum(log(p)); })
                     .selective(),
                 entry(FORMULA(reduction_in_branch), pair, cancelling,
                       [](exact t, exact p) { return sum(only_if(t > 0, p / sqrt(max(t)))); })
                     .selective(),
                 entry(FORMULA(branch_in_reduction), pair, cancelling,
                       [](exact t, exact p) { return mean(square(p - max(where(t > 0, log(t), -1)))); })
                     .selective(),
                 entry(FORMULA(three_deep), {{truth, ordinary}, {pred, ordinary}}, cancelling,
                       [](exact t, exact p) { return max(abs(p + mean(p * max(-t - mean(p))))); }));

const bool of_scores = enrol_packed(
    entry(FORMULA(logsumexp(logits) + mean(truth)), scores, cancelling,
          [](exact t, exact x) { return logsumexp(x) + mean(t); }),
    entry(FORMULA(sum(softmax(logits) * truth)), scores, absolute,
          [](exact t, exact x) { return sum(t * softmax(x)); }),
    entry(FORMULA(mean(log(softmax(logits)) * truth)), {{truth, moderate}, {logits, finite_scores}},
          cancelling, [](exact t, exact x) { return mean(t * log_softmax(x)); }),
    entry(FORMULA(max(softmax(truth + softmax(logits)))), {{truth, ordinary}, {logits, class_scores}},
          absolute, [](exact t, exact x) { return max(softmax(t + softmax(x))); }));

constexpr auto two_labels = factor * at(square(pred - at(pred, rival)), label);
constexpr auto two_hot = sum(where(one_hot(label) || one_hot(rival), exp((-factor) * pred), 0));
constexpr auto hot_in_hot = at(one_hot(rival) * pred + factor * (pred - mean(pred)), label);

const bool of_labels =
    enrol_packed(entry(FORMULA(two_labels), labelled, relative,
                       [](exact y, exact r, exact f, exact p) { return f * square(at(p, y) - at(p, r)); })
                     .selective()
                     .from_width(2),
                 entry(FORMULA(two_hot), labelled, relative,
                       [](exact y, exact r, exact f, exact p) {
                           return exp(-f * at(p, y)) + (1 - (y == r)) * exp(-f * at(p, r));
                       })
                     .selective()
                     .from_width(2),
                 entry(FORMULA(hot_in_hot), labelled, cancelling, [](exact y, exact r, exact f, exact p) {
                     return (y == r) * at(p, y) + f * (at(p, y) - mean(p));
                 }).from_width(2));

}  // namespace

TEST_CASE("ties of max and min share the gradient equally", "[formula]") {
    check_row("max(pred) * min(truth)", {{2, 3, 2, 2, 2}, {4, 1, 4, 0, -inf}}, 8,
              {{1, 0, 1, 1, 1}, {1, 0, 1, 0, 0}});
    check_element("max(pred) * min(truth)", {2, 3}, 6, {3, 2});
}

TEST_CASE("a branch not taken leaves no trace through a row reduction", "[formula]") {
    check_row("row_branches", {{1, 0}, {1, 2}}, std::log(2), {{0, 0}, {1, 0.5}});
    check_row("row_branches", {{-1, 0}, {-1, -4}}, 1.5, {{0, 0}, {-0.25, -0.125}});
    check_element("row_branches", {-1, -4}, 2, {0, -0.25});
    check_element("reduction_in_branch", {-1, none}, 0, {0, 0});
    check_row("reduction_in_branch", {{4, -1}, {8, none}}, 4, {{-0.5, 0}, {0.5, 0}});
    check_row("branch_in_reduction", {{-1, 1}, {1, 3}}, 5, {{0, -4}, {1, 3}});
}

TEST_CASE("at reads one column, and the others take no gradient whatever they hold", "[formula]") {
    check_row("two_labels", {{0}, {2}, {3}, {5, none, 4, inf}}, 3, {{}, {}, {1}, {6, 0, -6, 0}});
}

TEST_CASE("one_hot refuses one class, where it would turn a 0 into a 1", "[formula]") {
    CHECK_THROWS_WITH(check_row("two_hot", {{0}, {0}, {1}, {1}}, 0), Catch::Contains("two classes"));
}

TEST_CASE("equal infinities count as equal scores", "[formula]") {
    check_row("sum(softmax(logits) * truth)", {{1, 3, 7}, {inf, inf, 0}}, 2, {{0.5, 0.5, 0}, {-0.5, 0.5, 0}});
    check_row("logsumexp(logits) + mean(truth)", {{0, 0}, {-inf, -inf}}, -inf, {{}, {0.5, 0.5}});
}

TEST_CASE("a gradient does not change the value's bits on a wide row with an infinite maximum", "[formula]") {
    // Only the gradient of `truth` brings the centred logits into the pass that adds up the squares.
    const auto loss = make_loss(categorical_crossentropy(truth, logits) +
                                sum(softmax(logits) * square(pred - sum(softmax(logits) * pred))));
    const std::vector<float> t(200, 0.005F), z(200, -std::numeric_limits<float>::infinity());
    std::vector<float> p(200), g(200);
    const auto row = [](auto& values) { return xloss::view(values.data(), {1, 200}); };
    for (int trial = 1; trial <= 20; ++trial) {
        for (int i = 0; float& x : p) x = 100 * std::sin(static_cast<float>(trial * ++i));
        CHECK(loss(truth = row(t), logits = row(z), pred = row(p)) ==
              loss(truth = row(t), logits = row(z), pred = row(p), grad(truth) = row(g)));
    }
}
