#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <thread>
#include <type_traits>

#include <xloss/call/keywords.hpp>
#include <xloss/cuda/stream.hpp>

namespace xloss {

namespace detail::gpu {

inline constexpr std::size_t max_replicas = 64;

/// The device memory of a queue.
struct workspace {
    call_results own;
    word gathered[max_replicas * sizeof(result_buffer::halves) /
                  sizeof(word)];  ///< room for each replica's count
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

struct queue_state final : device_stream {
    cudaStream_t handle = nullptr;
    std::optional<std::thread::id> only_thread;  ///< the one in which a per-thread handle means this stream
    owned<cudaStream_t, cudaStreamDestroy> own_stream;
    owned<cudaEvent_t, cudaEventDestroy> event;
    owned<workspace*, cudaFree> memory;
    std::atomic<std::uint64_t> calls = 0;

    cudaStream_t stream() const override {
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

    device_memory allocate(std::size_t bytes) const override {
        void* made = nullptr;
        check(cudaMallocAsync(&made, bytes, stream()), "allocating a call's temporaries");
        return {made, [on = handle](void* unused) { cudaFreeAsync(unused, on); }};
    }

    /// The replicas are threads. They meet to order what they enqueue, and their streams wait for each
    /// other's events. Each copies all the replicas' words, and combines them.
    void all_reduce(const communicator& replica, std::span<word> words, combine how,
                    word* to) const override {
        const std::size_t count = replica.count(), length = words.size();
        if (count > max_replicas)
            fail("at most ", max_replicas, " streams exchange their sums, and there are ", count);
        struct {
            const queue_state* queue;
            std::span<word> words;
        } all[max_replicas]{};
        const auto barrier = [&] { replica.barrier<queue_state>("a loss's sum on the device"); };
        const auto await_others = [&] {
            for (std::size_t other = 0; other < count; ++other) {
                if (other == replica.index()) continue;
                if (all[other].queue == this)
                    fail("replicas ", replica.index(), " and ", other,
                         " passed the same queue; each needs its own");
                if (all[other].words.size() != length)
                    fail("replicas ", replica.index(), " and ", other, " have rows of different widths");
                await(*all[other].queue);
            }
            barrier();  // No event is recorded again until all have waited for it.
        };

        std::size_t offsets[max_replicas + 1];
        std::iota(offsets, offsets + count + 1, 0U);
        all[replica.index()] = {this, words};
        record();
        replica.all_gather(std::span(all, count), std::span(offsets, count + 1));
        await_others();
        const bool fits = count * words.size_bytes() <= sizeof memory->gathered;
        const device_memory larger = fits ? nullptr : allocate(count * words.size_bytes());
        word* const gathered = fits ? memory->gathered : static_cast<word*>(larger.get());
        for (std::size_t other = 0; other < count; ++other) {
            check(cudaMemcpyAsync(gathered + other * length, all[other].words.data(), words.size_bytes(),
                                  cudaMemcpyDefault, stream()),
                  "copying a replica's sums");
        }
        // No stream overwrites its words until all have copied them.
        record();
        barrier();
        await_others();
        run(combine_words{gathered, length, count, how, to}, length);
    }
};

}  // namespace detail::gpu

namespace cuda {

/// A CUDA stream, and the 42 KB of device memory in which a call on it leaves its result. Constructing one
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
        state_->results = &memory->own;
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
