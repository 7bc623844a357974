#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>

#include <xloss/cpu/weigh.hpp>
#include <xloss/reduction/column_totals.hpp>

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
          sizes_(count_ + max_block_rows),
          weights_(count_ + max_block_rows) {
        if (count_ == 0) return;
        std::size_t* const starts = starts_.data();
        T *const lengths = sizes_.data(), *const factors = weights_.data();
        starts[0] = rows.begin;
        if (batch.offsets == nullptr) {
            const std::size_t length = batch.rows_per_entry();
            for (std::size_t g = 1, end = count_; g <= end; ++g) starts[g] = rows.begin + g * length;
            each_block<T>(count_, [&](std::size_t g) { V(static_cast<T>(length)).store(lengths + g); });
        } else {
            for (std::size_t g = 0; g < count_; ++g) {
                starts[g + 1] = batch.first_row(rows.first_group + g + 1);
                lengths[g] = static_cast<T>(starts[g + 1] - starts[g]);
            }
        }
        V(0).store(lengths + count_);
        const row_weights<T> live(batch, convert, false);
        if (!live.are_all_1()) count_live_rows(live);

        if (batch.group_weight) convert.read(*batch.group_weight, rows.first_group, count_, factors);
        each_block<T>(count_, [&](std::size_t g) {
            drop(V::load(lengths + g) == V(0), batch.group_weight ? V::load(factors + g) : V(1))
                .store(factors + g);
        });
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
        std::size_t group = containing(first);
        const std::size_t* start = starts_.data() + (group - rows_.first_group);
        for (std::size_t row = first; row < first + count; ++group, ++start) {
            const std::size_t end = std::min(start[1], first + count);
            if (end != row) f(segment{group, end - row, row - first, row - start[0], end == start[1]});
            row = end;
        }
    }

    /// Fills a row buffer with the value of each row's group. `values` start at the replica's first group.
    [[gnu::noinline]] void spread(const T* values, std::size_t first, std::size_t count, T* buffer) const {
        using part_lanes = simd::lanes<T>;
        each_segment(first, count, [=, base = rows_.first_group](const segment& part) XLOSS_INLINE_LAMBDA {
            const part_lanes value(values[part.group - base]);
            value.store(buffer + part.offset);
            for (std::size_t i = part_lanes::size; i < part.rows; i += V::size)
                V::repeat(value).store(buffer + part.offset + i);
        });
    }

    /// Adds some rows' terms to `totals`, which go to `results` as each group ends. Those start at the
    /// replica's first group.
    [[gnu::noinline]] void reduce(column_totals& totals, const T* terms, std::size_t first, std::size_t count,
                                  T* results) const {
        const std::size_t width = totals.width(), base = rows_.first_group, short_rows = totals.short_sum();
        each_segment(first, count, [&](const segment& part) XLOSS_INLINE_LAMBDA {
            if (part.rows <= short_rows && part.position == 0 && part.is_last) {
                double sum = 0;
                for (std::size_t i = 0; i < part.rows; ++i) sum += terms[part.offset + i];
                results[part.group - base] = static_cast<T>(sum);
                return;
            }
            totals.add(terms + part.offset * width, part.rows, part.position);
            if (!part.is_last) return;
            T* const row = results + (part.group - base) * width;
            totals.take(part.position + part.rows,
                        [=](std::size_t column, double x) { row[column] = static_cast<T>(x); });
        });
    }

    /// Counts the live groups, or their weights if the call divides by those. A step then consists of groups,
    /// so `loss.count` needs no array that tells how many rows they have.
    row_count count() const {
        row_count result{.rows = count_, .has_weights = batch_.described.by == divisor::weight};
        if (result.has_weights) add_exactly(result.weights, weights(), count_);
        if (!result.has_weights)
            result.examples = static_cast<std::size_t>(
                std::count_if(sizes(), sizes() + count_, [](T size) { return size > 0; }));
        return result;
    }

private:
    using V = row_lanes<T>;

    void count_live_rows(const row_weights<T>& live) {
        using W = simd::lanes<T>;
        std::fill_n(sizes_.data(), count_, T{0});
        std::size_t total = 0;
        live.each_weighed(rows_, [&](std::size_t first, std::size_t count, const T* marks) {
            each_segment(first, count, [&](const segment& part) {
                W sum(0);
                for (std::size_t i = 0; i < part.rows; i += W::size) {
                    const auto inside = W::iota() < W(static_cast<T>(static_cast<int>(part.rows - i)));
                    sum = sum + keep(inside, W::load(marks + part.offset + i));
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

/// A function of all the elements of each group that is no reduction. A sweep gives it the rows in order.
template <class T>
class group_scan {
public:
    using maker = std::unique_ptr<group_scan> (*)(const checked_call&, const group_table<T>&, row_range,
                                                  double parameter, bool has_slopes);

    virtual ~group_scan() = default;

    /// Takes some rows, of which those of weight 0 are dead. As each group ends, its value goes to `results`,
    /// which start at the replica's first group.
    virtual void add(const T* terms, const T* weights, std::size_t first, std::size_t count, T* results) = 0;

    /// In a later sweep, it writes the derivatives of those values by the terms of some rows.
    virtual void slopes(std::size_t first, std::size_t count, T* to) = 0;
};

}  // namespace xloss::detail::XLOSS_ISA
