#pragma once

#include <cstddef>
#include <span>

#include <xloss/cuda/queue.hpp>
#include <xloss/strategy/mirrored.hpp>

// Replicas whose streams wait for each other. Their threads meet only to order what they enqueue, so the host
// never waits for a device, and never sees a counted divisor.

namespace xloss::detail::gpu {

/// Every replica's queue. Rosters that each name one add up to the whole.
struct roster {
    const queue_state* queues[max_replicas]{};

    roster& operator+=(const roster& other) {
        for (std::size_t i = 0; i < max_replicas; ++i) {
            if (other.queues[i] != nullptr) queues[i] = other.queues[i];
        }
        return *this;
    }
};

/// A collective: a barrier between the replicas' streams.
template <class Replica>
roster meet(const Replica& replica, const queue_state& mine) {
    roster own;
    own.queues[replica.index()] = &mine;
    mine.record();
    const roster all = replica.sum(own);
    for (std::size_t other = 0; other < replica.count(); ++other) {
        if (other == replica.index()) continue;
        if (all.queues[other] == &mine)
            fail("replicas ", replica.index(), " and ", other, " passed the same queue; each needs its own");
        mine.await(*all.queues[other]);
    }
    return replica.sum(own);  // no event is recorded again until all have waited for it
}

/// A collective: enqueues a copy of every replica's `count` into this one's `counts`.
template <class Replica>
void exchange_counts(const Replica& replica, const queue_state& mine) {
    if (replica.count() > max_replicas) {
        fail("a divisor is counted over at most ", max_replicas, " streams, and there are ", replica.count());
    }
    const roster all = meet(replica, mine);
    for (std::size_t other = 0; other < replica.count(); ++other) {
        check(cudaMemcpyAsync(&mine.memory->counts[other], &all.queues[other]->memory->own.count,
                              sizeof(result_buffer), cudaMemcpyDefault, mine.stream),
              "copying a replica's count");
    }
    meet(replica, mine);  // no count is overwritten until all have copied it
}

/// Calls `step(replica, queue)` on each replica. The other streams start after what the first holds and the
/// first waits for them, so to the caller the whole is work on that one stream.
template <class Step>
void run_joined(strategy::mirrored& replicas, std::span<cuda::queue> queues, Step step) {
    if (queues.size() != replicas.size()) {
        fail("on has ", queues.size(), " queues, but there are ", replicas.size(),
             " replicas: each needs its own");
    }
    const queue_state& first = state_of(queues.front());
    first.record();
    for (cuda::queue& other : queues.subspan(1)) state_of(other).await(first);
    replicas.run([&](auto& replica) { step(replica, queues[replica.index()]); });
    for (cuda::queue& other : queues.subspan(1)) {
        state_of(other).record();
        first.await(state_of(other));
    }
}

}  // namespace xloss::detail::gpu
