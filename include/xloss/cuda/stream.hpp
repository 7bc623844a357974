#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

#include <xloss/call/checked_call.hpp>
#include <xloss/cuda/device/across_rows.hpp>
#include <xloss/cuda/device/threads.hpp>
#include <xloss/cuda/runtime.hpp>

// What a call needs of the place where it runs. A queue provides it, and so does PyTorch.

namespace xloss::detail::gpu {

/// What a call leaves in device memory. It starts as zeros, and may serve one call after another.
struct call_results {
    result_buffer result;
    result_buffer count;  ///< this replica's part of the divisor, and the errors that weighing found
    result_buffer total;  ///< the sum of the replicas' counts
};

/// Accumulators as the integers that replicas exchange.
inline std::span<word> words_of(std::span<binned_accumulator> sums) {
    return {reinterpret_cast<word*>(sums.data()), sums.size_bytes() / sizeof(word)};
}

/// The products that stand for some of a call's arrays, a tile of rows at a time.
class device_heads {
public:
    virtual std::size_t tile_rows() const = 0;

    /// A row-major tile for some rows of a product, which holds them if it `reads`. A row is dead if its
    /// entry of `weights` is 0.
    virtual void* open(const parameter_name& product, std::size_t first, std::size_t count, bool reads,
                       const float* weights) = 0;

    /// Multiplies back the gradient that a kernel has written over that tile.
    virtual void close(const parameter_name& product) = 0;

protected:
    ~device_heads() = default;
};

/// Memory that stays valid for the work enqueued while it is held.
using device_memory = std::shared_ptr<void>;

/// One replica's stream. Its device must be current, and nothing here waits for it.
class device_stream {
public:
    int device = 0;
    call_results* results = nullptr;
    device_heads* heads = nullptr;

    // These lie on the device, if they are set. The first two take the place of those in the call's step.
    const double* divisor = nullptr;
    std::span<const double> statistics;
    const float* upstream = nullptr;  ///< a further factor of the gradients

    virtual cudaStream_t stream() const = 0;
    virtual device_memory allocate(std::size_t bytes) const = 0;

    /// A collective: combines the replicas' `words`, and writes them `to` there or elsewhere.
    virtual void all_reduce(const communicator& replica, std::span<word> words, combine how,
                            word* to) const = 0;

    template <class... Parameters>
    void launch(dim3 blocks, unsigned threads, void (*kernel)(Parameters...),
                const std::type_identity_t<Parameters>&... arguments) const {
        cudaLaunchConfig_t config{};
        config.gridDim = blocks;
        config.blockDim = threads;
        config.stream = stream();
        check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
    }

    /// Enqueues `task(i)` for each i below `count`.
    template <class Task>
    void run(const Task& task, std::size_t count) const {
        constexpr std::size_t threads = 128;
        if (count != 0)
            launch(at_most(ceil_div(count, threads), max_grid_height), threads, run_tasks<Task>, task, count);
    }

    void clear(void* memory, std::size_t bytes) const {
        if (bytes != 0) check(cudaMemsetAsync(memory, 0, bytes, stream()), "clearing memory");
    }

    /// Copies to the host, and so does wait.
    template <class T>
    void download(const T* from, std::span<T> to) const {
        if (to.empty()) return;
        check(cudaMemcpyAsync(to.data(), from, to.size_bytes(), cudaMemcpyDefault, stream()),
              "reading a result");
        check(cudaStreamSynchronize(stream()), "waiting for a result");
    }

protected:
    ~device_stream() = default;
};

}  // namespace xloss::detail::gpu
