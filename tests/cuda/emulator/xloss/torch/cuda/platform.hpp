#pragma once

#include <ATen/core/Tensor.h>

#include <cuda_runtime.h>

// PyTorch's CPU stands in for its GPU, so all tensors go to the emulated kernels.

namespace xloss::detail::libtorch {

inline constexpr at::DeviceType gpu_type = at::kCPU;

inline cudaStream_t current_stream(at::Device /*device*/) { return nullptr; }

inline at::Tensor to_host(const at::Tensor& tensor) {
    cudaStreamSynchronize(nullptr);
    return tensor.clone();
}

inline void add_widened_product(at::Tensor& sums, const at::Tensor& a, const at::Tensor& b, int beta) {
    TORCH_CHECK(a.scalar_type() == at::kBFloat16 && b.scalar_type() == at::kBFloat16);
    sums.addmm_(a.to(at::kFloat), b.to(at::kFloat), beta);
}

}  // namespace xloss::detail::libtorch
