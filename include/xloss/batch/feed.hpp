#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>
#include <vector>

#include <xloss/batch/shard.hpp>
#include <xloss/batch/sizes.hpp>
#include <xloss/batch/topology.hpp>

// How input reaches the replicas: input functions, and streams of unknown length.

namespace xloss {

/// What an input function is told: which host or replica it loads for, and how much.
template <class Size>
class feed {
public:
    /// Programs get their feeds from `per_host`, `per_replica` and `feed_for`.
    constexpr feed(global_batch_size global, const topology& where, std::size_t replica)
        : global_(global), where_(where), replica_(replica) {}

    /// This feed's part of a full batch. With fewer entries than replicas it may be 0.
    constexpr Size batch_size() const { return Size(shard(global_.entries()).size()); }
    constexpr global_batch_size global_size() const { return global_; }

    /// This is host `index()` of `count()`, or replica `index()` of `count()` over all hosts.
    constexpr std::size_t index() const { return per_host ? where_.host() : replica_; }
    constexpr std::size_t count() const { return per_host ? where_.hosts() : where_.replicas(); }

    /// This feed's part of `total` things, such as files. The parts of all feeds cover them once.
    constexpr xloss::shard shard(std::size_t total) const {
        return per_host ? where_.host_shard(total) : xloss::shard(total, index(), count());
    }

private:
    static constexpr bool per_host = std::same_as<Size, host_batch_size>;

    global_batch_size global_;
    topology where_;
    std::size_t replica_;
};

using host_feed = feed<host_batch_size>;
using replica_feed = feed<replica_batch_size>;

namespace detail {

template <class Where>
concept topology_source = std::constructible_from<topology, const Where&>;

template <class Feed, class Where, class Input>
constexpr bool can_feed() {
    constexpr bool outside_run = !mere_replica<Where>;
    constexpr bool fits = requires(Input & input, const Feed& given) { input(given); };
    static_assert(outside_run,
                  "per_host and per_replica load for a whole host, so on a replica they would load "
                  "everything once a replica. Give them the strategy, or use xl::feed_for(size, replica).");
    static_assert(fits || !outside_run,
                  "per_host calls its input function with an xl::host_feed, and per_replica with an "
                  "xl::replica_feed. Their batch sizes differ: take the one that matches.");
    return outside_run && fits;
}

}  // namespace detail

/// Calls `input(host_feed)` once, for this host of a strategy or topology, and returns its result.
template <detail::topology_source Where, class Input>
auto per_host(global_batch_size global, const Where& where, Input&& input) {
    if constexpr (detail::can_feed<host_feed, Where, Input>()) {
        const host_feed given(global, where, 0);
        return input(given);
    }
}

/// Calls `input(replica_feed)` for each replica of this host in turn, and returns the results, if there are
/// any, in a `std::vector`.
template <detail::topology_source Where, class Input>
auto per_replica(global_batch_size global, const Where& where, Input&& input) {
    if constexpr (detail::can_feed<replica_feed, Where, Input>()) {
        const topology ours = where;
        const auto call = [&](std::size_t local) {
            const replica_feed given(global, ours, ours.first_replica() + local);
            return input(given);
        };
        if constexpr (std::is_void_v<decltype(call(0))>) {
            for (std::size_t local = 0; local < ours.local_count(); ++local) call(local);
        } else {
            std::vector<decltype(call(0))> results;
            results.reserve(ours.local_count());
            for (std::size_t local = 0; local < ours.local_count(); ++local) results.push_back(call(local));
            return results;
        }
    }
}

/// A replica's own feed, to call an input function on its thread.
replica_feed feed_for(global_batch_size global, const detail::numbered_replica auto& replica) {
    return {global, topology(replica), replica.index()};
}

/// What the replicas together have read for one step of a stream.
struct stream_step {
    std::size_t entries = 0;
    std::size_t empty_replicas = 0;

    /// No replica has anything left.
    constexpr bool ended() const { return entries == 0; }

    constexpr stream_step& operator+=(const stream_step& other) {
        entries += other.entries;
        empty_replicas += other.empty_replicas;
        return *this;
    }
};

/// Lets replicas that read streams of unknown length stop at the same step. Each says how many entries it
/// has for this step, 0 once it has run out, and all get the same answer. It is one collective of 16 bytes.
stream_step poll_stream(const detail::numbered_replica auto& replica, std::size_t entries) {
    return replica.sum(stream_step{entries, entries == 0 ? 1U : 0U});
}

}  // namespace xloss
