#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>

#include <xloss/cuda/queue.hpp>
#include <xloss/loss/faults.hpp>
#include <xloss/loss/geometry.hpp>
#include <xloss/reduction/policies.hpp>
#include <xloss/reduction/share.hpp>

namespace xloss {

namespace detail::gpu {

/// What the host knows of a call.
struct call_record {
    geometry batch;
    const input_role* inputs;
    normaliser step;  ///< but for its divisor
    divisor by;
    bool counted_on_device;
};

/// The way to a call's result.
class receipt {
public:
    receipt(std::span<cuda::queue> queues, const call_record& call)
        : queues_(queues), call_(call), calls_(calls()) {}

    share read() const {
        if (calls() != calls_) {
            fail<std::logic_error>(
                "this result is gone, because a later call ran on its queue. Read it before that "
                "call, or give each call a queue of its own: queues may share a stream");
        }
        partial_loss part;
        exact_accumulator counted;
        normaliser step = call_.step;
        for (cuda::queue& q : queues_) {
            const call_results found = download(state_of(q));
            if (const auto bad = found.result.latest().first_error()) raise(*bad);
            found.result.latest().add_to(part.sum);
            found.count.latest().add_to(counted);
            step.divisor = std::bit_cast<double>(found.result.latest().maxima[binned_accumulator::divisor]);
        }
        part.counted = call_.counted_on_device ? counted.value() : static_cast<double>(call_.batch.rows);
        part.rows = call_.batch.rows;
        if (call_.by == divisor::weight) part.slack = 1e-6;  // the device multiplies weights in float
        check_divisor<float>(step.divisor);
        return {part, step};
    }

private:
    std::uint64_t calls() const {
        std::uint64_t total = 0;
        for (cuda::queue& q : queues_) total += state_of(q).calls;
        return total;
    }

    /// Through the first queue's stream, which the others have joined.
    call_results download(const queue_state& source) const {
        const queue_state& first = state_of(queues_.front());
        const device_scope here(first.device);
        call_results copy;
        check(cudaMemcpyAsync(&copy, &source.memory->own, sizeof copy, cudaMemcpyDefault, first.stream),
              "reading a result");
        check(cudaStreamSynchronize(first.stream), "waiting for a result");
        return copy;
    }

    [[noreturn]] void raise(const input_error& bad) const {
        const row_of row{call_.batch, bad.row};
        const char* const input = call_.inputs[bad.input].name;
        const float number = std::bit_cast<float>(static_cast<std::uint32_t>(bad.bits));
        switch (bad.what) {
            case input_error::cause::class_weight: fail_class_weight(number, bad.row);
            case input_error::cause::weight: fail_weight("weight", number, row);
            case input_error::cause::product: fail_weight("weight times class_weight", number, row);
            case input_error::cause::label:
                fail_label(input, std::to_string(static_cast<std::int64_t>(bad.bits)), row);
            default: fail_probability(input, number, row);
        }
    }

    std::span<cuda::queue> queues_;
    call_record call_;
    std::uint64_t calls_;
};

}  // namespace detail::gpu

namespace cuda {

/// The result of a call that may not have run yet. `T` is what the call returns on host arrays: a `double`,
/// a `share`, or nothing under `NONE`. Its queues must outlive it.
template <class T>
class future {
public:
    explicit future(const detail::gpu::receipt& from) : from_(from) {}

    /// Waits for the stream, and throws if the call met a bad label, weight or element. For a call that was
    /// captured, it gives the result of the graph's latest launch on that stream.
    T get() const {
        [[maybe_unused]] const share whole = from_.read();
        if constexpr (std::is_same_v<T, share>) return whole;
        if constexpr (std::is_same_v<T, double>) return whole.part().value();
    }

private:
    detail::gpu::receipt from_;
};

}  // namespace cuda
}  // namespace xloss
