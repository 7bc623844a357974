#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <type_traits>

#include <xloss/call/errors.hpp>
#include <xloss/cuda/queue.hpp>
#include <xloss/support/float_environment.hpp>

namespace xloss {

namespace detail::gpu {

inline std::uint64_t calls_on(std::span<cuda::queue> queues) {
    std::uint64_t total = 0;
    for (cuda::queue& q : queues) total += state_of(q).calls;
    return total;
}

/// What the host knows of a call that it has enqueued.
struct pending_result {
    std::span<cuda::queue> queues;
    std::uint64_t calls;  ///< how many had run on them, this one included
    geometry batch;
    std::span<const typed_name> inputs;
    share known;        ///< lacks the sum, and whatever the device counts
    double multiplier;  ///< of the gradients, before the divisor
    divisor by;
    bool counted_on_device;

    /// Waits for the kernels, and makes the checks that needed their results.
    share read() const {
        if (calls_on(queues) != calls) {
            fail<std::logic_error>(
                "this result is gone, because a later call ran on its queue. Read it before that "
                "call, or give each call a queue of its own: queues may share a stream");
        }
        share whole = known;
        partial_loss& part = whole.part();
        exact_accumulator counted;
        for (cuda::queue& q : queues) {
            const call_results found = download(state_of(q));
            const binned_accumulator& result = found.result.latest();
            if (const auto error = result.first_error()) raise(*error);
            result.add_to(part.sum);
            found.count.latest().add_to(counted);
            part.least_divisor = part.most_divisor =
                std::bit_cast<double>(result.maxima[binned_accumulator::divisor]);
        }
        if (counted_on_device) part.counted = counted.value();
        if (by == divisor::weight) part.slack = 1e-6;  // the device multiplies weights in float
        gradient_multiplier(multiplier, part.most_divisor, real_range(dtype::f32));  // for its checks
        return whole;
    }

private:
    /// Copies on the first queue's stream, which the others have joined.
    call_results download(const queue_state& source) const {
        const queue_state& first = state_of(queues.front());
        const device_scope current(first.device);
        call_results copy;
        check(cudaMemcpyAsync(&copy, &source.memory->own, sizeof copy, cudaMemcpyDefault, first.stream()),
              "reading a result");
        check(cudaStreamSynchronize(first.stream()), "waiting for a result");
        return copy;
    }

    [[noreturn]] void raise(const input_error& error) const {
        const row_of row{batch, error.row};
        const float number = std::bit_cast<float>(static_cast<std::uint32_t>(error.bits));
        switch (error.what) {
            case input_error::cause::class_weight: fail_class_weight(number, error.row);
            case input_error::cause::weight: fail_weight("weight", number, row);
            case input_error::cause::product: fail_weight("weight times class_weight", number, row);
            case input_error::cause::label: fail_label(inputs[error.input], error.bits, row);
            default: fail_probability(inputs[error.input].name, number, row);
        }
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
