#pragma once

#include <torch/nn/functional.h>
#include <torch/nn/modules/linear.h>
#include <torch/utils.h>

#include <xloss/torch.hpp>

// LibTorch has a macro of this name too.
#undef CHECK
#include "../catch.hpp"

namespace xl = xloss;
namespace F = torch::nn::functional;

/// Whether two tensors have one shape, and agree to a fraction of the largest expected element.
inline bool agree(const torch::Tensor& found, const torch::Tensor& expected, double tolerance = 1e-5) {
    if (!found.defined() || found.sizes() != expected.sizes()) return false;
    if (found.numel() == 0) return true;
    const torch::Tensor wide = expected.detach().to(torch::kDouble);
    return ((found.detach().to(torch::kDouble) - wide).abs().max() <= tolerance * wide.abs().max())
        .item<bool>();
}

/// A new leaf with the values of `values`.
inline torch::Tensor leaf(const torch::Tensor& values) { return values.detach().clone().requires_grad_(); }
