#pragma once

// A small convolutional net in LibTorch, and Fashion-MNIST as its input.

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/pooling.h>

#include <xloss/torch_estimator.hpp>

#include "fashion_mnist/dataset.hpp"

namespace fashion_mnist {

inline torch::nn::Sequential make_convnet() {
    namespace nn = torch::nn;
    return nn::Sequential(
        nn::Conv2d(1, 16, 5), nn::MaxPool2d(2), nn::BatchNorm2d(16), nn::ReLU(),   // 16 x 12 x 12
        nn::Conv2d(16, 32, 3), nn::MaxPool2d(2), nn::BatchNorm2d(32), nn::ReLU(),  // 32 x 5 x 5
        nn::Flatten(), nn::Linear(800, 128), nn::ReLU(), nn::Dropout(0.2), nn::Linear(128, classes));
}

/// Batches of `data`, which it refers to, with images of one channel.
inline auto images_of(const dataset& data, xloss::global_batch_size size) {
    return xloss::in_memory(
        size, xloss::features = xloss::view(data.images.data(), {data.labels.size(), 1, 28, 28}),
        xloss::label = data.labels);
}

}  // namespace fashion_mnist
