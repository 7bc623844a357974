#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include <xloss/cuda/queue.hpp>
#include <xloss/cuda/report.hpp>
#include <xloss/support/float_environment.hpp>

namespace xloss {

namespace detail::gpu {

inline std::uint64_t calls_on(std::span<cuda::queue> queues) {
    std::uint64_t total = 0;
    for (cuda::queue& q : queues) total += state_of(q).calls;
    return total;
}

struct pending_result {
    pending_share pending;
    std::span<cuda::queue> queues;
    std::uint64_t calls;  ///< how many had run on them, this one included

    /// Waits for the kernels, and makes the checks that needed their results.
    share read() const {
        if (calls_on(queues) != calls) {
            fail<std::logic_error>(
                "this result is gone, because a later call ran on its queue. Read it before that "
                "call, or give each call a queue of its own: queues may share a stream");
        }
        // It copies on the first queue's stream, which the others have joined.
        const queue_state& first = state_of(queues.front());
        const device_scope current(first.device);
        std::vector<call_results> found(queues.size());
        for (std::size_t i = 0; i < found.size(); ++i)
            first.download(state_of(queues[i]).results, std::span(&found[i], 1));
        return pending.complete(found);
    }
};

}  // namespace detail::gpu

namespace cuda {

/// The result of a call that may not have run yet. `T` is what the call returns on host arrays: a `double`,
/// a `share`, or nothing under `NONE`. Its queues must outlive it.
template <class T>
class future {
public:
    explicit future(const detail::gpu::pending_result& pending) : pending_(pending) {}

    /// Waits for the stream, and throws if the call met a bad label, weight, element or divisor. For a call
    /// that was captured, it gives the result of the graph's latest launch on that stream.
    [[gnu::noinline]] T get() const {
        const detail::default_environment environment;
        [[maybe_unused]] const share whole = pending_.read();
        if constexpr (std::is_same_v<T, share>) return whole;
        if constexpr (std::is_same_v<T, double>) return whole.part().value();
    }

private:
    detail::gpu::pending_result pending_;
};

}  // namespace cuda
}  // namespace xloss
