#pragma once

// The same losses on an NVIDIA GPU: bind `cuda::view`s, and name a `cuda::queue` with `cuda::on`.

#include <xloss/support/inline.hpp>

#if !defined(XLOSS_DEVICE)
#error "<xloss/cuda.hpp> holds GPU kernels: compile this file with nvcc -std=c++20"
#else
#include <xloss/xloss.hpp>

#include <xloss/cuda/call.hpp>
#endif
