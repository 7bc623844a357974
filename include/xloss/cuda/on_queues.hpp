#pragma once

#include <algorithm>
#include <span>

#include <xloss/cuda/back_end.hpp>
#include <xloss/cuda/future.hpp>

namespace xloss::detail::gpu {

/// The back end of a call on queues. The other streams fork from the first and join it again, so that to the
/// caller the whole is work on that one stream.
class queues_back_end final : public device_back_end {
public:
    /// `queues` has one for each replica of a strategy, and otherwise one.
    queues_back_end(const device_kernels& kernels, const double* numbers, std::span<cuda::queue> queues)
        : device_back_end(kernels, numbers), queues_(queues) {}

    pending_result enqueue(call& c) {
        const bool has_values = std::ranges::count(c.arrays, role::out, &parameter_name::is) != 0;
        returns_share = !has_values && (c.where.step != nullptr || c.where.replica != nullptr);
        const pending_share pending = device_back_end::enqueue(c);
        for (cuda::queue& other : queues_.subspan(1)) {
            state_of(other).record();
            state_of(queues_.front()).await(state_of(other));
        }
        return {pending, queues_, calls_on(queues_)};
    }

    void bind(const checked_call& batch) override {
        device_back_end::bind(batch);
        const execution_context& where = batch.described.where;
        if (where.strategy != nullptr && where.strategy->replicas() != queues_.size()) {
            fail("on has ", queues_.size(), " queues, but there are ", where.strategy->replicas(),
                 " replicas: each needs its own");
        }
        if (queues_.size() > 1) state_of(queues_.front()).record();
        for (cuda::queue& other : queues_.subspan(1)) state_of(other).await(state_of(queues_.front()));
    }

    void run(const communicator& replica, row_range rows, const scaling& by,
             exact_accumulator& /*sum*/) const override {
        queue_state& on = state_of(queues_[queues_.size() == 1 ? 0 : replica.index()]);
        // A worker keeps its device, because going back would create a context on device 0.
        if (queues_.size() > 1 && replica.index() > 0) select_device(on.device);
        const device_scope current(on.device);
        for (const array_argument& array : batch().described.arrays) {
            if (has_several_devices() && !array.stays_on_host) enable_access(on.device, array.rows.data);
        }
        ++on.calls;
        run_on(on, replica, rows, by);
    }

private:
    std::span<cuda::queue> queues_;
};

}  // namespace xloss::detail::gpu
