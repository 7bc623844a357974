#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/addmm.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/version.h>

// All that is particular to PyTorch's CUDA build. The emulated tests replace this file.

namespace xloss::detail::libtorch {

// Before that, addmm does not add a product of bfloat16 to floats.
static_assert(TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 10,
              "CUDA tensors need PyTorch 2.10 or later");

inline constexpr at::DeviceType gpu_type = at::kCUDA;

inline cudaStream_t current_stream(at::Device device) {
    return c10::cuda::getCurrentCUDAStream(device.index());
}

/// It waits for the stream.
inline at::Tensor to_host(const at::Tensor& tensor) { return tensor.cpu(); }

/// Sets `sums`, which are floats, to `a` times `b` plus `beta` times themselves. The factors hold bfloat16.
inline void add_widened_product(at::Tensor& sums, const at::Tensor& a, const at::Tensor& b, int beta) {
    at::addmm_out(sums, sums, a, b, at::kFloat, beta);
}

}  // namespace xloss::detail::libtorch
