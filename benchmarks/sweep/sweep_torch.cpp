#include <ATen/Parallel.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/types.h>

#include <cstdint>
#include <vector>

#include <xloss/torch.hpp>

#include "trial.hpp"

namespace sweep {

double through_libtorch(trial& t) {
    at::set_num_threads(1);
    const auto signed_copy = [](const std::vector<std::size_t>& numbers) {
        return std::vector<std::int64_t>(numbers.begin(), numbers.end());
    };
    const auto sizes = signed_copy({t.entries, t.length, t.width}), strides = signed_copy(t.strides());
    constexpr torch::Dtype dtypes[] = {torch::kFloat, torch::kBFloat16, torch::kDouble};
    return t.visit([&]<class F, class T>(const F& formula, T) {
        std::vector<T> targets = t.numbers<T>(), numbers(targets.rbegin(), targets.rend());
        const auto tensor_of = [&](std::vector<T>& memory) {
            return torch::from_blob(memory.data(), sizes, strides, dtypes[t.element]);
        };
        const torch::Tensor scores = tensor_of(numbers).requires_grad_();
        const auto loss = xl::for_torch<dtypes[0], dtypes[1], dtypes[2]>(xl::make_loss(formula));
        const auto call = [&](const auto& target) {
            return best_seconds(
                [&] { torch::autograd::grad({loss(target, xl::logits = scores)}, {scores}); });
        };
        if constexpr (reads_labels<F>) {
            return call(xl::label = t.label_view());
        } else {
            return call(xl::truth = tensor_of(targets));
        }
    });
}

}  // namespace sweep
