#pragma once

#include <cstdint>
#include <vector>

#include "libtorch.hpp"

/// A batch with ignored labels and class weights, and what LibTorch makes of it on one device.
struct uneven_batch {
    static constexpr auto formula = xl::sparse_categorical_crossentropy(xl::label, xl::logits);

    template <xl::strategy_policy Strategy>
    static constexpr auto loss =
        xl::for_torch<torch::kFloat>(xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_WEIGHT, Strategy>(formula));

    explicit uneven_batch(std::int64_t rows) {
        torch::manual_seed(2);
        x = torch::randn({rows, 1, 6, 6});
        y = torch::randint(5, {rows});
        y[1] = -100;
        classes = torch::rand(5) + 0.5;
        reference = {leaf(torch::randn({2, 1, 3, 3})), leaf(torch::randn({5, 32}) / 4)};
        expected = F::cross_entropy(scores(reference, x), y, F::CrossEntropyFuncOptions().weight(classes));
        expected.backward();
    }

    /// A convolution and a linear layer.
    static torch::Tensor scores(const std::vector<torch::Tensor>& model, const torch::Tensor& images) {
        return F::linear(F::conv2d(images, model[0]).tanh().flatten(1), model[1]);
    }

    std::vector<torch::Tensor> copy_of_model() const { return {leaf(reference[0]), leaf(reference[1])}; }
    std::size_t rows() const { return static_cast<std::size_t>(y.size(0)); }

    /// The loss of the rows `mine`, at a replica, a step or a strategy.
    template <xl::strategy_policy Strategy>
    auto call(auto& where, const std::vector<torch::Tensor>& model, const xl::shard& mine) const {
        return loss<Strategy>(where, xl::label = mine.of(y), xl::logits = scores(model, mine.of(x)),
                              xl::ignore_label = -100, xl::class_weight = classes);
    }

    bool matches(double value, const std::vector<torch::Tensor>& model, double scale = 1) const {
        return agree(torch::tensor(value), expected) && agree(model[0].grad(), scale * reference[0].grad()) &&
               agree(model[1].grad(), scale * reference[1].grad());
    }

    /// Whether a data-parallel step leaves this replica with one device's loss and gradients.
    template <class Replica>
    bool step_matches(Replica& replica) const {
        auto model = copy_of_model();
        if (replica.index() != 0) model[1].detach().zero_();
        xl::broadcast_parameters(replica, model);

        const xl::torch_share share =
            call<typename Replica::strategy_type>(replica, model, {rows(), replica.index(), replica.count()});
        share.backward();
        xl::all_reduce_gradients(replica, model);
        return matches(replica.reduce(share), model);
    }

    torch::Tensor x, y, classes, expected;
    std::vector<torch::Tensor> reference;
};
