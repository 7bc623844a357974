#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

#include <xloss/batch/numbered.hpp>
#include <xloss/batch/shard.hpp>
#include <xloss/batch/sizes.hpp>
#include <xloss/batch/timeline.hpp>
#include <xloss/support/fail.hpp>

namespace xloss {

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
    constexpr std::size_t example(std::size_t entry) const { return line_.example_at(slot(entry)); }

    /// The epoch of an entry. Only under `remainder::repeat` can it change within a step.
    constexpr std::size_t epoch(std::size_t entry) const { return line_.epoch_of(slot(entry)); }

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

    template <class Part>
    struct cutter {
        Part whole;
        std::size_t count;

        constexpr Part operator[](std::size_t i) const { return whole.cut({whole.size(), i, count}, i); }
    };

    constexpr batch_part(const detail::timeline& line, std::size_t step)
        : line_(line),
          real_(line.examples_in(step)),
          first_slot_(line.first_slot(step)),
          last_real_slot_(first_slot_ + real_ - 1),
          cut_(line.policy == remainder::pad ? line.batch : real_, 0, 1) {}

    constexpr batch_part cut(const shard& entries, std::size_t number) const {
        batch_part part = *this;
        part.real_ = std::clamp(real_, entries.begin(), entries.end()) - entries.begin();
        part.first_slot_ += entries.begin();
        part.cut_ = entries;
        part.index_ = number;
        return part;
    }

    /// One replica's run of `count` micro-batches.
    constexpr auto micro_batches(std::integral auto count, std::size_t replica, std::size_t replicas) const {
        const split mine(detail::positive_count("the number of micro-batches", count), replica, replicas);
        if (mine.total() % replicas != 0) {
            detail::fail(mine.total(), " micro-batches cannot be shared equally by ", replicas,
                         " replicas: the count is for the whole step, and must be a multiple of ", replicas);
        }
        return detail::numbered(cutter<batch_part>{*this, mine.total()}, mine.begin(), mine.end());
    }

    constexpr std::size_t slot(std::size_t entry) const {
        if (entry >= size()) {
            detail::fail<std::out_of_range>("there is no entry ", entry, " in a part of ", size(),
                                            " entries");
        }
        return std::min(first_slot_ + entry, last_real_slot_);
    }

    detail::timeline line_;
    std::size_t real_;
    std::size_t first_slot_;
    std::size_t last_real_slot_;
    shard cut_;
    std::size_t index_ = 0;
};

}  // namespace xloss
