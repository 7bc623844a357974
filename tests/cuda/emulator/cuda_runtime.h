#pragma once

#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <type_traits>
#include <utility>
#include <vector>

#include "intrinsics.hpp"

// The part of the CUDA runtime that the library and its tests call, for three devices whose memory is the
// host's. Devices 0 and 1 are peers. Work runs as it is enqueued, on any stream, so events have nothing to
// order.

#define XLOSS_EMULATED

enum cudaError_t {
    cudaSuccess,
    cudaErrorInvalidConfiguration,
    cudaErrorStreamCaptureUnsupported,
    cudaErrorPeerAccessAlreadyEnabled
};
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeDevice };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDefault };
enum {
    cudaDevAttrMaxSharedMemoryPerBlockOptin,
    cudaEventDisableTiming,
    cudaFuncAttributeMaxDynamicSharedMemorySize,
    cudaLaunchAttributeClusterDimension,
    cudaHostAllocPortable,
    cudaHostAllocMapped
};
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed };

struct CUstream_st {
    int device;
};

using cudaStream_t = CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaGraph_t = std::vector<std::function<void()>>*;
using cudaGraphExec_t = cudaGraph_t;

inline CUstream_st per_thread_stream{};
inline const cudaStream_t cudaStreamPerThread = &per_thread_stream;

struct cudaPointerAttributes {
    cudaMemoryType type;
    int device;
};

struct cudaFuncAttributes {
    std::size_t sharedSizeBytes = 4096;
    int maxDynamicSharedSizeBytes = 48 * 1024 - 4096;
    int ptxVersion = 90;
};

struct cudaLaunchAttribute {
    int id;
    struct {
        dim3 clusterDim;
    } val;
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    std::size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute* attrs;
    unsigned numAttrs;
};

namespace emulator {

inline constexpr std::size_t max_parameter_bytes = 4096;

inline std::mutex lock;                ///< replicas enqueue from several threads
inline cudaGraph_t capture = nullptr;  ///< while it is set, it takes the work of all streams

inline std::atomic<int> waits = 0;  ///< how often the host has waited

inline thread_local int current_device = 0;
inline std::set<int> selected_devices;                  ///< selecting one creates a context on it
inline std::set<std::pair<int, int>> enabled_accesses;  ///< by one device, to another
inline std::map<const void*, int> allocations;          ///< the device of each, by its start

/// The limit on dynamic shared memory that this host thread has last raised, and for which kernel.
inline thread_local std::pair<const void*, int> raised;

cudaError_t enqueue(auto work) {
    const std::scoped_lock held(lock);
    capture != nullptr ? capture->push_back(work) : work();
    return cudaSuccess;
}

/// Enqueues a grid, each thread of which calls `run` on a copy of the `closure`. Its type is erased by hand,
/// since a `std::function` for each kernel is slow to compile.
inline cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, const void* closure,
                          std::size_t size, void (*run)(const void*)) {
    const int limit = raised.first == kernel ? raised.second : cudaFuncAttributes{}.maxDynamicSharedSizeBytes;
    if (std::cmp_greater(config.dynamicSmemBytes, limit) || config.numAttrs != 0)
        return cudaErrorInvalidConfiguration;
    struct {
        alignas(std::max_align_t) std::byte bytes[max_parameter_bytes];
    } copy;
    std::memcpy(copy.bytes, closure, size);
    return enqueue([=] {
        run_grid(config.gridDim, config.blockDim, config.dynamicSmemBytes, [&] { run(copy.bytes); });
    });
}

/// The status of a call that allocates or waits.
inline cudaError_t unless_capturing() {
    return capture == nullptr ? cudaSuccess : cudaErrorStreamCaptureUnsupported;
}

template <class T>
cudaError_t answer(T* place, std::type_identity_t<T> value) {
    *place = value;
    return cudaSuccess;
}

}  // namespace emulator

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t status) {
    return status == cudaErrorInvalidConfiguration ? "invalid configuration"
                                                   : "not permitted during a capture";
}

