// The Hessians of the catalogue and of the rewrites, against differences of their gradients, which other
// tests hold to references.

#include <array>
#include <cmath>
#include <string>

#include "harness/enrol.hpp"
#include "interpreted.hpp"

namespace hessian_test {
namespace {

using namespace xloss;
using harness::interpreted, harness::json;

constexpr input<"other"> other;
constexpr input<"score", kind::row> score;

struct cauchy {
    static constexpr auto value(auto e, auto c) { return log1p(square(e / c)); }
    static constexpr auto derivative(auto e, auto c) {
        return partials(2 * e / (c * c + e * e), -2 * e * e / (c * (c * c + e * e)));
    }
};

#define BY(x, ...) \
    { FORMULA(__VA_ARGS__), grad(x), hessian(x) }

// Through the target as well as the power, clang would need a higher -fconstexpr-steps.
#if defined(__clang__)
constexpr auto tweedie_target = truth;
#else
constexpr auto tweedie_target = exp(-pred);
#endif

/// These are smooth at 0, though their stable forms branch there.
const std::vector<interpreted> smooth_at_0{
    BY(logits, binary_crossentropy(truth, logits)),
    BY(logits, binary_crossentropy(truth, logits, pos_weight = 3.0, label_smoothing = 0.1)),
    BY(logits, binary_focal_crossentropy(truth, logits, focal_gamma = 1.5)),
    BY(logits, sparse_categorical_crossentropy(label, logits)),
    BY(logits,
       sparse_categorical_crossentropy(label, logits, label_smoothing = 0.1) + square(logsumexp(logits))),
    BY(logits, categorical_crossentropy(truth, logits) + kl_divergence(truth, logits)),
    BY(logits, categorical_focal_crossentropy(truth, logits, focal_gamma = 2.0)),
    BY(logits, js_divergence(truth, logits)),
    BY(logits, entropy(logits) + mean(softplus(logits - mean(tanh(logits))))),
    BY(logits, siglip(label, logits) + kl_estimate(log_prob(label, logits), -1)),
    BY(logits, dice(truth, sigmoid(logits)) + tversky(truth, sigmoid(logits), 0.3, 0.7)),
    BY(logits,
       mean(log(1 - sigmoid(logits)) + log(2 + exp(logits)) * (3 - sigmoid(logits)) + log(1 - tanh(logits)))),
    BY(logits,
       log(sum(truth* exp(logits))) + mean(exp(logits) / (1 + exp(logits)) + log(exp(logits) + exp(truth)))),
    BY(pred, huber(0, pred, 0.7) + smooth_l1(0, pred) + log_cosh(0, pred) + soft_margin(truth, pred) +
                 l2_penalty(pred, 0.1)),
    BY(pred, relative_mean_squared_error(pred, 2 * pred + truth) + poisson(truth, exp(pred)) +
                 gaussian_nll(truth, pred, exp(pred))),
    BY(pred, mean(sin(pred) * cos(2 * pred) + atan(pred + truth) + erf(pred - truth) +
                  atan2(pred, pred - truth) + pow(pred, 2))),
    BY(pred, tweedie_deviance(truth, exp(pred), 1.5) + gamma_deviance(truth, exp(pred))),
    BY(pred,
       tweedie_deviance(tweedie_target, 2 + sin(pred), 1.4 + sigmoid(pred)) + sum(xlogy(pred, 3 + pred))),
    BY(pred, negative_binomial_nll(truth, exp(pred), 40 * exp(pred)) +
                 student_t_nll(truth, pred, exp(pred), 3 + pred)),
    BY(pred, mean(primitive<cauchy>{}(pred, softplus(sum(pred))))),
    BY(score, ppo_clip(score, score, 0, 0.5, 0.5) +
                  mean(square(score * pred - sigmoid(score))) * log_sigmoid(score)),
};

const std::vector<interpreted> with_kinks{
    BY(pred, cosine_distance(truth, pred) + log_cosh(truth, pred)),
    BY(pred, triplet_margin(truth, pred, other, 9) + sqrt(mean_squared_error(truth, pred))),
    BY(pred, square(mean_absolute_error(truth, pred) + mean_absolute_percentage_error(truth, pred) / 100 +
                    pinball(truth, pred, 0.3) + l1_penalty(pred, 0.1))),
    BY(pred, square(hinge(truth, pred) + squared_hinge(truth, pred) + categorical_hinge(truth, pred) +
                    multi_margin(label, pred))),
    BY(pred, square(margin_ranking(truth, pred, other) + gan_hinge_discriminator(other, pred) +
                    gan_hinge_generator(pred))),
    BY(probs, binary_crossentropy(truth, probs) + kl_divergence(truth, probs) + entropy(probs) +
                  sparse_categorical_crossentropy(label, probs)),
    BY(probs, mean_squared_logarithmic_error(truth, probs) +
                  mean(pow(probs, probs) + xlogy(probs, probs + truth) + lgamma(probs - 2))),
    BY(pred, iou_loss(truth, pred) + giou_loss(truth, pred) + diou_loss(truth, pred)),
};

#undef BY

using arrays = interpreted::arrays<double>;
constexpr std::size_t columns = 4;

arrays random_row(harness::engine& random) {
    arrays row{{"label", {static_cast<double>(random() % columns)}},
               {"score", {harness::uniform(random, -1, 1)}}};
    for (std::size_t i = 0; i < columns; ++i) {
        // The corners of a box are in order.
        const double low = i < 2 ? 0.05 : 0.55;
        row["truth"].push_back(harness::uniform(random, low, low + 0.4));
        row["pred"].push_back(harness::uniform(random, i < 2 ? -2 : 0.5, i < 2 ? 0.4 : 2));
        row["probs"].push_back(harness::uniform(random, 0.05, 0.95));
        for (const char* const name : {"logits", "other"})
            row[name].push_back(harness::uniform(random, -4, 4));
    }
    return row;
}

void check_against_differences(const interpreted& f, arrays row) {
    INFO(f.text);
    const arrays found = f(row, {1.5});
    const std::string name = std::next(found.begin())->first.substr(std::size("hessian"));
    for (std::size_t i = 0; i < row[name].size(); ++i) {
        const double centre = row[name][i], step = 1e-5;
        const auto gradient_at = [&](double x) {
            row[name][i] = x;
            return f(row, {1.5})["grad " + name][i];
        };
        const double expected = (gradient_at(centre + step) - gradient_at(centre - step)) / (2 * step);
        row[name][i] = centre;
        CAPTURE(row[name], i);
        CHECK(found.at("hessian " + name)[i] == Approx(expected).epsilon(1e-6).margin(1e-7));
    }
}

TEST_CASE("a Hessian is the derivative of its gradient", "[program]") {
    harness::engine random(1);
    for (const auto* const list : {&smooth_at_0, &with_kinks}) {
        for (const interpreted& f : *list) {
            for (int trial = 0; trial < 8; ++trial) check_against_differences(f, random_row(random));
        }
    }
}

TEST_CASE("a Hessian is right where a stable form branches: at both zeros, and at a tied maximum",
          "[program]") {
    harness::engine random(2);
    for (const interpreted& f : smooth_at_0) {
        for (const double zero : {0.0, -0.0}) {
            arrays row = random_row(random);
            row["logits"] = row["pred"] = {zero, -1.5, zero, -0.25};
            row["score"] = {zero};
            check_against_differences(f, row);
        }
    }
}

TEST_CASE("a class that is masked with -inf has a Hessian of 0, and leaves the others' alone", "[program]") {
    for (const char* const formula :
         {"sparse_categorical_crossentropy(label, logits)", "binary_crossentropy(truth, logits)",
          "categorical_crossentropy(truth, logits) + kl_divergence(truth, logits)",
          "categorical_focal_crossentropy(truth, logits, focal_gamma = 2.0)",
          "binary_focal_crossentropy(truth, logits, focal_gamma = 1.5)", "js_divergence(truth, logits)"}) {
        INFO(formula);
        const auto second = [&](double masked) {
            const arrays row{{"label", {0}}, {"truth", {0.5, 0, 0.5}}, {"logits", {1, masked, -0.5}}};
            return harness::with_text(smooth_at_0, formula)(row, {1})["hessian logits"];
        };
        CHECK(second(-harness::inf)[1] == 0);
        CHECK_THAT(second(-harness::inf), Catch::Approx(second(-100)).margin(1e-30));
    }
}

TEST_CASE("the logistic Hessian keeps its relative accuracy in the tails", "[program]") {
    for (const float x : {-80.0F, -20.0F, 20.0F, 80.0F}) {
        const auto found = smooth_at_0[0].operator()<float>({{"truth", {1}}, {"logits", {x}}}, {1});
        CHECK(found.at("hessian logits")[0] / std::exp(-std::abs(x)) == Approx(1).epsilon(1e-5));
    }
}

TEST_CASE("a norm's Hessian scales with a tiny or a huge row", "[program]") {
    const interpreted norm{FORMULA(sqrt(sum(square(pred)))), grad(pred), hessian(pred)};
    for (const float scale : {1e-21F, 1.0F, 1e25F}) {
        const auto found = norm.operator()<float>({{"pred", {3 * scale, 4 * scale}}}, {1});
        CHECK(found.at("hessian pred")[0] * scale == Approx(16.0 / 125).epsilon(1e-5));
    }
}

TEMPLATE_TEST_CASE("the cases of Hessians pass", "[program]", float, double) {
    std::vector<interpreted> all = smooth_at_0;
    all.push_back(with_kinks[0]);
    const json cases = harness::cases_in("hessians.json");
    CHECK(cases.size() == 10);
    for (const json& c : cases) {
        INFO(c.at("formula"));
        harness::with_text(all, c.at("formula")).check<TestType>(c, harness::of_largest<TestType>);
    }
}

}  // namespace
}  // namespace hessian_test
