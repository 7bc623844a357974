#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>
#include <vector>

#include <xloss/batch/shard.hpp>
#include <xloss/batch/sizes.hpp>
#include <xloss/batch/topology.hpp>

namespace xloss {
namespace detail {
struct feeds;
}

/// What an input function is told: which host or replica it loads for, and how much.
template <class Size>
class feed {
public:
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

    friend detail::feeds;
    constexpr feed(global_batch_size global, const topology& where, std::size_t replica)
        : global_(global), where_(where), replica_(replica) {}

    global_batch_size global_;
    topology where_;
    std::size_t replica_;
};

using host_feed = feed<host_batch_size>;
using replica_feed = feed<replica_batch_size>;

namespace detail {

template <class Where>
concept topology_source = std::constructible_from<topology, const Where&>;

template <class Input, class Feed>
concept input_for = requires(Input& input, const Feed& given) {
    input(given);
};

struct feeds {
    template <class Feed, class Input>
    static auto call(Input& input, global_batch_size global, const topology& where, std::size_t replica) {
        constexpr bool fits = input_for<Input, Feed>;  // a concept in the assertion would explain itself
        if constexpr (fits) {
            const Feed given(global, where, replica);
            return input(given);
        } else {
            static_assert(fits,
                          "xloss: per_host calls its input function with an xl::host_feed, and per_replica "
                          "with an xl::replica_feed. Their batch sizes differ: take the one that matches.");
        }
    }
};

}  // namespace detail

/// Calls `input(host_feed)` once, for this host of a strategy or topology, and returns its result.
template <detail::topology_source Where, class Input>
auto per_host(global_batch_size global, const Where& where, Input&& input) {
    constexpr bool once = !detail::numbered_replica<Where>;
    static_assert(once,
                  "xloss: per_host on a replica would load the host's entries once on each of its replicas. "
                  "Call it with the strategy, outside run, or use per_replica.");
    return detail::feeds::call<host_feed>(input, global, topology(where), 0);
}

/// Calls `input(replica_feed)` for a replica and returns its result. Given a strategy or a topology, calls it
/// for each replica of this host in turn, and returns the results, if there are any, in a `std::vector`.
template <detail::topology_source Where, class Input>
auto per_replica(global_batch_size global, const Where& where, Input&& input) {
    const topology hosts(where);
    const auto call = [&](std::size_t replica) {
        return detail::feeds::call<replica_feed>(input, global, hosts, replica);
    };
    const std::size_t first = hosts.first_replica(), end = first + hosts.local_count();

    using result = decltype(call(first));
    if constexpr (detail::numbered_replica<Where>) {
        return call(where.index());
    } else if constexpr (std::is_void_v<result>) {
        for (std::size_t replica = first; replica < end; ++replica) call(replica);
    } else {
        std::vector<result> results;
        results.reserve(hosts.local_count());
        for (std::size_t replica = first; replica < end; ++replica) results.push_back(call(replica));
        return results;
    }
}

}  // namespace xloss
