#pragma once

#include <cstddef>
#include <optional>
#include <ostream>
#include <string>

#include <xloss/array/shape.hpp>
#include <xloss/support/fail.hpp>

// The wording of the faults that lie in an array's contents, for every kind of kernel.

namespace xloss::detail {

/// A row, as an error message names it.
struct row_name {
    const shape& leading;
    std::size_t row;
    std::optional<std::size_t> replica;  ///< if the arrays are one replica's shard

    friend std::ostream& operator<<(std::ostream& stream, const row_name& r) {
        stream << "row " << r.row;
        if (r.leading.rank() > 1) {
            shape position = r.leading;
            for (std::size_t axis = r.leading.rank(), rest = r.row; axis-- > 0; rest /= r.leading[axis]) {
                position[axis] = rest % r.leading[axis];
            }
            stream << " (at " << position << ')';
        }
        if (r.replica) stream << " of replica " << *r.replica;
        return stream;
    }
};

inline constexpr const char* weight_rule = ": a weight must be finite and not negative";

[[noreturn]] inline void fail_weight(const char* name, double value, const row_name& row) {
    fail(name, " is ", value, " in ", row, weight_rule);
}

[[noreturn]] inline void fail_class_weight(double value, std::size_t of_class) {
    fail("class_weight is ", value, " for class ", of_class, weight_rule);
}

[[noreturn]] inline void fail_label(const char* name, const std::string& value, const row_name& row,
                                    std::size_t classes) {
    fail(name, " is ", value, " in ", row, ", but there are ", classes, " classes: it must be from 0 to ",
         classes - 1, ", or be the ignore_label");
}

[[noreturn]] inline void fail_probability(const char* name, double value, const row_name& row) {
    fail(name, " holds ", value, " in ", row,
         ", but a probability lies in [0, 1]. Scores from before a softmax or sigmoid are logits");
}

}  // namespace xloss::detail
