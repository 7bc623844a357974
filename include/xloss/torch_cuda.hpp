#pragma once

// <xloss/torch.hpp>, whose losses and operators then take CUDA tensors too.

#include <xloss/cuda.hpp>

#if defined(XLOSS_DEVICE)
#include <xloss/torch.hpp>

#include <xloss/torch/cuda/loss.hpp>

namespace xloss {

template <detail::loss_operators::a_loss Loss>
struct detail::libtorch::device_for<Loss> : std::type_identity<cuda_device> {};

namespace cuda {

/// Waits for the current device, and throws the error of any call on CUDA tensors that has not been reported.
inline void check_errors() { detail::gpu::mailboxes::check(/*waits=*/true); }

}  // namespace cuda
}  // namespace xloss
#endif
