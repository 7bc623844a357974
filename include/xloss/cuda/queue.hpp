#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <type_traits>

#include <xloss/call/keywords.hpp>
#include <xloss/cuda/device/result.hpp>
#include <xloss/cuda/runtime.hpp>

namespace xloss {

namespace detail::gpu {

inline constexpr std::size_t max_replicas = 64;

/// What a call leaves for the host to read.
struct call_results {
    result_buffer result;
    result_buffer count;  ///< this replica's part of the divisor
};

/// The device memory of a queue.
struct workspace {
    call_results own;
    result_buffer counts[max_replicas];  ///< a copy of each replica's
};

template <auto Destroy>
struct destroy_with {
    void operator()(auto* handle) const { Destroy(handle); }
};

template <class Handle, auto Destroy>
using owned = std::unique_ptr<std::remove_pointer_t<Handle>, destroy_with<Destroy>>;

/// Whether a handle names another stream in each thread.
inline bool is_per_thread(cudaStream_t stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    if (stream == nullptr) return true;
#endif
    return stream == cudaStreamPerThread;
}

struct queue_state {
    int device = 0;
    cudaStream_t handle = nullptr;
    std::optional<std::thread::id> only_thread;  ///< the one in which a per-thread handle means this stream
    owned<cudaStream_t, cudaStreamDestroy> own_stream;
    owned<cudaEvent_t, cudaEventDestroy> event;
    owned<workspace*, cudaFree> memory;
    std::atomic<std::uint64_t> calls = 0;

    cudaStream_t stream() const {
        if (only_thread && *only_thread != std::this_thread::get_id()) {
            fail(
                "this queue is on the default stream of another thread, which no other can name. Make it on "
                "a stream from cudaStreamCreate");
        }
        return handle;
    }

    /// Records the event after all the work that the stream has so far.
    void record() const {
        const device_scope current(device);
        check(cudaEventRecord(event.get(), stream()), "recording an event");
    }

    /// Makes the stream, and not the host, wait for the event that `other` last recorded.
    void await(const queue_state& other) const {
        const device_scope current(device);
        check(cudaStreamWaitEvent(stream(), other.event.get()), "waiting for another replica's stream");
    }
};

}  // namespace detail::gpu

namespace cuda {

/// A CUDA stream, and the 41 KB of device memory in which a call on it leaves its result. Constructing one
/// allocates, so do that once. It holds one result at a time: for several, make several queues on one stream.
class queue {
public:
    /// On a new stream of the current device.
    queue() {
        cudaStream_t created = nullptr;
        detail::gpu::check(cudaStreamCreate(&created), "creating a stream");
        state_->own_stream.reset(created);
        prepare(created);
    }

    /// On a stream of the caller's, which must outlive it.
    explicit queue(cudaStream_t existing) { prepare(existing); }

    cudaStream_t stream() const { return state_->handle; }
    int device() const { return state_->device; }

    friend detail::gpu::queue_state& state_of(queue& q) { return *q.state_; }

private:
    void prepare(cudaStream_t chosen) {
        using namespace detail::gpu;
        state_->handle = chosen;
        if (is_per_thread(chosen)) state_->only_thread = std::this_thread::get_id();
        check(cudaStreamGetDevice(chosen, &state_->device), "asking for a stream's device");
        const device_scope current(state_->device);
        cudaEvent_t event = nullptr;
        check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
        state_->event.reset(event);
        workspace* memory = nullptr;
        check(cudaMalloc(&memory, sizeof *memory), "allocating a queue");
        state_->memory.reset(memory);
        check(cudaMemsetAsync(memory, 0, sizeof *memory, chosen), "clearing a queue");
        check(cudaStreamSynchronize(chosen), "clearing a queue");
    }

    std::unique_ptr<detail::gpu::queue_state> state_ = std::make_unique<detail::gpu::queue_state>();
};

}  // namespace cuda

namespace detail::key {
struct on : spelled<"on"> {};
}  // namespace detail::key

namespace cuda {

/// The queue that a call runs on; for a call that shards the batch, an array of one queue for each replica.
inline constexpr detail::keyword<detail::key::on> on{};

}  // namespace cuda
}  // namespace xloss
