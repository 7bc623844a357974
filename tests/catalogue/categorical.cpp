#include <cmath>

#include "catch.hpp"
#include "harness/enrol.hpp"
#include "harness/spot.hpp"

using namespace xloss;
using namespace harness;

namespace {

const role on_logits[] = {{truth, distributions}, {logits, class_scores}};
const role on_probs[] = {{truth, distributions}, {probs, distributions}};
const role sparse_logits[] = {{label, classes}, {logits, class_scores}};
const role sparse_probs[] = {{label, classes}, {probs, distributions}};

exact crossentropy(exact t, exact log_q, exact smoothing = 0) {
    return -sum((t * (1 - smoothing) + smoothing / width(t)) * log_q);
}

exact sparse(exact y, exact log_q, exact smoothing = 0) {
    return crossentropy(one_hot(y, log_q), log_q, smoothing);
}

const bool enrolled = enrol(entry(FORMULA(categorical_crossentropy(truth, logits)), on_logits, absolute,
                                  [](exact t, exact x) { return crossentropy(t, log_softmax(x)); }),
                            entry(FORMULA(sparse_categorical_crossentropy(label, logits)), sparse_logits,
                                  absolute, [](exact y, exact x) { return sparse(y, log_softmax(x)); })
                                .also_for());

const bool variants_on_probs = enrol_packed(
    entry(FORMULA(categorical_crossentropy(truth, probs)), on_probs, absolute,
          [](exact t, exact q) { return crossentropy(t, floored_log(q)); }),
    entry(FORMULA(categorical_crossentropy(truth, probs, label_smoothing = 0.15)), on_probs, absolute,
          [](exact t, exact q) { return crossentropy(t, floored_log(q), 0.15L); }),
    entry(FORMULA(categorical_focal_crossentropy(truth, probs, label_smoothing = 0.15)), on_probs, focal,
          [](exact t, exact q) { return crossentropy(t, square(1 - q) * floored_log(q), 0.15L); }));

const bool sparse_variants_on_logits = enrol_packed(
    entry(FORMULA(sparse_categorical_crossentropy(label, softmax(logits))), sparse_logits, absolute,
          [](exact y, exact x) { return sparse(y, log_softmax(x)); }),
    entry(FORMULA(sparse_categorical_crossentropy(label, logits, label_smoothing = 0.15)), sparse_logits,
          absolute, [](exact y, exact x) { return sparse(y, log_softmax(x), 0.15L); }),
    entry(FORMULA(sparse_categorical_crossentropy(label, logits, label_smoothing = 0.0)), sparse_logits,
          absolute, [](exact y, exact x) { return sparse(y, log_softmax(x)); }),
    entry(FORMULA(categorical_crossentropy(one_hot(label), logits)), sparse_logits, absolute,
          [](exact y, exact x) { return sparse(y, log_softmax(x)); }));

const bool sparse_variants_on_probs = enrol_packed(
    entry(FORMULA(sparse_categorical_crossentropy(label, probs)), sparse_probs, absolute,
          [](exact y, exact q) { return sparse(y, floored_log(q)); }),
    entry(FORMULA(sparse_categorical_crossentropy(label, probs, label_smoothing = 0.15)), sparse_probs,
          absolute, [](exact y, exact q) { return sparse(y, floored_log(q), 0.15L); }));

const bool variants_on_logits = enrol_packed(
    entry(FORMULA(categorical_crossentropy(truth, logits, label_smoothing = 0.15)), on_logits, absolute,
          [](exact t, exact x) { return crossentropy(t, log_softmax(x), 0.15L); }),
    entry(FORMULA(categorical_focal_crossentropy(truth, logits, focal_gamma = 1.5, focal_alpha = 0.25)),
          on_logits, focal, [](exact t, exact x) {
              return crossentropy(t, 0.25 * pow(1 - softmax(x), 1.5) * log_softmax(x));
          }));

}  // namespace

TEST_CASE("a label on a masked class has an infinite loss and a finite gradient", "[catalogue]") {
    check_row("sparse_categorical_crossentropy(label, logits)", {{0}, {-inf, 1, 1}}, inf,
              {{}, {-1, 0.5, 0.5}});
    check_row("categorical_crossentropy(truth, logits)", {{1, 0, 0}, {-inf, 1, 1}}, inf,
              {{}, {-1, 0.5, 0.5}});
}

TEST_CASE("probabilities are not renormalised", "[catalogue]") {
    check_row("categorical_crossentropy(truth, probs)", {{1, 0}, {0.25, 0.25}}, std::log(4), {{}, {-4, 0}});
}
