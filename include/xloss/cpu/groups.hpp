#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>

#include <xloss/cpu/weigh.hpp>

namespace xloss::detail::XLOSS_ISA {

/// The rows that a group and a chunk have in common.
struct segment {
    std::size_t group, rows;
    std::size_t offset, position;  ///< of its first row, in the chunk and in the group
    bool is_last;                  ///< whether it ends the group
};

/// Where a replica's groups lie, how many live rows each has, and their weights.
template <class T>
class group_table {
public:
    /// It is empty unless it is `needed`. Throws for a bad weight.
    group_table(const checked_call& batch, const converter<T>& convert, row_range rows, bool needed)
        : batch_(batch),
          rows_(rows),
          count_(needed ? rows.groups() : 0),
          starts_(count_ + 1),
          sizes_(count_),
          weights_(count_ + max_block_rows) {
        if (count_ == 0) return;
        for (std::size_t g = 0; g <= count_; ++g) starts_.data()[g] = batch.first_row(rows.first_group + g);
        const row_weights<T> live(batch, convert, false);
        if (live.are_all_1()) {
            for (std::size_t g = 0; g < count_; ++g)
                sizes_.data()[g] = static_cast<T>(starts_.data()[g + 1] - starts_.data()[g]);
        } else {
            count_live_rows(live);
        }

        T* const factors = weights_.data();
        batch.group_weight ? convert.read(*batch.group_weight, rows.first_group, count_, factors)
                           : std::fill(factors, factors + count_, T{1});
        for (std::size_t g = 0; g < count_; ++g) factors[g] = sizes()[g] == 0 ? 0 : factors[g];
        if (batch.group_weight) live.check_group_weights(factors, rows.first_group, count_);
    }

    /// From the replica's first group on. A dead group has weight 0.
    const T* sizes() const { return sizes_.data(); }
    const T* weights() const { return weights_.data(); }

    std::size_t first_row(std::size_t group) const { return starts_.data()[group - rows_.first_group]; }

    std::size_t containing(std::size_t row) const {
        const std::size_t* const starts = starts_.data();
        return rows_.first_group +
               static_cast<std::size_t>(std::upper_bound(starts, starts + count_, row) - starts) - 1;
    }

    /// Calls `f(segment)` for each group that has some of the `count` rows from `first`.
    XLOSS_INLINE void each_segment(std::size_t first, std::size_t count, auto f) const {
        for (std::size_t group = containing(first), row = first; row < first + count; ++group) {
            const std::size_t group_end = first_row(group + 1), end = std::min(group_end, first + count);
            if (end != row)
                f(segment{group, end - row, row - first, row - first_row(group), end == group_end});
            row = end;
        }
    }

    /// Counts the live groups, or their weights if the call divides by those. A step then consists of groups,
    /// so `loss.count` needs no array that tells how many rows they have.
    row_count count() const {
        row_count result{.rows = count_, .has_weights = batch_.described.by == divisor::weight};
        if (result.has_weights) add_exactly(result.weights, weights(), count_);
        for (std::size_t g = 0; g < count_ && !result.has_weights; ++g) result.examples += sizes()[g] != 0;
        return result;
    }

private:
    void count_live_rows(const row_weights<T>& live) {
        using V = simd::lanes<T>;
        std::fill_n(sizes_.data(), count_, T{0});
        std::size_t total = 0;
        live.each_weighed(rows_, [&](std::size_t first, std::size_t count, const T* marks) {
            each_segment(first, count, [&](const segment& part) {
                V sum(0);
                for (std::size_t i = 0; i < part.rows; i += V::size) {
                    const auto inside = V::iota() < V(static_cast<T>(static_cast<int>(part.rows - i)));
                    sum = sum + keep(inside, V::load(marks + part.offset + i));
                }
                total =
                    (part.position == 0 ? 0 : total) + static_cast<unsigned>(fold_lanes(sum, std::plus<>{}));
                sizes_.data()[part.group - rows_.first_group] = static_cast<T>(total);
            });
        });
    }

    const checked_call& batch_;
    row_range rows_;
    std::size_t count_;
    simd::scratch<std::size_t> starts_;
    simd::scratch<T> sizes_, weights_;
};

}  // namespace xloss::detail::XLOSS_ISA
