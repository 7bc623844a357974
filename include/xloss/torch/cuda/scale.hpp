#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <xloss/cuda/device/scalar.hpp>
#include <xloss/torch/cuda/stream.hpp>

// The backward pass of a loss whose gradients came with its value.

namespace xloss::detail::gpu {

/// Multiplies elements that start on a vector's boundary. A 0 stays 0, and a factor of 1 touches no memory.
template <class T>
__global__ void scale_elements(T* elements, std::size_t count, const float* factor) {
    const float by = *factor;
    if (by == 1) return;
    const auto scale = [by](T& x) {
        const float wide = widen(x);
        x = narrow<T>(wide == 0 ? wide : wide * by);
    };

    constexpr std::size_t step = vector_bytes / sizeof(T);
    struct alignas(vector_bytes) vector {
        T lanes[step];
    };
    const std::size_t first = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    for (std::size_t i = first; i < count / step; i += std::size_t{gridDim.x} * blockDim.x) {
        vector next = reinterpret_cast<vector*>(elements)[i];
#pragma unroll
        for (T& x : next.lanes) scale(x);
        reinterpret_cast<vector*>(elements)[i] = next;
    }
    if (first < count % step) scale(elements[count - 1 - first]);
}

}  // namespace xloss::detail::gpu

namespace xloss::detail::libtorch {

/// A `device_scaler`. A float16 gradient never comes with its value.
inline bool scale_on_gpu(const at::Tensor& gradient, const at::Tensor& factor) {
    void* const data = gradient.mutable_data_ptr();
    if (!gradient.is_non_overlapping_and_dense() ||
        reinterpret_cast<std::uintptr_t>(data) % gpu::vector_bytes != 0 ||
        factor.device() != gradient.device() || factor.scalar_type() != at::kFloat)
        return false;
    const auto launch = [&]<class T>(T* elements) {
        // Enough blocks to fill a card, and few enough to end at once if the factor is 1.
        constexpr std::size_t threads = 256, most_blocks = 2048;
        const auto count = static_cast<std::size_t>(gradient.numel());
        const std::size_t blocks = std::min(count * sizeof(T) / gpu::vector_bytes / threads + 1, most_blocks);
        torch_stream(gradient.device())
            .launch(static_cast<unsigned>(blocks), threads, gpu::scale_elements<T>, elements, count,
                    factor.const_data_ptr<float>());
    };
    if (gradient.scalar_type() == at::kFloat) launch(static_cast<float*>(data));
    if (gradient.scalar_type() == at::kBFloat16) launch(static_cast<bfloat16*>(data));
    return gradient.scalar_type() == at::kFloat || gradient.scalar_type() == at::kBFloat16;
}

}  // namespace xloss::detail::libtorch
