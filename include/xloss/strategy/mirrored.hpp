#pragma once

#include <concepts>

#include <xloss/strategy/local_replicas.hpp>
#include <xloss/strategy/thread_replica.hpp>

namespace xloss::strategy {

/// Replicas that are persistent threads of this process. There may be more of them than cores. A child
/// made by `fork` starts its own at its first `run`.
class mirrored : public detail::local_replicas {
public:
    using replica = detail::thread_replica<mirrored, detail::no_peers>;

    explicit mirrored(std::integral auto replicas)
        : local_replicas(placement(at_least_one("mirrored", replicas))) {}

    /// Calls `step(replica)` on all replicas at once and waits for them, without allocating. The caller is
    /// replica 0, and the others take its floating-point environment. Calls from several threads take turns.
    ///
    /// If replicas throw, so does `run`, with the exception of the lowest. It also throws if one returns
    /// while others wait in a collective. Either way none is left waiting, and the strategy stays usable.
    template <detail::step_for<replica> Step>
    void run(Step&& step) {
        run_threads<replica>(step, detail::no_peers{});
    }
};

}  // namespace xloss::strategy
