#include <numbers>

#include "catch.hpp"
#include "harness/enrol.hpp"
#include "harness/spot.hpp"

using namespace xloss;
using namespace harness;

// Losses that users write.

namespace {

constexpr input<"teacher", kind::logits> teacher;
constexpr input<"advantage", kind::row> advantage;

const role pair[] = {{truth, moderate}, {pred, moderate}};
const domain levels{1, 4, {}};  // far from orthogonal, where a ratio of energies is ill-conditioned
const role signals[] = {{truth, levels}, {pred, levels}};
const role labelled[] = {{label, classes}, {logits, class_scores}};

constexpr auto pearson = let(truth - mean(truth), pred - mean(pred), [](auto t, auto p) {
    return 1 - sum(t * p) / sqrt(sum(square(t)) * sum(square(p)));
});

constexpr auto scale_invariant_sdr =
    let(sum(pred * truth) / sum(square(truth)) * truth, pred,
        [](auto s, auto p) { return -10 / std::numbers::ln10 * log(sum(square(s)) / sum(square(p - s))); });

constexpr auto spelled_entropy = -sum(xlogy(softmax(logits), softmax(logits)));
constexpr auto sparse_focal = -square(1 - at(softmax(logits), label)) * at(log_softmax(logits), label);

exact crossentropy(exact y, exact x) { return -at(log_softmax(x), y); }
exact entropy_of(exact x) { return -sum(softmax(x) * log_softmax(x)); }

const bool of_pairs = enrol_packed(
    entry(FORMULA(0.8 * huber(truth, pred, 1.5) +
                  0.2 * mean(square(pred - truth)) / (mean(square(truth)) + 1e-5)),
          pair, relative,
          [](exact t, exact p) {
              const exact e = p - t;
              return 0.8L * mean(where(abs(e) > 1.5, 1.5 * (abs(e) - 0.75), square(e) / 2)) +
                     0.2L * mean(square(e)) / (mean(square(t)) + 1e-5L);
          }),
    entry(FORMULA(mean(square(pred - truth - mean(pred - truth)))), pair, cancelling,
          [](exact t, exact p) { return mean(square(p - t)) - square(mean(p - t)); }),
    entry(FORMULA(mean(square(2.0 * pred - truth)) + mean(square(3.0 * pred - truth))), pair, cancelling,
          [](exact t, exact p) { return mean(13 * square(p) - 10 * p * t + 2 * square(t)); }));

const bool of_signals = enrol_packed(
    entry(FORMULA(pearson), signals, cancelling,
          [](exact t, exact p) {
              const auto covariance = [](exact a, exact b) { return mean(a * b) - mean(a) * mean(b); };
              return 1 - covariance(t, p) / sqrt(covariance(t, t) * covariance(p, p));
          })
        .from_width(4),
    entry(FORMULA(scale_invariant_sdr), signals, cancelling, [](exact t, exact p) {
        const exact scale = sum(t * p) / sum(square(t));
        return -20 * log(abs(scale) * norm(t) / norm(p - scale * t)) / std::log(10.0L);
    }).from_width(4));

const bool of_labels = enrol_packed(
    entry(FORMULA(sparse_categorical_crossentropy(label, logits) + 1e-2 * square(logsumexp(logits))),
          {{label, classes}, {logits, finite_scores}}, absolute,
          [](exact y, exact x) { return crossentropy(y, x) + 0.01L * square(logsumexp(x)); }),
    entry(FORMULA(sparse_categorical_crossentropy(label, logits) - 0.1 * spelled_entropy), labelled, absolute,
          [](exact y, exact x) { return crossentropy(y, x) - 0.1L * entropy_of(x); }),
    entry(FORMULA(sparse_categorical_crossentropy(label, 30 * tanh(logits / 30))), labelled, cancelling,
          [](exact y, exact x) { return crossentropy(y, 30 * tanh(x / 30)); }),
    entry(FORMULA(sparse_focal), labelled, absolute,
          [](exact y, exact x) { return square(1 - exp(-crossentropy(y, x))) * crossentropy(y, x); }));

const bool enrolled =
    enrol(entry(FORMULA(0.5 * sparse_categorical_crossentropy(label, logits) +
                        2.0 * kl_divergence(softmax(teacher / 2.0), softmax(logits / 2.0))),
                {{label, classes}, {logits, finite_scores}, {teacher, class_scores}}, absolute,
                [](exact y, exact x, exact z) {
                    return crossentropy(y, x) / 2 +
                           2 * sum(softmax(z / 2) * (log_softmax(z / 2) - log_softmax(x / 2)));
                }),
          entry(FORMULA(-at(log_softmax(logits), label) * advantage),
                {{label, classes}, {logits, finite_scores}, {advantage, moderate}}, absolute,
                [](exact y, exact x, exact a) { return a * crossentropy(y, x); }));

}  // namespace

TEST_CASE("a class masked in both teacher and student takes no part", "[catalogue]") {
    check_row(
        "0.5 * sparse_categorical_crossentropy(label, logits) + "
        "2.0 * kl_divergence(softmax(teacher / 2.0), softmax(logits / 2.0))",
        {{0}, {1, 1, -inf}, {3, 3, -inf}}, std::log(2) / 2, {{}, {-0.25, 0.25, 0}, {0, 0, 0}});
}

TEST_CASE("a negative advantage pushes its action down", "[catalogue]") {
    check_row("-at(log_softmax(logits), label) * advantage", {{0}, {1, 1, -inf}, {-2}}, -2 * std::log(2),
              {{}, {1, -1, 0}, {std::log(2)}});
}
