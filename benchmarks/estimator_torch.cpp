// Prints the microseconds of a step of two LibTorch modules under Adam: in an estimator, and in a
// hand-written loop on the same batches. They take turns, and each keeps its best.

#include <ATen/Parallel.h>
#include <torch/nn/functional/loss.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <limits>
#include <vector>

#include "torch/convnet.hpp"

namespace {

namespace xl = xloss;
namespace nn = torch::nn;
using namespace fashion_mnist;
using timer = std::chrono::steady_clock;

/// Times each turn of the estimator, and runs the same steps in the other loop after it.
struct turns : xl::hook {
    turns(nn::Sequential initial, dataset& data)
        : module(std::move(initial)),
          images(torch::from_blob(data.images.data(), {data.images.rows(), 1, 28, 28})),
          labels(torch::from_blob(data.labels.data(), {data.images.rows()}, torch::kUInt8).to(torch::kLong)) {
    }

    void begin(xl::training& /*run*/) override { started = timer::now(); }

    void after_step(xl::training& run) override {
        if (run.step() % steps != 0) return;
        lap(ours);
        for (std::size_t step = run.step() - steps; step < run.step(); ++step)
            their_loss = step_by_hand(run.plan()[step].whole().examples());
        lap(theirs);
        our_loss = run.values()["loss"];
    }

    double step_by_hand(const std::vector<std::size_t>& examples) {
        const torch::Tensor rows = torch::tensor(std::vector<std::int64_t>(examples.begin(), examples.end()));
        const torch::Tensor loss = nn::functional::cross_entropy(
            module->forward(images.index_select(0, rows)), labels.index_select(0, rows));
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        return loss.item<double>();
    }

    void lap(double& least) {
        least = std::min(least,
                         std::chrono::duration<double, std::micro>(timer::now() - started).count() / steps);
        started = timer::now();
    }

    static constexpr std::size_t steps = 20;
    nn::Sequential module;
    torch::optim::Adam optimizer{module->parameters()};
    torch::Tensor images, labels;
    timer::time_point started;
    double ours = std::numeric_limits<double>::infinity(), theirs = ours, our_loss = 0, their_loss = 0;
};

nn::Sequential make_linear() { return nn::Sequential(nn::Flatten(), nn::Linear(pixels, classes)); }

/// Returns whether the losses agree, as far as different dropout allows.
bool compare(const char* name, nn::Sequential (*make)(), dataset& data, const std::filesystem::path& folder) {
    torch::manual_seed(1);
    turns clock(make(), data);
    torch::manual_seed(1);
    xl::estimator(xl::torch_model(make), {.model_dir = folder / name},
                  xl::phase(xl::adam{}, xl::sparse_categorical_crossentropy(xl::label, xl::logits)))
        .train(images_of(data, xl::global_batch_size(64)), {.max_steps = 40 * turns::steps}, clock);
    std::printf("| %s | %.0f | %.0f | %.2f |\n", name, clock.ours, clock.theirs, clock.ours / clock.theirs);
    return std::abs(clock.our_loss - clock.their_loss) < 0.2;
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 2) return std::puts("usage: estimator_torch NEW_MODEL_DIR");
    at::set_num_threads(1);
    dataset data = read_training_set(debian_folder, 12800);
    std::puts("| Module | Estimator, µs a step | Hand-written loop | Ratio |\n|---|--:|--:|--:|");
    if (compare("linear", make_linear, data, argv[1]) &&
        compare("convolutional", make_convnet, data, argv[1]))
        return 0;
    return std::puts("The two loops end with different losses.");
}
