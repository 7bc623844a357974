// PyTorch without Python, for batches so small that Python's overhead would decide.

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include <cstdint>

#include "problem.hpp"

namespace peers {
namespace {

/// Times `loss(scores, target)` and its gradient, which is copied out after the clock has stopped.
double time_loss(problem& p, auto loss) {
    const auto rows = static_cast<std::int64_t>(p.rows), width = static_cast<std::int64_t>(p.width);
    const auto matrix = [&](void* data) { return at::from_blob(data, {rows, width}); };
    const at::Tensor scores = matrix(p.scores[0]).requires_grad_();
    const at::Tensor target = p.labels ? at::from_blob(p.labels, {rows}, at::kLong) : matrix(p.target);
    at::Tensor gradient;
    const double seconds = time_calls(p, [&] {
        const at::Tensor value = loss(scores, target);
        gradient = torch::autograd::grad({value}, {scores})[0];
        return *value.const_data_ptr<float>();
    });
    matrix(p.gradients[0]).copy_(gradient);
    return seconds;
}

}  // namespace

PEERS_EXPORT double mean_squared_error(problem& p) {
    return time_loss(p, [](auto& x, auto& t) { return at::mse_loss(x, t); });
}

PEERS_EXPORT double relative_mean_squared_error(problem& p) {
    return time_loss(p, [](auto& x, auto& t) {
        return ((x - t).square().mean(-1) / (t.square().mean(-1) + 1e-5)).mean();
    });
}

PEERS_EXPORT double binary_crossentropy(problem& p) {
    return time_loss(p, [](auto& x, auto& t) { return at::binary_cross_entropy_with_logits(x, t); });
}

PEERS_EXPORT double sparse_categorical_crossentropy(problem& p) {
    return time_loss(p, [](auto& x, auto& y) { return at::cross_entropy_loss(x, y); });
}

}  // namespace peers
