#pragma once

#include <concepts>
#include <cstddef>
#include <span>

#include <xloss/strategy/message.hpp>
#include <xloss/strategy/rendezvous.hpp>

// The threads of a process combine their terms first. Member 0 then speaks for them to its peers, the other
// processes, through `peers.sum(collective, message)` and `peers.all_reduce(span)`.

namespace xloss::detail {

/// Bytes on their way to or from another process.
struct transfer {
    std::size_t host;
    std::span<std::byte> bytes;
};

/// The peers of the only process.
struct no_peers {};

template <class Peers>
concept has_peers = !std::same_as<Peers, no_peers>;

/// The sum over all processes of `ours`, which every member of `meeting` holds.
template <small_message T, class Peers>
T sum_with_peers(rendezvous& meeting, std::size_t member, const Peers& peers, const char* collective,
                 const T& ours) {
    if constexpr (has_peers<Peers>) {
        meeting.gather(member, collective, member == 0 ? peers.sum(collective, ours) : ours);
        return meeting.received<T>(member, 0);
    } else {
        return ours;
    }
}

}  // namespace xloss::detail
