// A user's program on the estimator. It fails unless it finds the slope, through a checkpoint.

#include <array>
#include <cstddef>
#include <xloss/estimator.hpp>

using namespace xt;
namespace xl = xloss;

struct line {
    std::array<double, 1> slope{};

    void variables(xl::variable_visitor& visit) { visit("slope", slope); }

    auto forward(const auto& batch, xl::context& /*context*/) const {
        return xl::bundle(xl::pred = xarray<double>(slope[0] * batch[xl::features]));
    }

    void backward(const auto& batch, const auto& /*outputs*/, const auto& of_outputs, line& gradient) const {
        const auto& x = batch[xl::features];
        for (std::size_t i = 0; i < x.size(); ++i) gradient.slope[0] += x(i) * of_outputs[xl::pred](i);
    }
};

int main() {
    const xarray<double> x{-2, -1, 1, 2}, y{-6, -3, 3, 6};
    const auto data = xl::in_memory(xl::global_batch_size(4), xl::features = x, xl::truth = y);
    const xl::estimator fit(line{}, {.model_dir = "model"},
                            xl::phase(xl::sgd{.learning_rate = 0.1}, mean(square(xl::pred - xl::truth))));
    fit.train(data, {.epochs = 30});
    return fit.evaluate(data)["loss"] < 1e-9 ? 0 : 1;
}
