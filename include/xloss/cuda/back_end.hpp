#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>

#include <xloss/cuda/future.hpp>
#include <xloss/cuda/launch.hpp>

// The driver's back end for GPUs. It only enqueues. Replicas' threads meet to order what they enqueue, and
// their streams wait for each other's events, so the host never waits for a device.

namespace xloss::detail::gpu {

/// Rows and columns are numbered in 32 bits, with room to step past the last.
inline constexpr std::size_t max_extent = std::size_t{1} << 31U;

/// A collective: enqueues a copy of every replica's `count` into this one's `counts`.
inline void all_gather_counts(const communicator& replica, const queue_state& mine) {
    const std::size_t count = replica.count();
    if (count > max_replicas)
        fail("a divisor is counted over at most ", max_replicas, " streams, and there are ", count);
    const auto barrier = [&] { replica.barrier<queue_state>("a loss's count of its divisor on the device"); };
    const queue_state* queues[max_replicas]{};
    const auto await_others = [&] {
        for (std::size_t other = 0; other < count; ++other) {
            if (other == replica.index()) continue;
            if (queues[other] == &mine)
                fail("replicas ", replica.index(), " and ", other,
                     " passed the same queue; each needs its own");
            mine.await(*queues[other]);
        }
        barrier();  // No event is recorded again until all have waited for it.
    };

    std::size_t offsets[max_replicas + 1];
    std::iota(offsets, offsets + count + 1, 0U);
    queues[replica.index()] = &mine;
    mine.record();
    replica.all_gather(std::span(queues, count), std::span(offsets, count + 1));
    await_others();
    for (std::size_t other = 0; other < count; ++other) {
        check(cudaMemcpyAsync(&mine.memory->counts[other], &queues[other]->memory->own.count,
                              sizeof(result_buffer), cudaMemcpyDefault, mine.stream()),
              "copying a replica's count");
    }
    // No stream overwrites its count until all have copied it.
    mine.record();
    barrier();
    await_others();
}

/// A formula's kernels for one choice of element types and gradients.
struct device_kernels {
    const signature& formula;
    std::span<const typed_name> inputs;
    const double* numbers;
    void (*launch_loss)(const replica_work&, const divisor_source&);
    void (*launch_count)(const replica_work&);  ///< null if the call's types show that none is needed
};

class device_back_end final : public back_end {
public:
    /// `queues` has one for each replica of a strategy, and otherwise one.
    device_back_end(const device_kernels& kernels, std::span<cuda::queue> queues)
        : back_end(dtype::f32, true), kernels_(kernels), queues_(queues) {}

    /// Enqueues a call. The other streams fork from the first and join it again, so that to the caller the
    /// whole is work on that one stream.
    pending_result enqueue(call& c) {
        drive(c, kernels_.formula, *this);
        for (cuda::queue& other : queues_.subspan(1)) {
            state_of(other).record();
            state_of(queues_.front()).await(state_of(other));
        }
        const double multiplier = c.grad_scale * c.where.peers().gradient_factor();
        return {queues_, calls_on(queues_), shape_, kernels_.inputs, c.result, multiplier, c.by, counts_};
    }

    void bind(const checked_call& batch) override {
        if (std::max(batch.rows, batch.width) > max_extent) {
            fail("a call on a GPU takes at most ", max_extent, " rows or columns, and this has ", batch.rows,
                 " rows of ", batch.width);
        }
        const execution_context& where = batch.described.where;
        if (where.strategy != nullptr && where.strategy->replicas() != queues_.size()) {
            fail("on has ", queues_.size(), " queues, but there are ", where.strategy->replicas(),
                 " replicas: each needs its own");
        }
        batch_ = &batch;
        shape_ = batch;
        // A share says how much its own rows count, even if its divisor is known.
        const bool returns_share =
            batch.out == nullptr && (where.step != nullptr || where.replica != nullptr);
        counts_ = !batch.rows_count_once() && (returns_share || !known_normaliser(batch));

        if (queues_.size() > 1) state_of(queues_.front()).record();
        for (cuda::queue& other : queues_.subspan(1)) state_of(other).await(state_of(queues_.front()));
    }

    /// The host can count only the rows themselves.
    row_count count(row_range rows) const override { return {.rows = rows.size(), .examples = rows.size()}; }

    void run(const communicator& replica, row_range rows, const scaling& by,
             exact_accumulator& /*sum*/) const override {
        queue_state& on = state_of(queues_[queues_.size() == 1 ? 0 : replica.index()]);
        // A worker keeps its device, because going back would create a context on device 0.
        if (queues_.size() > 1 && replica.index() > 0) select_device(on.device);
        const device_scope current(on.device);
        if (has_several_devices()) {
            for (const array_argument& array : batch_->described.arrays)
                enable_access(on.device, array.rows.data);
        }
        const replica_work work{*batch_, kernels_.inputs, kernels_.numbers, rows, on};
        if (counts_) kernels_.launch_count(work);

        divisor_source source;
        if (by.divisor) {
            source = {.known = *by.divisor, .known_scale = static_cast<float>(by.multiplier)};
        } else {
            const auto replicas = static_cast<unsigned>(replica.count());
            if (replicas > 1) all_gather_counts(replica, on);
            const result_buffer* const counts = replicas > 1 ? on.memory->counts : &on.memory->own.count;
            source = {.grad_scale = by.multiplier, .counts = counts, .replicas = replicas};
        }
        ++on.calls;
        kernels_.launch_loss(work, source);
    }

private:
    const device_kernels& kernels_;
    std::span<cuda::queue> queues_;
    const checked_call* batch_ = nullptr;
    geometry shape_;       ///< outlives `batch_`
    bool counts_ = false;  ///< whether the count's kernel runs before the loss's
};

}  // namespace xloss::detail::gpu
