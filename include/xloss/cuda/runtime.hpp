#pragma once

#include <stdexcept>

#include <cuda_runtime.h>

#include <xloss/support/fail.hpp>

// The CUDA runtime's errors, its current device, and one device's access to another's memory.

namespace xloss::detail::gpu {

/// Throws `std::runtime_error` if a call of the CUDA runtime failed.
inline void check(cudaError_t status, const char* doing) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or the caller's next check would report it again
    fail<std::runtime_error>("CUDA failed while ", doing, ": ", cudaGetErrorString(status));
}

inline void select_device(int device) { check(cudaSetDevice(device), "selecting a device"); }

/// Makes a device current for as long as it lives.
class device_scope {
public:
    explicit device_scope(int device) : device_(device) {
        check(cudaGetDevice(&before_), "asking for the current device");
        if (before_ != device_) select_device(device_);
    }
    ~device_scope() {
        if (before_ != device_) cudaSetDevice(before_);
    }
    device_scope(const device_scope&) = delete;
    device_scope& operator=(const device_scope&) = delete;

private:
    int device_, before_ = 0;
};

inline bool has_several_devices() {
    static const bool several = [] {
        int count = 0;
        check(cudaGetDeviceCount(&count), "counting the devices");
        return count > 1;
    }();
    return several;
}

/// Lets the kernels of `device`, which must be current, use `memory`. Throws if they cannot.
inline void enable_access(int device, const void* memory) {
    cudaPointerAttributes owner{};
    check(cudaPointerGetAttributes(&owner, memory), "asking for an array's device");
    if (owner.type != cudaMemoryTypeDevice || owner.device == device) return;
    int possible = 0;
    check(cudaDeviceCanAccessPeer(&possible, device, owner.device), "asking for peer access");
    if (possible == 0) {
        fail("a queue is on device ", device, ", which has no peer access to an array on device ",
             owner.device, ". Give each replica its shard on its own device");
    }
    const cudaError_t status = cudaDeviceEnablePeerAccess(owner.device, 0);
    status == cudaErrorPeerAccessAlreadyEnabled ? static_cast<void>(cudaGetLastError())  // clears that status
                                                : check(status, "enabling peer access");
}

}  // namespace xloss::detail::gpu
