#pragma once

#include <cstddef>
#include <vector>

#include <xloss/strategy/mirrored.hpp>

#include "dataset.hpp"

namespace fashion_mnist {

inline constexpr std::size_t batch_size = 64;
inline constexpr float learning_rate = 0.05F;

/// A linear model. Row c holds the weights of class c, and then its bias.
struct classifier {
    matrix parameters = matrix::Zero(classes, pixels + 1);
};

struct training {
    classifier model;
    std::vector<double> step_losses;
    std::vector<std::size_t> last_shards;  // each replica's rows of the last batch
};

/// One epoch of SGD on the mean cross-entropy, in file order.
training train(xloss::strategy::mirrored& replicas, const dataset& data);

/// The fraction of the images that the model labels rightly.
double accuracy(const classifier& model, const dataset& data);

}  // namespace fashion_mnist
