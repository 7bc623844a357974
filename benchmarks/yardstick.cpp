// Times formula-built losses against hand-fused kernels, value and gradient, on the same arrays.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>

#include <xloss/xloss.hpp>

#include "batch.hpp"
#include "hand_fused.hpp"
#include "turns.hpp"

namespace {

namespace xl = xloss;
using xl::truth, xl::pred, xl::label, xl::logits, xl::grad;

using turns::batch;

hand_fused::problem problem_of(batch& data) {
    return {data.rows,          data.width,         data.targets.data(),
            data.scores.data(), data.labels.data(), data.gradient.data()};
}

bool agree(batch& data, auto formula, auto by_hand) {
    const double expected = by_hand(data);
    const batch::buffer expected_gradient = data.gradient;
    const auto close = [&](float a, float b) {
        return std::abs(a - b) * static_cast<float>(data.rows) < 1e-5f;
    };
    return std::abs(formula(data) - expected) < 1e-4 * expected &&
           std::equal(data.gradient.begin(), data.gradient.end(), expected_gradient.begin(), close);
}

void compare(const char* name, auto formula, auto by_hand) {
    benchmark::RegisterBenchmark(name,
                                 [=](benchmark::State& state) {
                                     batch data(static_cast<std::size_t>(state.range(0)),
                                                static_cast<std::size_t>(state.range(1)));
                                     if (!agree(data, formula, by_hand))
                                         return state.SkipWithError("the results differ");
                                     turns::compare(
                                         state, 1, [&] { benchmark::DoNotOptimize(formula(data)); },
                                         [&] { benchmark::DoNotOptimize(by_hand(data)); });
                                 })
        ->Args({4096, 64})
        ->Args({256, 1000})
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond);
}

auto regression(xl::formula auto formula) {
    return [loss = xl::make_loss(formula)](batch& data) {
        return loss(truth = data.matrix(data.targets), pred = data.matrix(data.scores),
                    grad(pred) = data.matrix(data.gradient));
    };
}

}  // namespace

int main(int argc, char** argv) {
    compare("mean_squared_error", regression(xl::mean_squared_error(truth, pred)),
            [](batch& data) { return hand_fused::mean_squared_error(problem_of(data)); });
    compare("relative_mean_squared_error", regression(xl::relative_mean_squared_error(truth, pred, 1e-5)),
            [](batch& data) { return hand_fused::relative_mean_squared_error(problem_of(data), 1e-5f); });
    compare(
        "sparse_categorical_crossentropy",
        [loss = xl::make_loss(xl::sparse_categorical_crossentropy(label, logits))](batch& data) {
            return loss(label = data.labels, logits = data.matrix(data.scores),
                        grad(logits) = data.matrix(data.gradient));
        },
        [](batch& data) { return hand_fused::sparse_crossentropy(problem_of(data)); });

    benchmark::Initialize(&argc, argv);
    benchmark::AddCustomContext("instruction_set", std::string(xl::simd::instruction_set()));
    benchmark::RunSpecifiedBenchmarks();
}
