#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>

#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// The exact sum of any number of doubles, and so the same whatever their order or grouping.
/// It is a fixed-point number wide enough for 2^64 terms of any size. Trivially copyable.
class exact_accumulator {
public:
    XLOSS_PER_ISA [[gnu::noinline]] constexpr void add(double term) {
        const auto bits = std::bit_cast<std::uint64_t>(term);
        const bool negative = bits >> 63;
        const auto exponent = static_cast<unsigned>(bits >> 52 & 0x7ff);
        const std::uint64_t fraction = bits & (hidden_bit - 1);
        if (exponent == 0x7ff) {
            specials_ |= fraction ? seen_nan : negative ? seen_minus_infinity : seen_infinity;
            return;
        }
        if (bits << 1 == 0) return;

        const std::uint64_t significand = exponent ? fraction | hidden_bit : fraction;
        const unsigned position = exponent ? exponent - 1 : 0;
        const unsigned index = position / digit_bits, shift = position % digit_bits;
        const std::int64_t sign = negative ? -1 : 1;
        const std::uint64_t upper = significand >> (digit_bits - shift);
        digits_[index] += sign * static_cast<std::int64_t>(significand << shift & digit_mask);
        digits_[index + 1] += sign * static_cast<std::int64_t>(upper & digit_mask);
        digits_[index + 2] += sign * static_cast<std::int64_t>(upper >> digit_bits);
        note(index, index + 3, 1);
    }

    constexpr exact_accumulator& operator+=(const exact_accumulator& other) {
        for (unsigned i = other.begin_; i < other.end_; ++i) digits_[i] += other.digits_[i];
        specials_ |= other.specials_;
        note(other.begin_, other.end_, other.load_);
        return *this;
    }

    /// The sum, rounded once to nearest even; +0 if it is zero. With an infinite or NaN term, it is the IEEE
    /// sum of those terms.
    XLOSS_PER_ISA [[gnu::noinline]] constexpr double value() const {
        using limits = std::numeric_limits<double>;
        if (specials_ == seen_infinity) return limits::infinity();
        if (specials_ == seen_minus_infinity) return -limits::infinity();
        if (specials_ != 0) return limits::quiet_NaN();
        if (begin_ >= end_) return 0;

        std::int64_t magnitude[digit_count + 1];
        const bool negative = carry_into(magnitude, 1) < 0;
        if (negative) carry_into(magnitude, -1);
        return std::bit_cast<double>(rounded(magnitude) | std::uint64_t{negative} << 63);
    }

    /// The digits that some accumulators need, with room for a carry. Adding two windows gives their hull.
    struct window {
        std::uint8_t begin, end, specials;

        constexpr std::size_t size() const { return begin < end ? std::size_t{end} - begin : 0; }
        constexpr void operator+=(const window& other) {
            *this = {begin < other.begin ? begin : other.begin, end > other.end ? end : other.end,
                     static_cast<std::uint8_t>(specials | other.specials)};
        }
    };

    constexpr window digits_in_use() const {
        const unsigned end = begin_ < end_ && end_ < digit_count ? end_ + 1 : end_;
        return {static_cast<std::uint8_t>(begin_), static_cast<std::uint8_t>(end),
                static_cast<std::uint8_t>(specials_)};
    }

    /// Writes the digits of a window that covers `digits_in_use()`, and advances `digits`. They are carried,
    /// so those of up to 2^29 accumulators can be added as plain integers.
    constexpr void write_digits(window used, std::uint64_t*& digits) const {
        std::int64_t carry = 0;
        for (unsigned i = used.begin; i < used.end; ++i, carry >>= digit_bits) {
            carry += digits_[i];
            *digits++ =
                static_cast<std::uint64_t>(carry) & (i + 1 < used.end ? digit_mask : ~std::uint64_t{0});
        }
    }

