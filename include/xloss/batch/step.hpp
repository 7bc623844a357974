#pragma once

#include <concepts>
#include <cstddef>

#include <xloss/batch/feed.hpp>
#include <xloss/batch/part.hpp>
#include <xloss/batch/position.hpp>
#include <xloss/batch/sizes.hpp>
#include <xloss/batch/timeline.hpp>
#include <xloss/batch/topology.hpp>
#include <xloss/support/fail.hpp>

namespace xloss {

class batch_plan;

/// One step of a plan. It is a small value, and the same on every replica.
class batch_step {
public:
    /// Counted from 0 through all epochs.
    constexpr std::size_t index() const { return index_; }

    /// The epoch of its first entry.
    constexpr std::size_t epoch() const { return line_.epoch_of(line_.first_slot(index_)); }

    /// Whether the next step starts in a later epoch.
    constexpr bool ends_epoch() const { return line_.first_step(epoch() + 1) == index_ + 1; }

    constexpr step_size size() const { return step_size(line_.examples_in(index_)); }

    /// What to save once this step is done. `plan.resume` then starts at the next.
    constexpr plan_position position_after() const { return detail::position_on(line_, index_ + 1); }

    constexpr batch_part whole() const { return {line_, index_}; }

    /// This host's entries. `replica.shard` cuts them into the parts that `for_replica` gives.
    constexpr batch_part for_host(const topology& where) const {
        const batch_part all = whole();
        return all.cut(where.host_shard(all.size()), where.host());
    }

    /// A replica's entries. Their number differs by at most one among the replicas of all hosts.
    constexpr batch_part for_replica(const detail::numbered_replica auto& replica) const {
        const batch_part all = whole();
        return all.cut({all.size(), replica.index(), replica.count()}, replica.index());
    }

    /// The entries that an input function loads.
    template <class Size>
    constexpr batch_part for_feed(const feed<Size>& given) const {
        if (given.global_size().entries() != line_.batch) {
            detail::fail("the feed has a global batch size of ", given.global_size().entries(),
                         " and the plan has ", line_.batch, ": make the feed from plan.batch_size()");
        }
        const batch_part all = whole();
        return all.cut(given.shard(all.size()), given.index());
    }

    /// A replica's equal run of `whole().micro_batches(count)`. Each micro-batch has the same entries and
    /// `index()` on any number of replicas that divides `count`; other numbers throw.
    constexpr auto micro_batches(const detail::numbered_replica auto& replica,
                                 std::integral auto count) const {
        return whole().micro_batches(count, replica.index(), replica.count());
    }

private:
    friend batch_plan;
    constexpr batch_step(const detail::timeline& line, std::size_t number) : line_(line), index_(number) {}

    detail::timeline line_;
    std::size_t index_;
};

}  // namespace xloss
