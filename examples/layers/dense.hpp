#pragma once

// The layers of the estimator's examples. xloss has none of its own.

#include <Eigen/Core>
#include <string>

#include <xloss/array/tensor.hpp>
#include <xloss/estimator/context.hpp>
#include <xloss/estimator/variables.hpp>

namespace layers {

/// One example a row.
using matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// A reference to an Eigen matrix, or to a batch of `xl::in_memory`, which is an xtensor array whatever it
/// was given. The axes after the first make a row.
struct matrix_ref : Eigen::Ref<const layers::matrix> {
    template <class Derived>
    matrix_ref(const Eigen::DenseBase<Derived>& x) : Eigen::Ref<const layers::matrix>(x) {}

    matrix_ref(const xt::xarray<float>& x)
        : matrix_ref(layers::matrix::Map(x.data(), static_cast<Eigen::Index>(x.shape(0)),
                                         static_cast<Eigen::Index>(x.size() / x.shape(0)))) {}
};
using rows = matrix_ref;

/// x Wᵀ + b, with the names and shapes of PyTorch's `Linear`.
struct dense {
    /// All zero.
    dense(const std::string& name, int inputs, int outputs);

    /// With He's uniform weights.
    dense(const std::string& name, int inputs, int outputs, xloss::keyed_random& random);

    void variables(xloss::variable_visitor& visit) {
        visit(weight_name, weight);
        visit(bias_name, bias);
    }

    matrix forward(const rows& x) const;

    /// Adds this layer's gradient for the input `x`, given that of its output.
    void add_gradient(const rows& x, const rows& of_output, dense& gradient) const;

    matrix input_gradient(const rows& of_output) const;

    std::string weight_name, bias_name;
    matrix weight;
    Eigen::RowVectorXf bias;
};

/// Two dense layers with a ReLU between them.
struct perceptron {
    struct activations {
        matrix hidden, output;
    };

    perceptron(const std::string& prefix, int inputs, int width, int outputs, xloss::keyed_random& random)
        : hidden(prefix + "hidden", inputs, width, random),
          output(prefix + "output", width, outputs, random) {}

    void variables(xloss::variable_visitor& visit) {
        hidden.variables(visit);
        output.variables(visit);
    }

    activations forward(const rows& x) const;

    /// The gradient of the first layer's output, before the ReLU.
    matrix hidden_gradient(const rows& active, const rows& of_output) const;

    /// Adds the gradients of both layers. `active` is what `forward` gave as `hidden`.
    void add_gradient(const rows& x, const rows& active, const rows& of_output, perceptron& gradient) const;

    dense hidden, output;
};

}  // namespace layers
