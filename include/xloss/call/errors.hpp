#pragma once

#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <stdexcept>
#include <string_view>

#include <xloss/call/geometry.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/isa.hpp>

// The errors that lie in a call's numbers, for every back end.

namespace xloss::detail::XLOSS_ISA {

/// A row, as an error message names it.
struct row_of {
    const geometry& batch;
    std::size_t row;
    bool is_group = false;

    friend std::ostream& operator<<(std::ostream& stream, const row_of& r) {
        if (const layout leading = row_major(r.batch.leading); leading.shape.rank() > 1 && !r.is_group) {
            shape position = leading.shape;
            std::ptrdiff_t number = 0;
            for (std::size_t k = 0, rest = r.row; k < position.rank(); ++k) {
                const std::size_t axis = leading.kth_fastest(k, r.batch.order);
                position[axis] = rest % leading.shape[axis];
                rest /= leading.shape[axis];
                number += static_cast<std::ptrdiff_t>(position[axis]) * leading.strides[axis];
            }
            stream << "row " << number << " (at " << position << ')';
        } else {
            stream << (r.is_group ? "group " : "row ") << r.row;
        }
        if (r.batch.replica) stream << " of replica " << *r.batch.replica;
        return stream;
    }
};

inline constexpr const char* weight_rule = ": a weight must be finite and not negative";

[[noreturn, gnu::cold]] inline void fail_weight(const char* name, double value, row_of row) {
    fail(name, " is ", value, " in ", row, weight_rule);
}

/// The normal numbers of a precision.
struct real_range {
    double least, most, epsilon;

    explicit real_range(dtype precision)
        : least(precision == dtype::f32 ? FLT_MIN : DBL_MIN),
          most(precision == dtype::f32 ? FLT_MAX : DBL_MAX),
          epsilon(precision == dtype::f32 ? FLT_EPSILON : DBL_EPSILON) {}

    /// The range in which a divisor loses no precision.
    double least_divisor() const { return least / epsilon; }
    double most_divisor() const { return 1 / least; }
};

/// Whether `scale` is 0, or a normal number of the precision in which a kernel multiplies by it.
inline bool is_grad_scale(double scale, const real_range& range) {
    return scale == 0 || (std::abs(scale) >= range.least && std::abs(scale) <= range.most);
}

inline void check_grad_scale(double scale, const real_range& range) {
    if (is_grad_scale(scale, range)) return;
    fail("grad_scale is ", scale, ", but in this call's precision it must lie between ", range.least, " and ",
         range.most);
}

/// What a kernel multiplies the gradients by: `scale / by`, or 0 for a zero divisor. Throws if it cannot
/// divide by that without losing precision, or if the quotient overflows.
inline double gradient_multiplier(double scale, double by, const real_range& range) {
    if (by == 0) return 0;
    if (!(by >= range.least_divisor() && by <= range.most_divisor())) {
        fail("the weights add up to ", by,
             ", too far from 1 to divide by in this precision. Scale them all by one factor");
    }
    if (std::abs(scale / by) > range.most)
        fail("grad_scale over the divisor is ", scale / by,
             ", which overflows this call's precision. Lower it");
    return scale / by;
}

[[noreturn, gnu::cold]] inline void fail_class_weight(double value, std::size_t of_class) {
    fail("class_weight is ", value, " for class ", of_class, weight_rule);
}

/// `bits` are those of the label in 64 bits.
[[noreturn, gnu::cold]] inline void fail_label(const typed_name& labels, std::uint64_t bits, row_of row) {
    const bool negative = labels.type != dtype::u64 && bits >> 63U != 0;
    fail(labels, negative ? " is -" : " is ", negative ? -bits : bits, " in ", row,
         ", which is neither the ignore_label nor one of the ", row.batch.classes,
         " classes, numbered from 0");
}

[[noreturn, gnu::cold]] inline void fail_offset(std::int64_t value, std::size_t place, std::size_t rows) {
    fail("offsets[", place, "] is ", value,
         ", but offsets begin at 0, never fall, and end at the number of rows, which is ", rows);
}

[[noreturn, gnu::cold]] inline void fail_on_statistics() {
    fail<std::logic_error>(
        "this step holds the statistics of another loss, width or precision. Each loss counts "
        "its own, from the arrays that its calls get: loss.count(...)");
}

[[noreturn, gnu::cold]] inline void fail_probability(std::string_view name, double value, row_of row) {
    fail(name, " holds ", value, " in ", row,
         ", but a probability lies in [0, 1]. Scores from before a softmax or sigmoid are logits");
}

}  // namespace xloss::detail::XLOSS_ISA
