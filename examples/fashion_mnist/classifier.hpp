#pragma once

#include "dataset.hpp"

namespace fashion_mnist {

/// A linear model. Row c holds the weights of class c, and then its bias.
struct classifier {
    matrix parameters = matrix::Zero(classes, pixels + 1);
};

using image_rows = Eigen::Ref<const matrix>;

/// The logits of each image.
matrix forward(const classifier& model, const image_rows& images);

/// The gradient of the parameters, from that of the logits.
matrix backward(const image_rows& images, const matrix& score_gradient);

/// The fraction of the images that the model labels rightly.
double accuracy(const classifier& model, const dataset& data);

}  // namespace fashion_mnist
