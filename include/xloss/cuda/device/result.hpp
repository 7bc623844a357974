#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include <xloss/cuda/device/warp.hpp>
#include <xloss/reduction/exact_accumulator.hpp>

// How a kernel's sum and its errors reach the host. A warp adds in registers, a block in shared memory, and
// the grid in a queue's buffer. Every step is an integer addition or maximum, so their order does not matter.

namespace xloss::detail::gpu {

/// A bad number that a kernel met. Of several, the host sees the first cause, in its first row.
struct input_error {
    enum class cause : std::uint8_t { offset, class_weight, weight, label, product, probability };

    cause what;
    bool in_group;  ///< whether `row` numbers a group
    unsigned input;
    unsigned row;        ///< or the class of a class weight, or the place of an offset
    std::uint64_t bits;  ///< of the integer, or of the float
};

/// The exact sum of up to 2^32 floats, and the first error. All zeros is the empty accumulator.
///
/// It is a superaccumulator in carry-save form (Collange, Defour, Graillat and Iakymchuk, "Full-Speed
/// Deterministic Bit-Accurate Parallel Floating-Point Summation on Multi- and Many-Core Architectures",
/// 2014). Each bin takes 8 exponents, so a term falls in one bin, and a warp has a lane for each bin.
struct binned_accumulator {
    using word = unsigned long long;

    /// An error has 42 bits of priority and 64 of value. So its value is cut into three words that each begin
    /// with the priority, and the three maxima come from the same error.
    enum slot { error_0, error_1, error_2, nan, plus_infinity, minus_infinity, divisor, slot_count };

    word bins[warp_size];     ///< the sum is that of bins[i] 2^(8 i - 150), each taken as signed
    word maxima[slot_count];  ///< merged by `atomicMax`

    /// A term as fewer than 2^31 units of one bin.
    struct binned {
        unsigned bin;
        int units;
    };

    /// A term that is not finite sets its flag here, and has no units.
    XLOSS_DEVICE binned to_bin(float term) {
        if (!isfinite(term)) {
            atomicMax(&maxima[::isnan(term) ? nan : term > 0 ? plus_infinity : minus_infinity], word{1});
            return {};
        }
        const unsigned bits = __float_as_uint(fabsf(term));
        const unsigned exponent = ::max(bits >> 23U, 1U);
        const auto units = static_cast<int>((bits - ((exponent - 1) << 23U)) << exponent % 8);
        return {exponent / 8, term < 0 ? -units : units};
    }

    XLOSS_DEVICE void report(const input_error& error) {
        const word kind = (word(error.what) << 1U | error.in_group) << 5U | error.input;
        const word priority = ~(kind << 32U | error.row) << piece_bits;
        for (unsigned piece = 0; piece < 3; ++piece) {
            atomicMax(&maxima[error_0 + piece], priority | (error.bits >> piece * piece_bits & piece_mask));
        }
    }

    /// A whole warp calls `merge` and `clear`.
    XLOSS_DEVICE void merge(const binned_accumulator& other) {
        const unsigned i = lane_in_warp();
        if (other.bins[i] != 0) atomicAdd(&bins[i], other.bins[i]);
        if (i < slot_count && other.maxima[i] != 0) atomicMax(&maxima[i], other.maxima[i]);
    }

    XLOSS_DEVICE void clear() {
        bins[lane_in_warp()] = 0;
        if (lane_in_warp() < slot_count) maxima[lane_in_warp()] = 0;
    }

    static constexpr XLOSS_PORTABLE int exponent_of(unsigned bin) { return 8 * static_cast<int>(bin) - 150; }

    /// The sum, correctly rounded. It propagates the carries a byte at a time, and keeps the top eight bytes
    /// with a sticky bit for the rest.
    XLOSS_DEVICE double value() const {
        if (maxima[nan] != 0 || (maxima[plus_infinity] != 0 && maxima[minus_infinity] != 0)) return NAN;
        if (maxima[plus_infinity] != 0) return INFINITY;
        if (maxima[minus_infinity] != 0) return -INFINITY;
        long long carry = 0;
        for (const word bin : bins) carry = (carry + static_cast<long long>(bin)) >> 8;
        const long long sign = carry < 0 ? -1 : 1;

        word window = 0, sticky = 0, top = 0;
        int exponent = 0;
        carry = 0;
#pragma unroll 1
        for (unsigned i = 0; i < warp_size + sizeof(word); ++i, carry >>= 8) {
            if (i < warp_size) carry += sign * static_cast<long long>(bins[i]);
            sticky |= (window & 0xffU) != 0;
            window = window >> 8U | static_cast<word>(carry) << 56U;
            if (window >> 56U == 0) continue;
            top = window | sticky;
            exponent = exponent_of(i) - 56;
        }
        return ::ldexp(static_cast<double>(top), exponent) * static_cast<double>(sign);
    }

    void add_to(exact_accumulator& total) const {
        using limits = std::numeric_limits<double>;
        for (unsigned i = 0; i < warp_size; ++i) {
            total.add(std::ldexp(static_cast<std::int32_t>(bins[i] >> 32U), exponent_of(i) + 32));
            total.add(std::ldexp(static_cast<std::uint32_t>(bins[i]), exponent_of(i)));
        }
        if (maxima[nan] != 0) total.add(limits::quiet_NaN());
        if (maxima[plus_infinity] != 0) total.add(limits::infinity());
        if (maxima[minus_infinity] != 0) total.add(-limits::infinity());
    }

