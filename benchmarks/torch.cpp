// Times cross-entropies through LibTorch's autograd, forward and backward, against torch::nn::functional.

#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>
#include <torch/nn/functional/loss.h>
#include <torch/utils.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <utility>

#include <xloss/torch.hpp>

#include "turns.hpp"

namespace {

namespace xl = xloss;
namespace F = torch::nn::functional;
using torch::Tensor;
using xl::label, xl::logits, xl::truth, xl::strategy::mirrored;

/// A loss of scores and a target, both ways.
struct contest {
    std::function<Tensor(const Tensor& scores)> target;
    std::function<Tensor(const Tensor&scores, const Tensor&target)> ours, theirs;
    torch::Dtype dtype = torch::kFloat;
    int threads = 1;
    bool agree = true;
};

void run(benchmark::State& state, const contest& loss, std::int64_t rows, std::int64_t classes) {
    at::set_num_threads(loss.threads);
    torch::manual_seed(1);
    const Tensor scores = torch::randn({rows, classes}).to(loss.dtype).requires_grad_();
    const Tensor target = loss.target(scores);
    const auto step = [&](const auto& forward) {
        scores.mutable_grad().reset();  // as an optimizer's zero_grad does
        forward(scores, target).backward();
    };

    step(loss.ours);
    const Tensor found = scores.grad().to(torch::kDouble);
    step(loss.theirs);
    const auto error = ((found - scores.grad()).norm() / found.norm()).item<double>();
    const double tolerance = loss.dtype == torch::kFloat ? 1e-3 : 3e-2;
    if (loss.agree && !(error < tolerance)) return state.SkipWithError("the gradients differ");

    const auto calls = static_cast<int>(std::clamp<std::int64_t>(1'000'000 / scores.numel(), 1, 100));
    turns::compare(
        state, calls, [&] { step(loss.ours); }, [&] { step(loss.theirs); });
}

void add(const std::string& name, const contest& loss,
         std::initializer_list<std::pair<std::int64_t, std::int64_t>> shapes) {
    for (const auto& [rows, classes] : shapes) {
        const std::string full = name + '/' + std::to_string(rows) + 'x' + std::to_string(classes);
        benchmark::RegisterBenchmark(full.c_str(), run, loss, rows, classes)
            ->Iterations(rows * classes > 10'000'000 ? 7 : 100)
            ->UseManualTime()
            ->Unit(benchmark::kMicrosecond);
    }
}

constexpr auto sparse_formula = xl::sparse_categorical_crossentropy(label, logits);
constexpr auto sparse =
    xl::for_torch<torch::kFloat, torch::kHalf, torch::kBFloat16>(xl::make_loss(sparse_formula));
constexpr auto sharded = xl::for_torch<torch::kFloat>(
    xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, mirrored>(sparse_formula));
constexpr auto each_row = xl::for_torch<torch::kFloat>(xl::make_loss<xl::reduction::NONE>(sparse_formula));
constexpr auto dense =
    xl::for_torch<torch::kFloat>(xl::make_loss(xl::categorical_crossentropy(truth, logits)));
constexpr auto binary = xl::for_torch<torch::kFloat>(xl::make_loss(xl::binary_crossentropy(truth, logits)));

Tensor labels(const Tensor& x) { return torch::randint(x.size(1), {x.size(0)}); }
Tensor distributions(const Tensor& x) { return torch::randn_like(x).softmax(1); }

/// A node that computes nothing: what autograd costs any loss.
Tensor no_loss(const Tensor& x, const Tensor& /*target*/) {
    using namespace xl::detail::libtorch;
    Tensor value = allocate({}, torch::kFloat);
    tensors gradients{allocate_like(x, torch::kFloat)};
    loss_node::attach(value, {x}, gradients, nullptr);
    return value;
}

/// Cross-entropy with integer labels, times a loss scale.
contest scaled(torch::Dtype dtype) {
    return {labels, [](auto& x, auto& y) { return sparse(label = y, logits = x) * 1024; },
            [](auto& x, auto& y) { return F::cross_entropy(x, y) * 1024; }, dtype};
}

}  // namespace

int main(int argc, char** argv) {
    const auto ours = [](auto& x, auto& y) { return sparse(label = y, logits = x); };
    const auto theirs = [](auto& x, auto& y) { return F::cross_entropy(x, y); };
    mirrored two{2};

    add("no_loss", {.target = labels, .ours = no_loss, .theirs = theirs, .agree = false}, {{32, 10}});
    add("labels", {labels, ours, theirs},
        {{32, 10},
         {64, 10},
         {128, 10},
         {64, 104},
         {4096, 10},
         {4096, 64},
         {256, 1000},
         {64, 50257},
         {1024, 50257}});
    add("labels/bfloat16", {labels, ours, theirs, torch::kBFloat16}, {{256, 1000}, {64, 50257}});
    add("labels/scaled", scaled(torch::kFloat), {{256, 1000}, {64, 50257}});
    add("labels/scaled/float16", scaled(torch::kHalf), {{256, 1000}, {64, 50257}});
    add("labels/NONE",
        {labels, [](auto& x, auto& y) { return each_row(label = y, logits = x).mean(); },
         [](auto& x, auto& y) {
             return F::cross_entropy(x, y, F::CrossEntropyFuncOptions().reduction(torch::kNone)).mean();
         }},
        {{256, 1000}});
    add("labels/2_threads",
        {labels, [&](auto& x, auto& y) { return sharded(two, label = y, logits = x); }, theirs, torch::kFloat,
         2},
        {{4096, 1000}});
    add("probabilities",
        {distributions, [](auto& x, auto& t) { return dense(truth = t, logits = x); }, theirs},
        {{64, 10}, {256, 1000}});
    add("binary",
        {distributions, [](auto& x, auto& t) { return binary(truth = t, logits = x); },
         [](auto& x, auto& t) { return F::binary_cross_entropy_with_logits(x, t); }},
        {{64, 10}, {256, 1000}});

    benchmark::Initialize(&argc, argv);
    benchmark::RunSpecifiedBenchmarks();
}
