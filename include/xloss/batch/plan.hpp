#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include <xloss/batch/feed.hpp>
#include <xloss/batch/sampler.hpp>
#include <xloss/batch/shard.hpp>
#include <xloss/batch/sizes.hpp>
#include <xloss/batch/topology.hpp>
#include <xloss/support/fail.hpp>

// A plan is a range of steps, and a step is cut into parts for hosts, replicas and micro-batches.

namespace xloss {
namespace detail {

/// The range from `source[first]` to `source[past - 1]`, whose elements are made on demand. Like
/// `std::filesystem::directory_iterator` it is its own iterator. It copies the source, which may therefore be
/// a temporary.
template <class Source>
class generated {
public:
    using iterator_category = std::input_iterator_tag;
    using value_type = decltype(std::declval<const Source&>()[0]);
    using reference = value_type;
    using difference_type = std::ptrdiff_t;

    constexpr generated() = default;
    constexpr generated(const Source& source, std::size_t first, std::size_t past)
        : source_(source), first_(first), past_(past) {}

    constexpr generated begin() const { return *this; }
    constexpr generated end() const { return {*source_, past_, past_}; }
    constexpr std::size_t size() const { return past_ - first_; }
    constexpr bool empty() const { return past_ == first_; }

    constexpr value_type operator*() const { return (*source_)[first_]; }
    constexpr generated operator++(int) { return {*source_, first_++, past_}; }
    constexpr generated& operator++() {
        ++first_;
        return *this;
    }
    constexpr bool operator==(const generated& other) const { return first_ == other.first_; }

private:
    std::optional<Source> source_;
    std::size_t first_ = 0, past_ = 0;
};

}  // namespace detail

/// Consecutive entries of one step: all of them, a host's, a replica's or a micro-batch. It may be empty.
class batch_part {
public:
    /// The length of the first axis of the arrays to load, padding included.
    constexpr std::size_t size() const { return cut_.size(); }
    constexpr bool empty() const { return cut_.empty(); }

    /// How many of the entries are padding. They are the last ones.
    constexpr std::size_t padding() const { return size() - real_; }

    /// Its number among the parts that were cut together: that of the host, replica or micro-batch.
    constexpr std::size_t index() const { return index_; }

    /// The example to load into an entry. Padding repeats the step's last example, so it is safe to load.
    constexpr std::size_t example(std::size_t entry) const { return sampler_.example_at(offset(entry)); }

    /// The epoch of an entry. Only under `remainder::repeat` can it change within a step.
    constexpr std::size_t epoch(std::size_t entry) const { return sampler_.epoch_of(offset(entry)); }

    /// `example(entry)` for every entry.
    std::vector<std::size_t> examples() const {
        std::vector<std::size_t> result(size());
        for (std::size_t entry = 0; entry < size(); ++entry) result[entry] = example(entry);
        return result;
    }

    /// 1 for an example and 0 for padding: a loss's `mask`.
    std::vector<std::uint8_t> mask() const {
        std::vector<std::uint8_t> result(real_, 1);
        result.resize(size());
        return result;
    }

    /// This part cut into `count` parts, whose sizes differ by at most one: a range of `batch_part`.
    constexpr auto micro_batches(std::integral auto count) const { return micro_batches(count, 0, 1); }

    /// This part's entries of an array that holds the part it was cut from, with no copy. See `shard::of`.
    template <class A>
    auto of(A&& a) const {
        return cut_.of(std::forward<A>(a));
    }

private:
    friend batch_step;

    constexpr batch_part(const detail::sampler& sampler, std::size_t step)
        : sampler_(sampler),
          real_(sampler.examples_in(step)),
          first_offset_(step * sampler.batch),
          last_real_offset_(first_offset_ + real_ - 1),
          cut_(sampler.policy == remainder::pad ? sampler.batch : real_, 0, 1) {}

    constexpr batch_part cut(const shard& entries, std::size_t number) const {
        batch_part part = *this;
        part.real_ = std::clamp(real_, entries.begin(), entries.end()) - entries.begin();
        part.first_offset_ += entries.begin();
        part.cut_ = entries;
        part.index_ = number;
        return part;
    }

    constexpr batch_part piece(std::size_t i, std::size_t count) const { return cut({size(), i, count}, i); }

    /// One replica's run of `count` micro-batches.
    constexpr auto micro_batches(std::integral auto count, std::size_t replica, std::size_t replicas) const {
        const split mine(detail::positive_count("the number of micro-batches", count), replica, replicas);
        if (mine.total() % replicas != 0) {
            detail::fail(mine.total(), " micro-batches cannot be shared equally by ", replicas,
                         " replicas: the count is for the whole step, and must be a multiple of ", replicas);
        }
        struct pieces {
            batch_part whole;
            std::size_t count;
            constexpr batch_part operator[](std::size_t i) const { return whole.piece(i, count); }
        };
        return detail::generated(pieces{*this, mine.total()}, mine.begin(), mine.end());
    }

    constexpr std::size_t offset(std::size_t entry) const {
        if (entry >= size()) {
            detail::fail<std::out_of_range>("there is no entry ", entry, " in a part of ", size(),
                                            " entries");
        }
        return std::min(first_offset_ + entry, last_real_offset_);
    }

