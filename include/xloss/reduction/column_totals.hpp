#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <type_traits>
#include <utility>

#include <xloss/reduction/exact_accumulator.hpp>
#include <xloss/simd/fold.hpp>
#include <xloss/simd/lanes.hpp>

// Totals down the columns of rows that lie end to end, in double. Narrow rows would not fill a register, so
// consecutive rows go to totals of their own, which are joined at the end. Here rows have 3 columns:
//
//     elements   a0 a1 a2  b0 b1 b2  ...  p0 p1 p2    q0 q1 q2 ...
//     totals      0  1  2   3  4  5  ...  45 46 47     0  1  2 ...

namespace xloss::detail::XLOSS_ISA {

/// The layout of the totals. It reads up to a register past the last element.
class column_layout {
public:
    using V = simd::lanes<double, 2>;

    explicit column_layout(std::size_t width = 1) : width_(width), rows_(width < 64 ? 16 : 1) {}

    /// The doubles that one set of totals takes.
    std::size_t size() const { return (rows_ * width_ / V::size + 2) * V::size; }

protected:
    /// Calls `f(total, x)` for each register of `rows` rows, of which the first is row number `position`.
    /// `total` is the place of its first lane, and spare lanes hold `spare`.
    template <class T>
    XLOSS_INLINE void each_register(const T* elements, std::size_t rows, std::size_t position, double spare,
                                    auto f) const {
        const std::size_t period = rows_ * width_;
        for (std::size_t left = rows * width_, total = (position & (rows_ - 1)) * width_; left != 0;
             total = 0) {
            const std::size_t count = std::min(left, period - total);
            std::size_t i = 0;
            for (; i + V::size <= count; i += V::size) f(total + i, V::load(elements + i));
            if (i != count)
                f(total + i,
                  select(V::iota() < V(static_cast<int>(count - i)), V::load(elements + i), V(spare)));
            elements += count;
            left -= count;
        }
    }

    std::size_t width_, rows_;
};

/// Rounded sums, or maxima. A row's position decides its total, so the bits do not depend on how the rows
/// arrive.
class column_totals : public column_layout {
public:
    column_totals() = default;
    column_totals(const column_layout& layout, bool is_max, double* memory)
        : column_layout(layout), is_max_(is_max), totals_(memory) {
        std::fill_n(totals_, size(), identity());
    }

    template <class T>
    void add(const T* elements, std::size_t rows, std::size_t position) {
        double* const totals = totals_;
        if (is_max_) {
            each_register(elements, rows, position, identity(),
                          [=](std::size_t i, const V& x) XLOSS_INLINE_LAMBDA {
                              // NOLINTNEXTLINE(misc-redundant-expression): is NaN
                              select(x != x, x, larger(x, V::load(totals + i))).store(totals + i);
                          });
        } else {
            each_register(elements, rows, position, 0, [=](std::size_t i, const V& x) XLOSS_INLINE_LAMBDA {
                (V::load(totals + i) + x).store(totals + i);
            });
        }
    }

    /// Calls `f(column, total)` for the `rows` rows that it has had, and starts again.
    XLOSS_INLINE void take(std::size_t rows, auto f) {
        const std::size_t used = std::min(rows, rows_) * width_;
        for (std::size_t column = 0; column < width_; ++column) {
            double total = identity();
            for (std::size_t i = column; i < used; i += width_) {
                const double next = std::exchange(totals_[i], identity());
                total = !is_max_ ? total + next : next > total || std::isnan(next) ? next : total;
            }
            f(column, total);
        }
    }

private:
    double identity() const { return is_max_ ? -std::numeric_limits<double>::infinity() : 0; }

    bool is_max_ = false;
    double* totals_ = nullptr;
};

/// Exact sums. Each element is cut at fixed powers of 2 by error-free extraction, as in Rump, Ogita and
/// Oishi's accurate summation, and each slice is added to a bin in which no addition rounds. Ordinary floats
/// need two or three levels of bins. They are emptied into an `exact_accumulator` for each column before they
/// can overflow.
class exact_column_sums : public column_layout {
public:
    static constexpr std::size_t max_levels = 8;

    exact_column_sums() = default;

    /// `memory` has room for `max_levels` sets of totals.
    exact_column_sums(const column_layout& layout, double* memory, exact_accumulator* sums)
        : column_layout(layout), bins_(memory), sums_(sums) {}

