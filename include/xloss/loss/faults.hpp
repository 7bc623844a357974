#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <ostream>
#include <string>

#include <xloss/loss/geometry.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/isa.hpp>

// The wording of the faults that lie in an array's contents, for every kind of kernel.

namespace xloss::detail::XLOSS_ISA {

/// A row, as an error message names it.
struct row_of {
    const geometry& batch;
    std::size_t row;

    friend std::ostream& operator<<(std::ostream& stream, const row_of& r) {
        stream << "row " << r.row;
        if (const shape& leading = r.batch.leading; leading.rank() > 1) {
            shape position = leading;
            for (std::size_t axis = leading.rank(), rest = r.row; axis-- > 0; rest /= leading[axis]) {
                position[axis] = rest % leading[axis];
            }
            stream << " (at " << position << ')';
        }
        if (r.batch.replica) stream << " of replica " << *r.batch.replica;
        return stream;
    }
};

inline constexpr const char* weight_rule = ": a weight must be finite and not negative";

[[noreturn, gnu::cold]] inline void fail_weight(const char* name, double value, row_of row) {
    fail(name, " is ", value, " in ", row, weight_rule);
}

/// Throws unless a kernel that computes in `T` can divide by this without losing precision.
template <class T>
void check_divisor(double by) {
    using limits = std::numeric_limits<T>;
    if (by == 0 || (by >= limits::min() / limits::epsilon() && by <= 1 / limits::min())) return;
    fail("the weights add up to ", by,
         ", too far from 1 to divide by in this precision. Scale them all by one factor");
}

/// Throws unless `scale` is 0, or a normal number of the type `T` in which a kernel multiplies by it.
template <class T>
void check_grad_scale(double scale) {
    using limits = std::numeric_limits<T>;
    if (scale == 0 ||
        (std::isfinite(scale) && std::abs(scale) >= limits::min() && std::abs(scale) <= limits::max()))
        return;
    fail("grad_scale is ", scale, ", but in this call's precision it must lie between ", limits::min(),
         " and ", limits::max());
}

/// What a kernel multiplies the gradients by: `scale / by`, or 0 for a zero divisor. Throws if that
/// overflows.
template <class T>
T gradient_multiplier(double scale, double by) {
    if (by == 0) return 0;
    if (std::abs(scale / by) > std::numeric_limits<T>::max())
        fail("grad_scale over the divisor is ", scale / by,
             ", which overflows this call's precision. Lower it");
    return static_cast<T>(scale / by);
}

[[noreturn, gnu::cold]] inline void fail_class_weight(double value, std::size_t of_class) {
    fail("class_weight is ", value, " for class ", of_class, weight_rule);
}

[[noreturn, gnu::cold]] inline void fail_label(const char* name, const std::string& value, row_of row) {
    fail(name, " is ", value, " in ", row, ", which is neither the ignore_label nor one of the ",
         row.batch.classes, " classes, numbered from 0");
}

[[noreturn, gnu::cold]] inline void fail_probability(const char* name, double value, row_of row) {
    fail(name, " holds ", value, " in ", row,
         ", but a probability lies in [0, 1]. Scores from before a softmax or sigmoid are logits");
}

}  // namespace xloss::detail::XLOSS_ISA
