// Prints the microseconds of a step of the linear Fashion-MNIST model under SGD: in an estimator, and in a
// hand-written loop of the same forward, loss, backward and update. They take turns by the epoch.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <limits>
#include <span>

#include "fashion_mnist/models.hpp"

namespace {

using namespace fashion_mnist;
using timer = std::chrono::steady_clock;

constexpr auto entropy = xl::sparse_categorical_crossentropy(xl::label, xl::logits);
constexpr float rate = 0.05F;

/// The examples are in file order, so a batch is a view.
auto batch_of(const dataset& data, std::size_t first, std::size_t size) {
    const Eigen::Map<const matrix> images(data.images.data() + first * pixels,
                                          static_cast<Eigen::Index>(size), pixels);
    return xl::bundle(xl::features = images, xl::label = std::span(data.labels).subspan(first, size));
}

struct hand_written {
    const dataset& data;
    layers::dense layer{"linear", pixels, classes}, gradient = layer;
    double loss = 0;

    void epoch() {
        for (std::size_t first = 0; first < data.labels.size(); first += 64) {
            const auto batch = batch_of(data, first, std::min<std::size_t>(64, data.labels.size() - first));
            matrix scores = layer.forward(batch[xl::features]);
            loss = xl::make_loss(entropy)(xl::label = batch[xl::label], xl::logits = scores,
                                          xl::grad(xl::logits) = scores);
            gradient.weight.setZero();
            gradient.bias.setZero();
            layer.add_gradient(batch[xl::features], scores, gradient);
            layer.weight -= rate * gradient.weight;
            layer.bias -= rate * gradient.bias;
        }
    }
};

/// Times each epoch of the estimator, and runs one of the other loop after it.
struct turns : xl::hook {
    explicit turns(const dataset& data) : other{data} {}

    void begin(xl::training& /*run*/) override { started = timer::now(); }

    void after_step(xl::training& run) override {
        if (run.step() % steps != 0) return;
        lap(ours);
        other.epoch();
        lap(theirs);
        if (run.step() == steps) first_losses = {run.values()["loss"], other.loss};
    }

    void lap(double& least) {
        least = std::min(least,
                         std::chrono::duration<double, std::micro>(timer::now() - started).count() / steps);
        started = timer::now();
    }

    static constexpr std::size_t steps = 200;
    hand_written other;
    timer::time_point started;
    double ours = std::numeric_limits<double>::infinity(), theirs = ours;
    std::pair<double, double> first_losses;
};

}  // namespace

int main(int argc, char** argv) {
    if (argc != 2) return std::puts("usage: estimator NEW_MODEL_DIR");
    const dataset data = read_training_set(debian_folder);
    const xl::dataset batches(
        data.labels.size(), xl::global_batch_size(64),
        [&](const xl::batch_part& part) { return batch_of(data, part.example(0), part.size()); },
        {.shuffle = false});
    turns clock(data);
    xl::estimator(linear_model{}, {.model_dir = argv[1]}, xl::phase(xl::sgd{.learning_rate = rate}, entropy))
        .train(batches, {.epochs = 30}, clock);
    std::printf("%g %g %g %g\n", clock.ours, clock.theirs, clock.first_losses.first,
                clock.first_losses.second);
}