    /// Becomes the sum of `terms` accumulators, this one among them, given the sum of what they wrote. It
    /// advances `digits`.
    constexpr void read_digits(window used, std::uint64_t*& digits, std::size_t terms) {
        for (unsigned i = used.begin; i < used.end; ++i) digits_[i] = static_cast<std::int64_t>(*digits++);
        specials_ = used.specials;
        load_ = 0;
        note(used.begin, used.end, static_cast<std::uint32_t>(terms));
    }

private:
    // The sum is that of digits_[i] 2^(32 i - 1074). A digit is kept in 64 bits, so carries can wait.
    static constexpr unsigned digit_bits = 32;
    static constexpr unsigned digit_count = 68;
    static constexpr std::uint64_t digit_mask = 0xffffffff;
    static constexpr std::uint32_t max_load = 1 << 29;
    static constexpr std::uint64_t hidden_bit = std::uint64_t{1} << 52;
    static constexpr unsigned seen_infinity = 1, seen_minus_infinity = 2, seen_nan = 4;

    /// Records an addition to digits [begin, end), and carries before any digit can overflow.
    constexpr void note(unsigned begin, unsigned end, std::uint32_t load) {
        if (begin < begin_) begin_ = begin;
        if (end > end_) end_ = end;
        load_ += load;
        if (load_ >= max_load) carry();
    }

    [[gnu::cold]] constexpr void carry() {
        for (unsigned i = begin_; i + 1 < digit_count; ++i) {
            digits_[i + 1] += digits_[i] >> digit_bits;
            digits_[i] &= std::int64_t{digit_mask};
        }
        end_ = digit_count;
        load_ = 1;
    }

    /// Writes `sign` times the sum to digits [begin_, end_] of `out`, all but the last in [0, 2^32). Returns
    /// the last, which is negative exactly when that number is.
    constexpr std::int64_t carry_into(std::int64_t* out, std::int64_t sign) const {
        std::int64_t carry = 0;
        for (unsigned i = begin_; i < end_; ++i) {
            carry += sign * digits_[i];
            out[i] = carry & std::int64_t{digit_mask};
            carry >>= digit_bits;
        }
        return out[end_] = carry;
    }

    /// The bits of the double nearest to what `carry_into` wrote, which is not negative.
    XLOSS_PER_ISA constexpr std::uint64_t rounded(const std::int64_t* magnitude) const {
        const auto first = static_cast<int>(begin_);
        const auto digit = [&](int i) { return i < first ? 0 : static_cast<std::uint64_t>(magnitude[i]); };
        auto top = static_cast<int>(end_);
        while (top >= first && magnitude[top] == 0) --top;
        if (top < first) return 0;

        const int spare = std::countl_zero(static_cast<std::uint32_t>(digit(top)));
        const int length = 32 * (top + 1) - spare;
        if (length <= 53) return digit(1) << 32 | digit(0);  // in units of 2^-1074, the bits are the number
        if (length > 1074 + 1024) return std::uint64_t{0x7ff} << 52;

        const std::uint64_t third = digit(top - 2) << spare;
        const std::uint64_t leading = (digit(top) << 32 | digit(top - 1)) << spare | third >> 32;
        std::uint64_t rest = (leading & 0x3ff) | (third & digit_mask);
        for (int i = first; i < top - 2; ++i) rest |= digit(i);
        const std::uint64_t significand = leading >> 11;
        const bool up = (leading & 0x400) != 0 && (rest != 0 || (significand & 1) != 0);
        // The hidden bit, and any carry out of the rounding, add to the exponent.
        return (static_cast<std::uint64_t>(length - 53) << 52) + significand + up;
    }

    std::int64_t digits_[digit_count] = {};
    unsigned begin_ = digit_count, end_ = 0;  // digits outside [begin_, end_) are zero
    std::uint32_t load_ = 0;                  // no digit exceeds load_ 2^32 in magnitude
    unsigned specials_ = 0;
};

}  // namespace xloss::detail
