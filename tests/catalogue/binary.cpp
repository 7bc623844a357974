#include <cmath>
#include <optional>

#include "catch.hpp"
#include "harness/enrol.hpp"
#include "harness/spot.hpp"

using namespace xloss;
using namespace harness;

namespace {

const role on_logits[] = {{truth, probabilities}, {logits, unbounded}};
// A focal factor underflows for a target as small as `faint`, and then meets an infinite logarithm.
const domain soft_labels{0, 1, {0, 5e-8, 0.5, 1}, domain::pattern::free, true};
const role focused[] = {{truth, soft_labels}, {logits, unbounded}};
const role on_probs[] = {{truth, probabilities}, {probs, probabilities}};

struct options {
    exact smoothing = 0, positive = 1;
    std::optional<exact> gamma{}, alpha{};
};

/// From the probabilities of yes and of no, and their logarithms.
exact binary(exact hard, exact yes, exact no, exact log_yes, exact log_no, const options& o) {
    const exact t = hard * (1 - o.smoothing) + o.smoothing / 2;
    const exact balance = o.alpha ? *o.alpha * t + (1 - *o.alpha) * (1 - t) : 1;
    const exact miss = t * no + (1 - t) * yes;
    return -mean(balance * (o.gamma ? pow(miss, *o.gamma) : 1) *
                 (o.positive * t * log_yes + (1 - t) * log_no));
}

exact of_logits(exact t, exact x, const options& o = {}) {
    return binary(t, sigmoid(x), sigmoid(-x), -softplus(-x), -softplus(x), o);
}

exact of_probs(exact t, exact q, const options& o = {}) {
    return binary(t, q, 1 - q, floored_log(q), floored_log_of_rest(q), o);
}

const bool enrolled = enrol(
    entry(FORMULA(binary_crossentropy(truth, logits)), on_logits, relative,
          [](exact t, exact x) { return of_logits(t, x); })
        .also_for(logits),
    entry(FORMULA(binary_focal_crossentropy(truth, logits, focal_gamma = 1.5, focal_alpha = 0.25)), focused,
          focal, [](exact t, exact x) { return of_logits(t, x, {.gamma = 1.5, .alpha = 0.25}); }),
    entry(FORMULA(binary_focal_crossentropy(truth, logits, focal_gamma = 0.0, focal_alpha = 1.0)), focused,
          focal, [](exact t, exact x) { return of_logits(t, x, {.alpha = 1}); }));

const bool variants_on_logits =
    enrol_packed(entry(FORMULA(binary_crossentropy(truth, sigmoid(logits))), on_logits, relative,
                       [](exact t, exact x) { return of_logits(t, x); }),
                 entry(FORMULA(binary_crossentropy(truth, logits, label_smoothing = 0.15)), on_logits,
                       absolute, [](exact t, exact x) { return of_logits(t, x, {.smoothing = 0.15L}); }),
                 entry(FORMULA(binary_crossentropy(truth, logits, pos_weight = 3.0)), on_logits, relative,
                       [](exact t, exact x) { return of_logits(t, x, {.positive = 3}); }),
                 entry(FORMULA(binary_focal_crossentropy(truth, logits, focal_gamma = 0.5)), focused, focal,
                       [](exact t, exact x) { return of_logits(t, x, {.gamma = 0.5}); }));

const bool variants_on_probs = enrol_packed(
    entry(FORMULA(binary_crossentropy(truth, probs)), on_probs, relative,
          [](exact t, exact q) { return of_probs(t, q); }),
    entry(FORMULA(binary_focal_crossentropy(truth, probs, label_smoothing = 0.25, pos_weight = 3.0)),
          on_probs, focal,
          [](exact t, exact q) { return of_probs(t, q, {.smoothing = 0.25, .positive = 3, .gamma = 2}); }));

}  // namespace

TEST_CASE("a wrong probability of 0 or 1 has a finite loss and is not stuck", "[catalogue]") {
    const double floor = -std::log(1e-7);
    check_element("binary_crossentropy(truth, probs)", {1, 0}, floor, {floor, -1e7});
    check_element("binary_crossentropy(truth, probs)", {0, 1}, floor, {-floor, 1e7});
}
