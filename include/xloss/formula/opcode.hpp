#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>

#include <xloss/formula/kind.hpp>

namespace xloss::detail {

/// The operations that a kernel executes. Every primitive is written in these, so a kernel for a new
/// machine implements this list and nothing else.
enum class op : std::uint8_t {
    // Leaves
    literal,     ///< a number known at compile time
    parameter,   ///< a number that the formula holds at run time
    width,       ///< the number of elements in a row
    seed,        ///< d result / d this row's loss
    weight,      ///< an example's weight; a kernel reads it as an input
    group_size,  ///< the live rows in a group; likewise
    row_input,
    element_input,
    column,  ///< an element's index in its row
    gather,  ///< an input's element in the column that the operand names

    // Arithmetic
    add,
    subtract,
    max_shift,  ///< a - b for the maximum b of a row, and 0 where they are the same infinity
    multiply,
    multiply_add,  ///< a b + c, rounded once where the machine can
    divide,
    negate,
    abs,
    copysign,
    round,
    larger,   ///< a > b ? a : b, so b if either is NaN
    smaller,  ///< a < b ? a : b, likewise
    select,
    keep,       ///< select(a, b, 0), which code generation picks
    drop,       ///< select(a, 0, b), likewise
    absorbing,  ///< never executed: after this factor, a gradient of 0 stays 0 even times infinity
    sqrt,
    exp,
    exp_nonpositive,  ///< for x <= 0; subnormal results are 0
    expm1_small,      ///< for x in [-1, 40]
    log,
    log_sum,  ///< log(a + b), without rounding the sum
    log1p,
    log1p_unit,  ///< for x in [0, 1]
    sin,
    cos,
    atan,
    erf,
    lgamma,
    digamma,
    trigamma,
    call,  ///< a user's function on doubles

    // Conditions
    less,
    less_equal,
    equal,
    not_equal,
    both,
    either,
    invert,

    // Across rows, for each column. They end a sweep, so no kernel executes them. A maximum is NaN if a term
    // is.
    group_sum,
    group_max,
    ctc,        ///< a scan over a group's rows and columns, for the blank b
    ctc_slope,  ///< its derivative by each element
    batch_sum,
    batch_max,
    sum_of_groups,
    max_of_groups,

    // From the elements of a row to one number
    sum,
    max,     ///< NaN if any element is
    nanmax,  ///< the maximum of the elements that are not NaN
    at,      ///< never executed: it becomes arithmetic on gathers
};

/// The opcodes' names, in their order.
inline constexpr const char* op_names[] = {"literal",
                                           "parameter",
                                           "width",
                                           "seed",
                                           "weight",
                                           "group_size",
                                           "row_input",
                                           "element_input",
                                           "column",
                                           "gather",
                                           "add",
                                           "subtract",
                                           "max_shift",
                                           "multiply",
                                           "multiply_add",
                                           "divide",
                                           "negate",
                                           "abs",
                                           "copysign",
                                           "round",
                                           "larger",
                                           "smaller",
                                           "select",
                                           "keep",
                                           "drop",
                                           "absorbing",
                                           "sqrt",
                                           "exp",
                                           "exp_nonpositive",
                                           "expm1_small",
                                           "log",
                                           "log_sum",
                                           "log1p",
                                           "log1p_unit",
                                           "sin",
                                           "cos",
                                           "atan",
                                           "erf",
                                           "lgamma",
                                           "digamma",
                                           "trigamma",
                                           "call",
                                           "less",
                                           "less_equal",
                                           "equal",
                                           "not_equal",
                                           "both",
                                           "either",
                                           "invert",
                                           "group_sum",
                                           "group_max",
                                           "ctc",
                                           "ctc_slope",
                                           "batch_sum",
                                           "batch_max",
                                           "sum_of_groups",
                                           "max_of_groups",
                                           "sum",
                                           "max",
                                           "nanmax",
                                           "at"};
static_assert(std::size(op_names) == static_cast<std::size_t>(op::at) + 1);

constexpr bool is_leaf(op code) { return code <= op::gather; }
constexpr bool is_condition(op code) { return code >= op::less && code <= op::invert; }
constexpr bool is_reduction(op code) { return code >= op::sum; }
constexpr bool crosses_rows(op code) { return code >= op::group_sum && code <= op::max_of_groups; }
constexpr bool reduces_group(op code) { return code >= op::group_sum && code <= op::ctc; }
constexpr bool reduces_batch(op code) { return code >= op::batch_sum && code <= op::max_of_groups; }
constexpr bool is_maximum_across(op code) {
    return code == op::group_max || code == op::batch_max || code == op::max_of_groups;
}
constexpr bool commutes(op code) {
    return code == op::add || code == op::multiply || code == op::both || code == op::either;
}

/// Whether a result has a number for each element, given whether any operand has.
constexpr bool varies_along_row(op code, bool operands_do) {
    return code == op::column || code == op::ctc_slope ||
           (operands_do && !is_reduction(code) && code != op::width && code != op::ctc);
}

/// What a reduction across rows has a term for.
constexpr grain grain_before(op code) {
    return code == op::sum_of_groups || code == op::max_of_groups ? grain::group : grain::row;
}

/// The grain of a result, given the finest of its operands.
constexpr grain grain_after(op code, grain operands) {
    if (code == op::ctc_slope) return grain::row;
    if (reduces_group(code) || code == op::group_size) return grain::group;
    return reduces_batch(code) ? grain::batch : code == op::width ? grain::constant : operands;
}

/// Whether it is a long dependency chain of machine instructions.
constexpr bool is_long(op code) { return code >= op::exp && code <= op::trigamma; }

/// Whether a result is cheaper to spill between two passes over a row than to compute again.
constexpr bool is_costly(op code) { return code == op::divide || (code >= op::sqrt && code <= op::call); }

}  // namespace xloss::detail