inline cudaError_t cudaGetDeviceCount(int* count) { return emulator::answer(count, 3); }
inline cudaError_t cudaGetDevice(int* device) { return emulator::answer(device, emulator::current_device); }
inline cudaError_t cudaSetDevice(int device) {
    const std::scoped_lock held(emulator::lock);
    emulator::selected_devices.insert(device);
    return emulator::answer(&emulator::current_device, device);
}
inline cudaError_t cudaDeviceCanAccessPeer(int* possible, int device, int peer) {
    return emulator::answer(possible, device + peer == 1);
}
inline cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
    const std::scoped_lock held(emulator::lock);
    const bool is_new = emulator::enabled_accesses.emplace(emulator::current_device, peer).second;
    return is_new ? cudaSuccess : cudaErrorPeerAccessAlreadyEnabled;
}
inline cudaError_t cudaDeviceGetAttribute(int* value, int, int) {
    return emulator::answer(value, emulator::max_shared_bytes);
}

inline cudaError_t cudaStreamCreate(cudaStream_t* stream) {
    return emulator::answer(stream, new CUstream_st{emulator::current_device});
}
inline cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    delete stream;
    return cudaSuccess;
}
inline cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
    return emulator::answer(device, stream != nullptr ? stream->device : emulator::current_device);
}
inline cudaError_t cudaStreamSynchronize(cudaStream_t) {
    ++emulator::waits;
    return emulator::unless_capturing();
}
inline cudaError_t cudaDeviceSynchronize() { return cudaStreamSynchronize(nullptr); }
inline cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, int) {
    return emulator::answer(event, nullptr);
}
inline cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }

template <class T>
cudaError_t cudaMalloc(T** memory, std::size_t bytes) {
    *memory = static_cast<T*>(std::malloc(bytes));
    const std::scoped_lock held(emulator::lock);
    emulator::allocations[*memory] = emulator::current_device;
    return emulator::unless_capturing();
}
template <class T>
cudaError_t cudaMallocManaged(T** memory, std::size_t bytes) {
    return cudaMalloc(memory, bytes);
}
inline cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned) {
    return emulator::answer(memory, std::memset(std::malloc(bytes), 0xff, bytes));
}
inline cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }
inline cudaError_t cudaFree(void* memory) {
    const std::scoped_lock held(emulator::lock);
    emulator::allocations.erase(memory);
    std::free(memory);
    return emulator::unless_capturing();
}
/// The memory starts as NaN. A graph keeps what was allocated while it was captured.
inline cudaError_t cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t) {
    return emulator::answer(memory, std::memset(std::malloc(bytes), 0xff, bytes));
}
inline cudaError_t cudaFreeAsync(void* memory, cudaStream_t) {
    return emulator::enqueue([kept = std::shared_ptr<void>(memory, std::free)] {});
}
inline cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* memory) {
    const std::scoped_lock held(emulator::lock);
    const auto next = emulator::allocations.upper_bound(memory);
    if (next == emulator::allocations.begin()) return emulator::answer(attributes, {});
    return emulator::answer(attributes, {cudaMemoryTypeDevice, std::prev(next)->second});
}
inline cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind) {
    std::memcpy(to, from, bytes);
    return emulator::unless_capturing();
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
    return emulator::enqueue([=] { std::memcpy(to, from, bytes); });
}
inline cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t bytes, cudaStream_t) {
    return emulator::enqueue([=] { std::memset(to, byte, bytes); });
}

inline cudaError_t cudaStreamBeginCapture(cudaStream_t, int) {
    return emulator::answer(&emulator::capture, new std::vector<std::function<void()>>);
}
inline cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
    return emulator::answer(graph, std::exchange(emulator::capture, nullptr));
}
inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph) {
    return emulator::answer(ready, graph);
}
inline cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t) {
    for (const auto& work : *ready) work();
    return cudaSuccess;
}
inline void cudaGraphExecDestroy(cudaGraphExec_t) {}
inline void cudaGraphDestroy(cudaGraph_t graph) { delete graph; }

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel*) {
    return emulator::answer(attributes, {});
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, int, int bytes) {
    return emulator::answer(&emulator::raised, {reinterpret_cast<const void*>(kernel), bytes});
}

template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialClusterSize(int* blocks, Kernel*, const cudaLaunchConfig_t*) {
    return emulator::answer(blocks, 1);
}

template <class... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const std::type_identity_t<Parameters>&... arguments) {
    const auto thread = [=] { kernel(arguments...); };
    static_assert(std::is_trivially_copyable_v<decltype(thread)> &&
                  sizeof thread <= emulator::max_parameter_bytes);
    return emulator::launch(*config, reinterpret_cast<const void*>(kernel), &thread, sizeof thread,
                            [](const void* copy) { (*static_cast<decltype(&thread)>(copy))(); });
}
