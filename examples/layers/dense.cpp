#include "dense.hpp"

#include <cmath>
#include <random>
#include <utility>

namespace layers {

dense::dense(const std::string& name, int inputs, int outputs)
    : weight_name(name + ".weight"),
      bias_name(name + ".bias"),
      weight(matrix::Zero(outputs, inputs)),
      bias(Eigen::RowVectorXf::Zero(outputs)) {}

dense::dense(const std::string& name, int inputs, int outputs, xloss::keyed_random& random)
    : dense(name, inputs, outputs) {
    const float bound = std::sqrt(6 / static_cast<float>(inputs));
    std::uniform_real_distribution<float> uniform(-bound, bound);
    for (Eigen::Index i = 0; i < weight.size(); ++i) weight.data()[i] = uniform(random);
}

matrix dense::forward(const rows& x) const {
    matrix y = x * weight.transpose();
    y.rowwise() += bias;
    return y;
}

void dense::add_gradient(const rows& x, const rows& of_output, dense& gradient) const {
    gradient.weight.noalias() += of_output.transpose() * x;
    gradient.bias += of_output.colwise().sum();
}

matrix dense::input_gradient(const rows& of_output) const { return of_output * weight; }

perceptron::activations perceptron::forward(const rows& x) const {
    matrix active = hidden.forward(x).cwiseMax(0.0F);
    matrix result = output.forward(active);
    return {std::move(active), std::move(result)};
}

matrix perceptron::hidden_gradient(const rows& active, const rows& of_output) const {
    return (active.array() > 0).select(output.input_gradient(of_output), 0.0F);
}

void perceptron::add_gradient(const rows& x, const rows& active, const rows& of_output,
                              perceptron& gradient) const {
    output.add_gradient(active, of_output, gradient.output);
    hidden.add_gradient(x, hidden_gradient(active, of_output), gradient.hidden);
}

}  // namespace layers
