#pragma once

// The same losses on an NVIDIA GPU: bind `cuda::view`s, and name a `cuda::queue` with `cuda::on`.

#if !defined(__CUDACC__)
#error "<xloss/cuda.hpp> holds GPU kernels: compile this file with nvcc -std=c++20"
#else
#include <xloss/xloss.hpp>

#include <xloss/cuda/call.hpp>
#endif
