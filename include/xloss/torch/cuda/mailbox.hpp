#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>
#include <string>

#include <xloss/cuda/report.hpp>
#include <xloss/torch/step.hpp>

// Nobody waits for a call on CUDA tensors, so its error cannot be thrown in time. A kernel posts it to a
// mailbox in host memory, where a later call finds it.

namespace xloss::detail::gpu {

/// What the host hands to a kernel, to get it back with an error.
struct call_record {
    static constexpr std::size_t header = libtorch::step_tensor::header;

    word context[sizeof(error_context) / sizeof(word)];
    double step[header];  ///< what `step_tensor::expected` asks of the call's step, or zeros
};

/// Holds a device's first error that the host has not read.
struct mailbox {
    enum : unsigned { empty, filling, full };

    struct message {
        call_record call;
        binned_accumulator result, count;
        double step[call_record::header];
        bool divisors_differ;

        void raise() const {
            libtorch::step_tensor::check(step, call.step);
            if (divisors_differ)
                fail("the ranks have different divisors: all must pass the same global_batch or step");
            std::bit_cast<error_context>(call.context).check(result, &count);
        }
    };

    unsigned state;
    message contents;

    XLOSS_DEVICE void post(const call_record& call, const call_results& found, const double* step,
                           bool divisors_differ) {
        if (atomicCAS(&state, unsigned{empty}, unsigned{filling}) != empty) return;
        contents.call = call;
        contents.result = found.result.latest();
        contents.count = found.count.latest();
        for (std::size_t i = 0; i < call_record::header; ++i)
            contents.step[i] = step != nullptr ? step[i] : 0;
        contents.divisors_differ = divisors_differ;
        __threadfence_system();
        *static_cast<volatile unsigned*>(&state) = full;
    }
};

/// A mailbox for each device, since an atomic operation on host memory is atomic within one device alone.
/// They are never freed, because a graph may hold their addresses.
class mailboxes {
public:
    static mailbox& of(int device) {
        const std::lock_guard lock(mutex_);
        if (all_.empty()) all_ = allocate();
        return all_[static_cast<std::size_t>(std::max(device, 0))];
    }

    static bool has_error() {
        const std::lock_guard lock(mutex_);
        return std::ranges::any_of(all_, is_full);
    }

    /// Throws an error that has been posted, and forgets it. With `waits`, the current device finishes first.
    static void check(bool waits) {
        if (waits && in_use()) gpu::check(cudaDeviceSynchronize(), "waiting for the device");
        const std::lock_guard lock(mutex_);
        for (mailbox& box : all_) {
            if (!is_full(box)) continue;
            const mailbox::message copy = box.contents;
            std::atomic_ref(box.state).store(mailbox::empty, std::memory_order_release);
            try {
                copy.raise();
            } catch (const std::logic_error& error) {
                throw std::invalid_argument(
                    error.what() +
                    std::string(". This comes from an earlier call on a GPU, which returned NaN"));
            }
        }
    }

private:
    static bool is_full(mailbox& box) {
        return std::atomic_ref(box.state).load(std::memory_order_acquire) == mailbox::full;
    }

    static bool in_use() {
        const std::lock_guard lock(mutex_);
        return !all_.empty();
    }

    /// The first call may be one that a graph captures, and only a relaxed capture lets it allocate.
    static std::span<mailbox> allocate() {
        int devices = 0;
        gpu::check(cudaGetDeviceCount(&devices), "counting the devices");
        const auto count = static_cast<std::size_t>(devices);
        cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
        gpu::check(cudaThreadExchangeStreamCaptureMode(&mode), "relaxing a capture");
        void* memory = nullptr;
        const cudaError_t status =
            cudaHostAlloc(&memory, count * sizeof(mailbox), cudaHostAllocPortable | cudaHostAllocMapped);
        cudaThreadExchangeStreamCaptureMode(&mode);
        gpu::check(status, "allocating the memory for errors");
        std::uninitialized_value_construct_n(static_cast<mailbox*>(memory), count);
        return {static_cast<mailbox*>(memory), count};
    }

    static inline std::mutex mutex_;
    static inline std::span<mailbox> all_;
};

}  // namespace xloss::detail::gpu
