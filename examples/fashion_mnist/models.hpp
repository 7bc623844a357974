#pragma once

// Two models of Fashion-MNIST for the estimator, and their input function.

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <xloss/estimator.hpp>

#include "dataset.hpp"
#include "layers/dense.hpp"

namespace fashion_mnist {

namespace xl = xloss;

struct linear_model {
    layers::dense layer{"linear", pixels, classes};

    void variables(xl::variable_visitor& visit) { layer.variables(visit); }

    auto forward(const auto& batch, xl::context& /*context*/) const {
        return xl::bundle(xl::logits = layer.forward(batch[xl::features]));
    }

    void backward(const auto& batch, const auto& /*outputs*/, const auto& of_outputs,
                  linear_model& gradient) const {
        layer.add_gradient(batch[xl::features], of_outputs[xl::logits], gradient.layer);
    }
};

struct mlp_model {
    /// An output that no loss reads: it carries the activations to `backward`.
    static constexpr xl::input<"hidden"> hidden{};

    layers::perceptron net;

    explicit mlp_model(xl::keyed_random random) : net("", pixels, 256, classes, random) {}

    void variables(xl::variable_visitor& visit) { net.variables(visit); }

    auto forward(const auto& batch, xl::context& /*context*/) const {
        layers::perceptron::activations found = net.forward(batch[xl::features]);
        return xl::bundle(xl::logits = std::move(found.output), hidden = std::move(found.hidden));
    }

    void backward(const auto& batch, const auto& outputs, const auto& of_outputs, mlp_model& gradient) const {
        net.add_gradient(batch[xl::features], outputs[hidden], of_outputs[xl::logits], gradient.net);
    }
};

/// Batches of `data`, which it refers to.
inline auto batches_of(const dataset& data, xl::global_batch_size size,
                       const xl::dataset_options& options = {}) {
    const auto load = [&data](const xl::batch_part& part) {
        matrix images(part.size(), pixels);
        std::vector<std::uint8_t> labels(part.size());
        for (std::size_t entry = 0; entry < part.size(); ++entry) {
            const std::size_t example = part.example(entry);
            images.row(static_cast<Eigen::Index>(entry)) =
                data.images.row(static_cast<Eigen::Index>(example));
            labels[entry] = data.labels[example];
        }
        return xl::bundle(xl::features = std::move(images), xl::label = std::move(labels));
    };
    return xl::dataset(data.labels.size(), size, load, options);
}

}  // namespace fashion_mnist
