#pragma once

#include <concepts>
#include <cstddef>
#include <vector>

#include <xloss/batch/shard.hpp>
#include <xloss/batch/sizes.hpp>
#include <xloss/support/fail.hpp>

namespace xloss {
namespace detail {

/// A replica, which knows its number among those of all hosts.
template <class T>
concept numbered_replica = requires(const T& replica) {
    { replica.index() } -> std::same_as<std::size_t>;
    { replica.count() } -> std::same_as<std::size_t>;
    replica.local_count();
};

/// A replica that is not also a strategy. An `external` one is both.
template <class T>
concept mere_replica = numbered_replica<T> && !requires {
    T::replicated;
};

}  // namespace detail

/// How the replicas are spread over hosts, as one host sees it. A host is a process, and its replicas have
/// consecutive numbers. Every strategy converts to its topology.
class topology {
public:
    /// One host with one replica.
    constexpr topology() = default;
    template <class OneDevice>
    requires(!OneDevice::replicated) constexpr topology(OneDevice) {}

    /// A replica converts only explicitly, since work meant for a host would be done once on each of its
    /// replicas.
    template <detail::numbered_replica Replica>
    constexpr explicit(detail::mere_replica<Replica>) topology(const Replica& replica)
        : topology(replica.where()) {}

    /// Host h has `replica_counts[h]` replicas, and this is `this_host`.
    static topology of(const std::vector<std::size_t>& replica_counts, std::size_t this_host = 0) {
        if (this_host >= replica_counts.size()) {
            detail::fail("there is no host ", this_host, " among ", replica_counts.size(), " hosts");
        }
        topology result;
        result.host_ = this_host;
        result.hosts_ = replica_counts.size();
        result.local_count_ = replica_counts[this_host];
        result.replicas_ = 0;
        for (std::size_t h = 0; h < result.hosts_; ++h) {
            if (h == this_host) result.first_replica_ = result.replicas_;
            result.replicas_ += detail::positive_count("a host's replica count", replica_counts[h]);
        }
        return result;
    }

    static topology uniform(std::integral auto host_count, std::integral auto replicas_each,
                            std::size_t this_host = 0) {
        return of(std::vector<std::size_t>(detail::positive_count("the host count", host_count),
                                           detail::positive_count("a host's replica count", replicas_each)),
                  this_host);
    }

    constexpr std::size_t host() const { return host_; }
    constexpr std::size_t hosts() const { return hosts_; }

    /// The replicas of all hosts.
    constexpr std::size_t replicas() const { return replicas_; }

    /// This host has `local_count()` replicas, numbered from `first_replica()`.
    constexpr std::size_t first_replica() const { return first_replica_; }
    constexpr std::size_t local_count() const { return local_count_; }

    /// This host's part of `total` entries: those of its replicas together, so a larger host gets more.
    constexpr shard host_shard(std::size_t total) const {
        return {total, first_replica_, first_replica_ + local_count_ - 1, replicas_};
    }

    friend constexpr bool operator==(const topology&, const topology&) = default;

private:
    std::size_t host_ = 0;
    std::size_t hosts_ = 1;
    std::size_t first_replica_ = 0;
    std::size_t local_count_ = 1;
    std::size_t replicas_ = 1;
};

}  // namespace xloss
