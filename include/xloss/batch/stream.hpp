#pragma once

#include <cstddef>

#include <xloss/batch/topology.hpp>

namespace xloss {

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