    XLOSS_PORTABLE double reported_divisor() const { return __builtin_bit_cast(double, maxima[divisor]); }

    XLOSS_PORTABLE bool has_error() const { return maxima[error_0] != 0; }

    bool has_error_before(const binned_accumulator& other) const {
        return maxima[error_0] > other.maxima[error_0];
    }

    std::optional<input_error> first_error() const {
        if (!has_error()) return std::nullopt;
        const word key = ~maxima[error_0] >> piece_bits;
        input_error error{input_error::cause(key >> 38U), (key >> 37U & 1U) != 0, unsigned(key >> 32U & 31U),
                          unsigned(key), 0};
        for (unsigned piece = 0; piece < 3; ++piece) {
            error.bits |= (maxima[error_0 + piece] & piece_mask) << piece * piece_bits;
        }
        return error;
    }

private:
    static constexpr unsigned piece_bits = 22;
    static constexpr word piece_mask = (word{1} << piece_bits) - 1;
};

/// The latest call's result, double-buffered in global memory. Its first kernel adds to one half and clears
/// the other for the next call, so no memset has to precede it, and a graph may replay it any number of
/// times.
struct result_buffer {
    /// The blocks of that kernel add 2^31 to this between them. So its top bit flips once all have started,
    /// and then names the next call's half.
    unsigned arrivals;
    binned_accumulator halves[2];

    XLOSS_PORTABLE binned_accumulator& latest() { return halves[1 - (arrivals >> 31U)]; }
    XLOSS_PORTABLE const binned_accumulator& latest() const { return halves[1 - (arrivals >> 31U)]; }
};

/// Where a kernel leaves its result.
struct result_target {
    result_buffer* buffer;
    bool continues = false;  ///< whether an earlier kernel of its call has begun that
};

/// A block's contribution to a result. All its threads construct it, add to it, and call `commit`.
class block_result {
public:
    XLOSS_DEVICE explicit block_result(const result_target& target) : target_(target) {
        if (threadIdx.x == 0) {
            unsigned& arrivals = target.buffer->arrivals;
            const unsigned others = gridDim.x * gridDim.y - 1;
            arrival_ = target.continues ? ~arrivals
                                        : atomicAdd(&arrivals, in_first_block() ? (1U << 31U) - others : 1);
        }
        if (warp_in_block() == 0) shared().clear();
        __syncthreads();
    }

    XLOSS_DEVICE void report(const input_error& error) const { shared().report(error); }

    /// One thread of the grid calls it.
    XLOSS_DEVICE void report_divisor(double by) const {
        shared().maxima[binned_accumulator::divisor] = binned_accumulator::word(__double_as_longlong(by));
    }

    /// Adds, once, a term that every lane of the warp holds.
    XLOSS_DEVICE void add_once(float term) {
        const auto [bin, units] = shared().to_bin(term);
        if (lane_in_warp() == bin) units_ += units;
    }

    /// Adds each lane's term, with one warp sum for each bin that occurs. The whole warp calls it.
    XLOSS_DEVICE void add_each(float term) {
        const auto [bin, units] = shared().to_bin(term);
        for (unsigned left = __ballot_sync(whole_warp, units != 0); left != 0;) {
            const unsigned next = __shfl_sync(whole_warp, bin, lowest_bit(left));
            const long long total = widening_warp_sum(bin == next ? units : 0);
            if (lane_in_warp() == next) units_ += total;
            left &= __ballot_sync(whole_warp, bin != next);
        }
    }

    XLOSS_DEVICE void commit() const {
        if (units_ != 0) atomicAdd(&shared().bins[lane_in_warp()], binned_accumulator::word(units_));
        __syncthreads();
        if (warp_in_block() != 0) return;
        const unsigned current = __shfl_sync(whole_warp, arrival_, 0) >> 31U;
        target_.buffer->halves[current].merge(shared());
        if (in_first_block()) target_.buffer->halves[1 - current].clear();
    }

    static XLOSS_DEVICE bool in_first_block() { return blockIdx.x == 0 && blockIdx.y == 0; }

private:
    static XLOSS_DEVICE binned_accumulator& shared() {
        __shared__ binned_accumulator of_block;
        return of_block;
    }

    result_target target_;
    unsigned arrival_ = 0;
    long long units_ = 0;  ///< the warp's sum so far, in this lane's bin
};

/// The total of a result, or of the sum of several, whose terms are finite and not negative. A whole warp
/// calls it. The bins are added exactly before anything is rounded, so it does not depend on how the terms
/// were split.
XLOSS_DEVICE double total_of(const result_buffer& counted) {
    const unsigned i = lane_in_warp();
    const binned_accumulator::word units = counted.halves[0].bins[i] + counted.halves[1].bins[i];
    const double unit = __hiloint2double((1023 + binned_accumulator::exponent_of(i)) << 20, 0);
    return warp_sum(__dmul_rn(static_cast<double>(units), unit));
}

}  // namespace xloss::detail::gpu
