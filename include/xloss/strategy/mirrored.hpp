#pragma once

#include <concepts>

#include <xloss/strategy/thread_replica.hpp>
#include <xloss/strategy/thread_strategy.hpp>

namespace xloss::strategy {

/// Replicas that are persistent threads of this process. There may be more of them than cores. A child
/// made by `fork` starts its own at its first `run`.
class mirrored : public detail::thread_strategy {
public:
    using replica = detail::thread_replica<mirrored, detail::single_process>;

    explicit mirrored(std::integral auto threads) : thread_strategy({at_least_one("mirrored", threads)}, 0) {}

    /// Calls `step(replica)` on all replicas at once and waits for them, without allocating. The caller is
    /// replica 0, and the others take its floating-point environment. Calls from several threads take turns.
    ///
    /// If replicas throw, so does `run`, with the exception of the lowest. It also throws if one returns
    /// while others wait in a collective. Either way none is left waiting, and the strategy stays usable.
    template <detail::step_for<replica> Step>
    void run(Step&& step) {
        run_threads<replica>(step, peers());
    }

    /// The processes, for collectives between runs.
    static const detail::process_group& peers() { return detail::single_device; }
};

}  // namespace xloss::strategy
