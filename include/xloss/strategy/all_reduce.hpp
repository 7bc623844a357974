#pragma once

#include <concepts>
#include <cstddef>
#include <span>

#include <xloss/array/overlap.hpp>
#include <xloss/array/staged.hpp>
#include <xloss/strategy/add_buffers.hpp>
#include <xloss/strategy/find_overlaps.hpp>
#include <xloss/strategy/peers.hpp>
#include <xloss/strategy/rendezvous.hpp>
#include <xloss/support/fail.hpp>

namespace xloss::detail {

/// What a replica tells the others of its buffer of `T`.
template <class T>
struct offered_buffer {
    footprint memory;
    T* elements;  // contiguous, in an order that all replicas share
};

/// What the buffers of `T` of some replicas have in common, from `replica` on.
template <class T>
struct common_form {
    std::size_t replica;
    layout first;
    bool alike = true;  ///< in their strides

    /// Throws unless the shapes are the same.
    void operator+=(const common_form& other) {
        if (other.first.shape != first.shape) {
            fail("all_reduce: the buffer of replica ", other.replica, " has shape ", other.first.shape,
                 " and that of replica ", replica, " has ", first.shape);
        }
        alike &= other.alike && other.first.strides == first.strides;
    }
};

/// Throws unless the members' buffers have one shape and no element in common. All reach the same verdict.
template <class T>
common_form<T> check_buffers(const rendezvous& meeting, std::invocable<std::size_t> auto memory) {
    common_form<T> form{meeting.replica(0), memory(0).layout};
    for (std::size_t b = 0; b < meeting.size(); ++b) {
        form += {meeting.replica(b), memory(b).layout};
        if (overlaps_itself(memory(b))) {
            fail("all_reduce: the buffer of replica ", meeting.replica(b), " repeats an element");
        }
    }
    find_overlaps(meeting.size(), memory, [&](std::size_t a, std::size_t b) {
        fail("all_reduce: replicas ", meeting.replica(a), " and ", meeting.replica(b),
             " passed the same memory; each needs its own buffer");
    });
    return form;
}

/// Each member sums one stretch of the elements and writes it to all buffers, so all get the same bits.
/// With peers the sum goes to the first buffer, is added to theirs, and is copied from there.
template <class T, class Peers>
void all_reduce(rendezvous& meeting, std::size_t member, const Peers& peers, staged<T> mine) {
    using offer = offered_buffer<T>;
    const std::size_t members = meeting.size(), count = mine.shape().count();
    const auto memory = [&](std::size_t m) -> auto& { return meeting.received<offer>(member, m).memory; };
    const auto buffer = [&](std::size_t m) { return meeting.received<offer>(member, m).elements; };

    offer offered{mine.footprint(), static_cast<T*>(const_cast<void*>(mine.footprint().origin))};
    const auto post = [&] { meeting.gather(member, "all_reduce", offered); };
    // The closing post is a barrier, which leaves the buffers' addresses at hand.
    const auto add = [&](std::size_t sources, std::size_t targets) {
        if (members > 1)
            buffer_sum<T, decltype(buffer)>{buffer, sources, targets}.add(count, member, members);
        post();
    };

    const auto ours =
        meeting.gather(member, "all_reduce", offered, [&] { return check_buffers<T>(meeting, memory); });
    const auto form = sum_with_peers(meeting, member, peers, "all_reduce", ours);
    if (count == 0) return;

    // Dense buffers that are laid out alike, column-major ones too, are summed where they lie.
    const bool in_place = form.alike && is_dense(form.first);
    if (!in_place) offered.elements = mine.as_matrix(mine.shape().rank()).data;
    if (!in_place || has_peers<Peers>) post();

    if constexpr (has_peers<Peers>) {
        add(members, 1);
        if (member == 0) peers.all_reduce(std::span(offered.elements, count));
        post();
        add(1, members);
    } else {
        add(members, members);
    }
    mine.commit();
}

}  // namespace xloss::detail