    detail::sampler sampler_;
    std::size_t real_;  ///< the entries that are not padding
    std::size_t first_offset_;
    std::size_t last_real_offset_;
    shard cut_;
    std::size_t index_ = 0;
};

/// One step of a plan. It is a small value, and the same on every replica.
class batch_step {
public:
    /// Its number, counted from 0 through all epochs.
    constexpr std::size_t index() const { return index_; }

    /// The epoch of its first entry.
    constexpr std::size_t epoch() const { return sampler_.epoch_of(index_ * sampler_.batch); }

    /// Whether the next step starts in a later epoch.
    constexpr bool ends_epoch() const { return sampler_.first_step(epoch() + 1) == index_ + 1; }

    constexpr step_size size() const { return step_size(sampler_.examples_in(index_)); }

    /// What to save once this step is done. `plan.resume` then starts at the next.
    constexpr plan_position position_after() const { return sampler_.position(index_ + 1); }

    constexpr batch_part whole() const { return {sampler_, index_}; }

    /// This host's entries. `replica.shard` cuts them into the parts that `for_replica` gives.
    constexpr batch_part for_host(const topology& where) const {
        const batch_part all = whole();
        return all.cut(where.host_shard(all.size()), where.host());
    }

    /// A replica's entries. Their number differs by at most one among the replicas of all hosts.
    constexpr batch_part for_replica(const detail::numbered_replica auto& replica) const {
        return whole().piece(replica.index(), replica.count());
    }

    /// The entries that an input function loads.
    template <class Size>
    constexpr batch_part for_feed(const feed<Size>& given) const {
        if (given.global_size().entries() != sampler_.batch) {
            detail::fail("the feed has a global batch size of ", given.global_size().entries(),
                         " and the plan has ", sampler_.batch, ": make the feed from plan.batch_size()");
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
    friend class batch_plan;
    constexpr batch_step(const detail::sampler& sampler, std::size_t number)
        : sampler_(sampler), index_(number) {}

    detail::sampler sampler_;
    std::size_t index_;
};

/// A number of epochs that no run reaches.
inline constexpr std::size_t endless = detail::max_count;

struct plan_options {
    xloss::remainder remainder = xloss::remainder::keep;
    std::size_t epochs = 1;

    /// With a seed, each epoch has its own order, which depends on nothing but seed, epoch and example count.
    std::optional<std::uint64_t> shuffle_seed = std::nullopt;
};

/// Which examples each step takes: a range of `batch_step`. A plan never changes and knows no topology, so
/// replicas may share one or each build their own, and all take the same steps.
class batch_plan {
public:
    constexpr batch_plan(std::integral auto example_count, global_batch_size batch,
                         const plan_options& options = {})
        : sampler_{detail::positive_count("the number of examples", example_count), batch.entries(),
                   options.remainder, options.shuffle_seed} {
        if (sampler_.period() == 0) {
            detail::fail("remainder::drop leaves no step: ", examples(), " examples do not fill a batch of ",
                         batch.entries(), ". Use a smaller batch, or remainder::keep or pad");
        }
        epochs_ = std::min(detail::positive_count("the number of epochs", options.epochs),
                           2 * detail::max_count / sampler_.period());  // Offsets must not overflow.
    }

    constexpr global_batch_size batch_size() const { return global_batch_size(sampler_.batch); }

    /// The examples in the data set, however often it repeats.
    constexpr std::size_t examples() const { return sampler_.examples; }

    /// The examples that each epoch leaves out: there are some only under `remainder::drop`.
    constexpr std::size_t dropped() const { return examples() - std::min(examples(), sampler_.period()); }

    /// The steps it takes to get through an epoch. Under `remainder::repeat` two epochs may share a step, so
    /// `epoch(e).size()` may be one less.
    constexpr std::size_t steps_per_epoch() const { return sampler_.first_step(1); }

    /// The steps of all epochs. Under `remainder::repeat` the last is full too, and may reach into one more.
    constexpr std::size_t steps() const { return sampler_.first_step(epochs_); }

    constexpr batch_step operator[](std::size_t step) const {
        if (step >= steps()) {
            detail::fail<std::out_of_range>("there is no step ", step, " in a plan of ", steps(), " steps");
        }
        return {sampler_, step};
    }

    constexpr auto begin() const { return detail::generated(*this, 0, steps()); }
    constexpr auto end() const { return begin().end(); }

    /// The steps that start in one epoch.
    constexpr auto epoch(std::size_t number) const {
        if (number >= epochs_) {
            detail::fail<std::out_of_range>("there is no epoch ", number, " in a plan of ", epochs_,
                                            " epochs");
        }
        return detail::generated(*this, sampler_.first_step(number), sampler_.first_step(number + 1));
    }

    constexpr plan_position position(std::size_t steps_done = 0) const {
        return sampler_.position(steps_done);
    }

    /// The steps after a saved position: none if it is at or past the end. Throws if it is from a plan with
    /// another example count, batch size, remainder or seed.
    constexpr auto resume(const plan_position& saved) const {
        sampler_.check_same_plan(saved);
        return detail::generated(*this, std::min<std::uint64_t>(saved.steps_done, steps()), steps());
    }

private:
    detail::sampler sampler_;
    std::size_t epochs_ = 0;
};

}  // namespace xloss
