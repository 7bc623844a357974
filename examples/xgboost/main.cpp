// Trains XGBoost through its C API, on objectives that are one line each. The logistic loss gives the trees
// of XGBoost's own objective. A focal loss, which XGBoost lacks, then finds more of a rare class.

#include <xgboost/c_api.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>
#include <xloss/xloss.hpp>

namespace xl = xloss;
using xl::truth, xl::logits, xl::grad, xl::hessian;

constexpr auto logistic = binary_crossentropy(truth, logits);
constexpr auto focal = binary_focal_crossentropy(truth, logits, xl::focal_gamma = 2.0, xl::focal_alpha = 0.9);

void check(int status) {
    if (status != 0) throw std::runtime_error(XGBGetLastError());
}

using handle = std::unique_ptr<void, int (*)(void*)>;

/// Points in the plane. About one in twenty is positive, and those lie mostly near the origin.
struct points {
    std::vector<float> labels;
    handle matrix{nullptr, XGDMatrixFree};

    points(std::size_t count, unsigned seed) {
        std::mt19937 random(seed);
        const auto uniform = [&] { return static_cast<float>(random()) * 0x1p-32F; };
        std::vector<float> features;
        for (std::size_t i = 0; i < count; ++i) {
            const float x = 6 * uniform() - 3, y = 6 * uniform() - 3;
            features.insert(features.end(), {x, y});
            labels.push_back(uniform() < 0.6F * std::exp(-x * x - y * y) ? 1 : 0);
        }
        DMatrixHandle made = nullptr;
        check(XGDMatrixCreateFromMat(features.data(), count, 2, NAN, &made));
        matrix.reset(made);
        check(XGDMatrixSetFloatInfo(made, "label", labels.data(), count));
    }
};

std::vector<float> margins_of(const handle& booster, const points& data) {
    bst_ulong count = 0;
    const float* margins = nullptr;
    check(XGBoosterPredict(booster.get(), data.matrix.get(), /*option_mask=*/1, 0, 0, &count, &margins));
    return {margins, margins + count};
}

/// `round(booster, number)` adds a tree.
handle train(const points& data, auto round) {
    BoosterHandle made = nullptr;
    DMatrixHandle cached = data.matrix.get();
    check(XGBoosterCreate(&cached, 1, &made));
    handle booster(made, XGBoosterFree);
    for (const auto& [name, value] : {std::pair("objective", "binary:logistic"),
                                      {"base_score", "0.5"},
                                      {"max_depth", "3"},
                                      {"nthread", "1"}})
        check(XGBoosterSetParam(made, name, value));
    for (int number = 0; number < 40; ++number) round(booster, number);
    return booster;
}

handle train_on(const points& data, auto formula) {
    constexpr float least_hessian = 1e-16F;
    const auto objective = xl::make_loss<xl::reduction::SUM>(formula);
    std::vector<float> g(data.labels.size()), h = g;
    return train(data, [&](const handle& booster, int /*number*/) {
        objective(truth = data.labels, logits = margins_of(booster, data), grad(logits) = g,
                  hessian(logits) = h);
        // A leaf divides by the sum of its Hessians, and a focal loss is not convex.
        for (float& curvature : h) curvature = std::max(curvature, least_hessian);
        check(XGBoosterBoostOneIter(booster.get(), data.matrix.get(), g.data(), h.data(), g.size()));
    });
}

/// The share of the positives that have a positive margin.
double recall_of(const handle& booster, const points& data) {
    const std::vector<float> margins = margins_of(booster, data);
    double found = 0, positives = 0;
    for (std::size_t i = 0; i < margins.size(); ++i) {
        positives += data.labels[i];
        found += margins[i] > 0 ? data.labels[i] : 0;
    }
    return found / positives;
}

int main() try {
    const points training(8000, 1), test(8000, 2);
    const handle built_in = train(training, [&](const handle& booster, int number) {
        check(XGBoosterUpdateOneIter(booster.get(), number, training.matrix.get()));
    });
    const handle ours = train_on(training, logistic), focused = train_on(training, focal);

    const std::vector<float> expected = margins_of(built_in, test), found = margins_of(ours, test);
    float apart = 0;
    for (std::size_t i = 0; i < found.size(); ++i) apart = std::max(apart, std::abs(found[i] - expected[i]));
    std::cout << "The logistic margins differ from XGBoost's own by at most " << apart << ".\n"
              << "Recall of the rare class: " << recall_of(built_in, test) << " with the logistic loss, and "
              << recall_of(focused, test) << " with the focal loss.\n";
    return apart < 1e-4F && recall_of(focused, test) > recall_of(built_in, test) ? EXIT_SUCCESS
                                                                                 : EXIT_FAILURE;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
}
