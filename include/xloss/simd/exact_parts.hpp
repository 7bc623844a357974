#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>

#include <xloss/simd/fold.hpp>
#include <xloss/simd/lanes.hpp>

namespace xloss::simd::XLOSS_ISA {

/// a - b as a fused multiply-add, which runs on other execution ports than the many additions of an exact
/// sum.
template <any_lanes V>
XLOSS_INLINE V minus(const V& a, const V& b) {
    return has_fma ? fma(b, V(-1), a) : a - b;
}

namespace detail {

/// Up to 1024 values, summed in double without any rounding.
///
/// Let them be at most 2^top in magnitude and multiples of 2^bottom. If top - bottom <= 43, a plain sum is
/// exact. Otherwise adding them to 1.5 * 2^(top + 11) rounds each to a multiple of 2^(top - 41) and sums
/// those exactly, and what each rounding drops is the same problem with a top that is 42 lower. This is
/// the error-free transformation ExtractScalar of Rump, Ogita and Oishi, "Accurate floating-point summation,
/// part I", 2008.
template <real T, class Arch>
class exact_chunk {
    using wide = lanes<double, 2, Arch>;
    using narrow = lanes<T, sizeof(T) / 2, Arch>;
    static constexpr std::size_t step = narrow::size;
    static constexpr int plain_bits = 43, level_bits = 42;

public:
    static constexpr std::size_t capacity = 1024;

    XLOSS_INLINE exact_chunk(const T* values, std::size_t count) : values_(values), count_(count) {
        if (count % step == 0) return;
        narrow(0).store(tail_);
        std::copy_n(values + count / step * step, count % step, tail_);
    }

    template <std::invocable<double> Sink>
    XLOSS_INLINE void emit(Sink& sink) const {
        narrow high(0), low(std::numeric_limits<T>::max());
        each_step([&](const T* values) XLOSS_INLINE_LAMBDA {
            const narrow magnitude = abs(narrow::load(values));
            high = larger(magnitude, high);
            // One less than the bits of 0 is a NaN, which `smaller` skips.
            low = smaller(magnitude.bits_plus(~typename narrow::word{0}), low);
        });
        // These ignore a NaN, which reaches the sink through the sums.
        const int top = exponent(fold_lanes(high, [](auto a, auto b) { return larger(a, b); })) + 1;
        const int bottom = exponent(fold_lanes(low, [](auto a, auto b) { return smaller(a, b); })) -
                           (std::numeric_limits<T>::digits - 1);

        // Stay clear of overflow, and of subnormals in case the processor is set to flush them.
        if (top < 1000 && bottom > -1000) {
            const int excess = top - bottom - plain_bits;
            if (excess <= 0) return sum<0>(top, sink);
            if (excess <= level_bits) return sum<1>(top, sink);
            if (excess <= 2 * level_bits) return sum<2>(top, sink);
            if (excess <= 3 * level_bits) return sum<3>(top, sink);
        }
        for (std::size_t i = 0; i < count_; ++i) sink(double{values_[i]});
    }

private:
    static XLOSS_INLINE int exponent(double magnitude) {
        return static_cast<int>(std::bit_cast<std::uint64_t>(magnitude) >> 52) - 1023;
    }

    template <class F>
    XLOSS_INLINE void each_step(F f) const {
        const T *next = values_, *end = values_ + count_ / step * step;
        for (bool tail_is_due = count_ % step != 0;; tail_is_due = false, next = tail_, end = tail_ + step) {
            for (; next != end; next += step) f(next);
            if (!tail_is_due) return;
        }
    }

    /// One level of extraction, with those below it.
    template <int Levels, class = void>
    struct extractor {
        wide offset, total;
        extractor<Levels - 1> below;

        XLOSS_INLINE explicit extractor(int top)
            : offset(1.5 * std::bit_cast<double>(static_cast<std::uint64_t>(top + 11 + 1023) << 52)),
              total(offset),
              below(top - level_bits) {}

        XLOSS_INLINE void add(const wide& x) {
            const wide next = total + x;
            below.add(minus(x, minus(next, total)));
            total = next;
        }

        XLOSS_INLINE void emit(std::invocable<double> auto& sink) const {
            sink(across(total - offset));
            below.emit(sink);
        }
    };

    template <class Unused>
    struct extractor<0, Unused> {
        wide total;

        XLOSS_INLINE explicit extractor(int) : total(0) {}
        XLOSS_INLINE void add(const wide& x) { total = total + x; }
        XLOSS_INLINE void emit(std::invocable<double> auto& sink) const { sink(across(total)); }
    };

    static XLOSS_INLINE double across(const wide& x) {
        return fold_lanes(x, [](auto a, auto b) { return a + b; });
    }

    template <int Levels, std::invocable<double> Sink>
    XLOSS_INLINE void sum(int top, Sink& sink) const {
        extractor<Levels> totals(top);
        wide others(0);  // a plain sum would wait for its own additions
        each_step([&](const T* values) XLOSS_INLINE_LAMBDA {
            totals.add(wide::load(values));
            if constexpr (Levels == 0) {
                others = others + wide::load(values + wide::size);
            } else {
                totals.add(wide::load(values + wide::size));
            }
        });
        if constexpr (Levels == 0) totals.add(others);
        totals.emit(sink);
    }

    const T* values_;
    std::size_t count_;
    T tail_[step];  // the last, partial step, padded with zeros
};

}  // namespace detail

/// Gives `sink` doubles whose exact sum is that of `values`: at most four for every 1024 values, unless those
/// hold an infinity or span more than 169 bits.
template <class Arch = default_arch, real T, std::invocable<double> Sink>
[[gnu::noinline]] void exact_parts(const T* values, std::size_t count, Sink sink) {
    using chunk = detail::exact_chunk<T, Arch>;
    for (std::size_t done = 0; done < count; done += chunk::capacity) {
        chunk(values + done, std::min(chunk::capacity, count - done)).emit(sink);
    }
}

}  // namespace xloss::simd::XLOSS_ISA
