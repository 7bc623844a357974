#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include <xloss/cuda/warp.hpp>
#include <xloss/reduction/exact_accumulator.hpp>

namespace xloss::detail::gpu {

/// What a kernel found wrong. Of several, the first kind is reported, in its first row.
struct fault {
    enum class cause : std::uint8_t { class_weight, weight, label, product, probability };

    cause what;
    unsigned input;
    unsigned row;        ///< or the class, for a class weight
    std::uint64_t bits;  ///< of the label, or of the float
};

/// What threads report: an exact sum of up to 2^32 floats, and a fault. Every word is combined by integer
/// addition or maximum, so the order in which threads arrive does not matter. All zeros is the empty page.
struct page {
    using word = unsigned long long;

    /// A fault's 64 bits are spread over three marks, which each begin with its rank.
    enum mark { fault_0, fault_1, fault_2, nan, plus_infinity, minus_infinity, divisor, mark_count };

    word bins[warp_size];  ///< the sum is that of bins[i] 2^(8 i - 150), each taken as signed
    word marks[mark_count];

    /// A term as fewer than 2^31 units of one bin.
    struct binned {
        unsigned bin;
        int units;
    };

    /// A term that is not finite leaves a mark, and has no units.
    XLOSS_DEVICE binned split(float term) {
        if (!isfinite(term)) {
            atomicMax(&marks[isnan(term) ? nan : term > 0 ? plus_infinity : minus_infinity], word{1});
            return {};
        }
        const unsigned bits = __float_as_uint(fabsf(term));
        const unsigned exponent = ::max(bits >> 23U, 1U);
        const auto units = static_cast<int>((bits - ((exponent - 1) << 23U)) << exponent % 8);
        return {exponent / 8, term < 0 ? -units : units};
    }

    XLOSS_DEVICE void report(const fault& found) {
        const word rank = ~((word(found.what) << 5U | found.input) << 32U | found.row) << piece_bits;
        for (unsigned piece = 0; piece < 3; ++piece) {
            atomicMax(&marks[fault_0 + piece], rank | (found.bits >> piece * piece_bits & piece_mask));
        }
    }

    /// Takes in another page. A whole warp calls it.
    XLOSS_DEVICE void merge(const page& other) {
        const unsigned i = lane_in_warp();
        if (other.bins[i] != 0) atomicAdd(&bins[i], other.bins[i]);
        if (i < mark_count && other.marks[i] != 0) atomicMax(&marks[i], other.marks[i]);
    }

    /// A whole warp calls it.
    XLOSS_DEVICE void clear() {
        bins[lane_in_warp()] = 0;
        if (lane_in_warp() < mark_count) marks[lane_in_warp()] = 0;
    }

    static constexpr XLOSS_PORTABLE int exponent_of(unsigned bin) { return 8 * static_cast<int>(bin) - 150; }

    void add_to(exact_accumulator& total) const {
        using limits = std::numeric_limits<double>;
        for (unsigned i = 0; i < warp_size; ++i) {
            total.add(std::ldexp(static_cast<std::int32_t>(bins[i] >> 32U), exponent_of(i) + 32));
            total.add(std::ldexp(static_cast<std::uint32_t>(bins[i]), exponent_of(i)));
        }
        if (marks[nan] != 0) total.add(limits::quiet_NaN());
        if (marks[plus_infinity] != 0) total.add(limits::infinity());
        if (marks[minus_infinity] != 0) total.add(-limits::infinity());
    }

    std::optional<fault> first_fault() const {
        if (marks[fault_0] == 0) return std::nullopt;
        const word rank = ~marks[fault_0] >> piece_bits;
        fault found{fault::cause(rank >> 37U), unsigned(rank >> 32U & 31U), unsigned(rank), 0};
        for (unsigned piece = 0; piece < 3; ++piece) {
            found.bits |= (marks[fault_0 + piece] & piece_mask) << piece * piece_bits;
        }
        return found;
    }

private:
    static constexpr unsigned piece_bits = 24;
    static constexpr word piece_mask = (word{1} << piece_bits) - 1;
};

}  // namespace xloss::detail::gpu
