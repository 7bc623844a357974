#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <limits>
#include <utility>

#include <xloss/reduction/exact_accumulator.hpp>
#include <xloss/simd/exact_parts.hpp>
#include <xloss/simd/fold.hpp>
#include <xloss/simd/lanes.hpp>

// Totals down the columns of rows that lie end to end, in double. Narrow rows would not fill a register, so
// consecutive rows go to totals of their own, which are joined at the end. Here rows have 3 columns:
//
//     elements   a0 a1 a2  b0 b1 b2  ...  p0 p1 p2    q0 q1 q2 ...
//     totals      0  1  2   3  4  5  ...  45 46 47     0  1  2 ...

namespace xloss::detail::XLOSS_ISA {

/// The layout of the totals. It reads up to four registers past the last element.
class column_layout {
public:
    using V = simd::lanes<double, 2>;

    explicit column_layout(std::size_t width = 1) : width_(width), rows_(width < 64 ? 16 : 1) {}

    std::size_t width() const { return width_; }

    /// The doubles that one set of totals takes.
    std::size_t size() const { return (rows_ * width_ / V::size + 2) * V::size; }

protected:
    /// Totals that stay in registers while they go down the rows. Spare lanes have totals that nothing reads.
    using strip = simd::lanes<double, 4>;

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

    /// How many times some rows fill all the totals.
    std::size_t sets_in(std::size_t rows) const { return rows >> std::countr_zero(rows_); }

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

    /// Up to this many rows, the result is that of adding single numbers in order, so a caller may do that
    /// itself.
    std::size_t short_sum() const { return width_ == 1 && !is_max_ ? rows_ : 0; }

    template <class T>
    [[gnu::noinline]] void add(const T* elements, std::size_t rows, std::size_t position) {
        if (is_max_) {
            combine(elements, rows, position, [](const auto& total, const auto& x) XLOSS_INLINE_LAMBDA {
                return select(x != x, x, larger(x, total));  // NOLINT(misc-redundant-expression)
            });
        } else {
            combine(elements, rows, position,
                    [](const auto& total, const auto& x) XLOSS_INLINE_LAMBDA { return total + x; });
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
    /// Takes the rows up to a whole set of totals, then the whole sets in strips, and then the rest.
    template <class T>
    XLOSS_INLINE void combine(const T* elements, std::size_t rows, std::size_t position, auto f) {
        double* const totals = totals_;
        const std::size_t period = rows_ * width_;
        while (rows != 0) {
            const std::size_t ahead = position & (rows_ - 1), sets = ahead == 0 ? sets_in(rows) : 0;
            const std::size_t done = sets != 0 ? sets * rows_ : std::min(rows, rows_ - ahead);
            for (std::size_t i = 0; sets != 0 && i < period; i += strip::size) {
                strip total = strip::load(totals + i);
                for (std::size_t k = 0; k < sets; ++k)
                    total = f(total, strip::load(elements + k * period + i));
                total.store(totals + i);
            }
            each_register(elements, sets != 0 ? 0 : done, position, identity(),
                          [=](std::size_t i, const V& x)
                              XLOSS_INLINE_LAMBDA { f(V::load(totals + i), x).store(totals + i); });
            elements += done * width_;
            position += done;
            rows -= done;
        }
    }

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
        const bit_range bits = bits_of(elements, rows * width_);
        const int low = level_of_bit(bits.low), high = level_of_bit(bits.high);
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

        // Terms of like size can be added in registers first, with no rounding.
        const std::size_t period = rows_ * width_, terms = sets_in(rows), stride = size();
        const int levels = high_ - low_ + 1;
        double* const bins = bins_;
        if (terms > 1 && bits.high - bits.low + static_cast<int>(std::bit_width(terms - 1)) < 53) {
            for (std::size_t i = 0; i < period; i += strip::size) {
                // Subtracting by fused multiply-adds leaves the adders free for the conversions.
                strip even = terms % 2 != 0 ? -strip::load(elements + i) : strip(0), odd(0);
                for (std::size_t k = terms % 2; k < terms; k += 2) {
                    even = simd::minus(even, strip::load(elements + k * period + i));
                    odd = simd::minus(odd, strip::load(elements + (k + 1) * period + i));
                }
                deposit(-(even + odd), bins + i, stride, levels);
            }
            elements += terms * period;
            rows -= terms * rows_;
        }
        each_register(elements, rows, 0, 0, [=](std::size_t i, const V& x) XLOSS_INLINE_LAMBDA {
            deposit(x, bins + i, stride, levels);
        });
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

    struct bit_range {
        int low, high;
    };

    /// Adds a slice of `x` to a bin of each level, from the highest.
    template <class W>
    static XLOSS_INLINE void deposit(W x, double* bin, std::size_t stride, int levels) {
        for (int level = 1; level < levels; ++level, bin += stride) {
            const W before = W::load(bin), after = before + x;
            after.store(bin);
            x = simd::minus(x, simd::minus(after, before));
        }
        (W::load(bin) + x).store(bin);
    }

    static int level_of_bit(int bit) { return (bit - first_bit + 27 * level_bits) / level_bits - 27; }

    /// The powers of 2 between which the elements have their bits. A NaN has none, since it spoils its bins
    /// anyway.
    template <class T>
    static XLOSS_INLINE bit_range bits_of(const T* elements, std::size_t count) {
        using W = simd::lanes<T, 4>;
        using limits = std::numeric_limits<T>;
        W most(0), least(limits::max());
        const auto include = [&](const W& x) XLOSS_INLINE_LAMBDA {
            most = larger(abs(x), most);
            // One less than the bits of 0 is a NaN, which `smaller` skips.
            least = smaller(abs(x).bits_plus(~typename W::word{0}), least);
        };
        std::size_t i = 0;
        for (; i + W::size <= count; i += W::size) include(W::load(elements + i));
        include(keep(W::iota() < W(static_cast<T>(static_cast<int>(count - i))), W::load(elements + i)));
        const T largest = fold_lanes(most, [](auto a, auto b) { return larger(a, b); }),
                smallest = fold_lanes(least, [](auto a, auto b) { return smaller(a, b); });
        if (largest == 0) return {-1, -1};
        if (largest == limits::infinity()) return {0, std::numeric_limits<double>::max_exponent};
        const int last_bit = std::max(std::ilogb(smallest), limits::min_exponent - 1) - (limits::digits - 1);
        return {last_bit, std::ilogb(largest)};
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
