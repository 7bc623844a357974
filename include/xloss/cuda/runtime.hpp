#pragma once

#include <stdexcept>

#include <cuda_runtime.h>

#include <xloss/support/fail.hpp>

namespace xloss::detail::gpu {

/// Throws `std::runtime_error` if a call of the CUDA runtime failed.
inline void check(cudaError_t status, const char* doing) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or the caller's next check would report it again
    fail<std::runtime_error>("CUDA failed while ", doing, ": ", cudaGetErrorString(status));
}

/// Makes a device current for as long as it lives.
class device_scope {
public:
    explicit device_scope(int device) : device_(device) {
        check(cudaGetDevice(&before_), "asking for the current device");
        if (before_ != device_) check(cudaSetDevice(device_), "selecting a device");
    }
    ~device_scope() {
        if (before_ != device_) cudaSetDevice(before_);
    }
    device_scope(const device_scope&) = delete;
    device_scope& operator=(const device_scope&) = delete;

private:
    int device_, before_ = 0;
};

}  // namespace xloss::detail::gpu