    /// Adds up to 1024 rows.
    template <class T>
    [[gnu::noinline]] void add(const T* elements, std::size_t rows) {
        const auto [low, high] = levels_of(elements, rows * width_);
        if (high > highest_level || high - low >= int{max_levels}) {
            for (std::size_t i = 0; i < rows * width_; ++i) sums_[i % width_].add(elements[i]);
            return;
        }
        additions_ += rows;
        if (low < low_ || high > high_ || additions_ > capacity) {
            const bool can_widen =
                std::max(high, high_) - std::min(low, low_) < int{max_levels} && additions_ <= capacity;
            const int wider_low = std::min(low, low_), wider_high = std::max(high, high_);
            flush();
            open(can_widen ? wider_low : low, can_widen ? wider_high : high);
            additions_ = rows;
        }

        const auto deposit = [&, bins = bins_, stride = size()](auto levels) {
            each_register(elements, rows, 0, 0, [=](std::size_t i, V x) XLOSS_INLINE_LAMBDA {
                double* bin = bins + i;
                for (int level = 1; level < levels; ++level, bin += stride) {
                    const V before = V::load(bin), after = before + x;
                    after.store(bin);
                    x = x - (after - before);
                }
                (V::load(bin) + x).store(bin);
            });
        };
        const int levels = high_ - low_ + 1;
        levels == 2 ? deposit(std::integral_constant<int, 2>{}) : deposit(levels);
    }

    /// Empties the bins into the accumulators.
    [[gnu::noinline]] void flush() {
        for (int level = high_; level >= low_; --level) {
            const double *const bins = bins_at(level), offset = offset_of(level);
            for (std::size_t column = 0; column < width_; ++column) {
                double total = 0;
                for (std::size_t row = 0; row < rows_; ++row) total += bins[row * width_ + column] - offset;
                sums_[column].add(total);
            }
        }
        low_ = highest_level;
        high_ = -highest_level;
    }

private:
    // A bin of level k holds a multiple of 2^(40 k + 4), and takes slices of up to 2^40 such units. So the
    // bins of one column, whose sum must be exact too, have room for 2^11 of them in 51 bits.
    static constexpr int level_bits = 40, first_bit = 4, highest_level = 23;
    static constexpr std::size_t capacity = 2047;

    struct level_range {
        int low, high;
    };

    static int level_of_bit(int bit) { return (bit - first_bit + 27 * level_bits) / level_bits - 27; }

    /// The levels that hold the elements' bits. A NaN needs none, since it spoils its bins anyway.
    template <class T>
    static XLOSS_INLINE level_range levels_of(const T* elements, std::size_t count) {
        using W = simd::lanes<T, 2>;
        using limits = std::numeric_limits<T>;
        W most(0), least(limits::max());
        const auto include = [&](const W& x) XLOSS_INLINE_LAMBDA {
            most = larger(abs(x), most);
            least = smaller(select(x == W(0), W(limits::max()), abs(x)), least);
        };
        std::size_t i = 0;
        for (; i + W::size <= count; i += W::size) include(W::load(elements + i));
        include(keep(W::iota() < W(static_cast<T>(static_cast<int>(count - i))), W::load(elements + i)));
        const T largest = fold_lanes(most, [](auto a, auto b) { return larger(a, b); }),
                smallest = fold_lanes(least, [](auto a, auto b) { return smaller(a, b); });
        if (largest == 0) return {-1, -1};
        if (largest == limits::infinity()) return {0, highest_level + 1};
        const int last_bit = std::max(std::ilogb(smallest), limits::min_exponent - 1) - (limits::digits - 1);
        return {level_of_bit(last_bit), level_of_bit(std::ilogb(largest))};
    }

    double* bins_at(int level) const { return bins_ + static_cast<std::size_t>(high_ - level) * size(); }

    /// What a bin starts from, so that an addition rounds to its unit. The lowest takes what is left as it
    /// is.
    double offset_of(int level) const {
        return level == low_ ? 0 : std::ldexp(1.5, level * level_bits + first_bit + 52);
    }

    void open(int low, int high) {
        low_ = low;
        high_ = high;
        for (int level = low; level <= high; ++level) std::fill_n(bins_at(level), size(), offset_of(level));
    }

    double* bins_ = nullptr;
    exact_accumulator* sums_ = nullptr;
    int low_ = highest_level, high_ = -highest_level;
    std::size_t additions_ = 0;  // to the bins of any one column
};

}  // namespace xloss::detail::XLOSS_ISA
