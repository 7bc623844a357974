#pragma once

#include <cstddef>
#include <utility>

#include <xloss/array/array.hpp>
#include <xloss/batch/shard.hpp>
#include <xloss/strategy/all_reduce.hpp>
#include <xloss/strategy/peers.hpp>
#include <xloss/strategy/placement.hpp>
#include <xloss/strategy/rendezvous.hpp>
#include <xloss/strategy/replica.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// One thread's handle on a run. `reduce`, `all_reduce` and `sum` are collectives: every replica must call
/// the same ones in the same order, or the run fails. Each gives the same bits on all replicas.
template <class Strategy, class Peers>
class thread_replica : public placement, public reducer<thread_replica<Strategy, Peers>> {
public:
    using strategy_type = Strategy;

    thread_replica(const placement& where, rendezvous& meeting, std::size_t member, const Peers& peers)
        : placement(where), meeting_(meeting), member_(member), peers_(peers) {}

    thread_replica(const thread_replica&) = delete;
    thread_replica& operator=(const thread_replica&) = delete;

    /// `all_reduce` adds the gradients, so a loss does not scale them.
    XLOSS_PER_ISA static constexpr double gradient_factor() { return 1; }

    /// Among the replicas of all processes.
    std::size_t index() const { return first_replica() + member_; }

    /// This replica's contiguous part of the `total` rows that its process holds. It may be empty.
    xloss::shard shard(std::size_t total) const { return xloss::shard(total, member_, local_count()); }

    /// Replaces each replica's `buffer` by the sum of them all. A process adds its own in their order.
    /// Fails, before writing, if their shapes or element types differ or two replicas pass one buffer.
    template <array Buffer>
    void all_reduce(Buffer&& buffer) const {
        constexpr bool in_place = writable<Buffer>;  // a concept in the assertion would explain itself
        if constexpr (in_place) {
            detail::all_reduce(meeting_, member_, peers_, stage_output(std::forward<Buffer>(buffer)));
        } else {
            static_assert(in_place,
                          "all_reduce sums in place, so it cannot take a const array, a temporary or an "
                          "expression. Pass a variable, or a view of one.");
        }
    }

    /// The sum of a small value over the replicas, added with `+=` in their order.
    template <small_message T>
    XLOSS_PER_ISA T sum(const T& local) const {
        const T total = meeting_.gather(member_, collective_name<T>, local, [&] {
            T terms = meeting_.received<T>(member_, 0);
            for (std::size_t m = 1; m < local_count(); ++m) terms += meeting_.received<T>(member_, m);
            return terms;
        });
        return sum_with_peers(meeting_, member_, peers_, collective_name<T>, total);
    }

private:
    rendezvous& meeting_;
    std::size_t member_;
    const Peers& peers_;
};

}  // namespace xloss::detail
