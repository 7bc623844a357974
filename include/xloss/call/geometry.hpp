#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <ostream>
#include <span>
#include <sstream>
#include <string>

#include <xloss/array/overlap.hpp>
#include <xloss/call/call.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/isa.hpp>

// The run-time checks on a call's arrays as wholes: their shapes, and the memory that they share.

namespace xloss::detail::XLOSS_ISA {

/// With `per_group`, the formula's examples are groups.
constexpr extent extent_of(const parameter_name& p, bool per_group) {
    return per_group && (p.is == role::weight || p.is == role::out) ? extent::groups : p.spans;
}

/// How a call's arrays divide into rows.
struct geometry {
    xloss::shape leading;
    std::size_t rows = 0;
    std::size_t groups = 0;  ///< the entries of the first axis, unless the call has offsets
    std::size_t width = 1;
    std::size_t classes = 0;               ///< the width, unless the call has no per-element array to tell it
    axis_set columns = 0;                  ///< the axes of a per-element array that hold a row
    fastest order = fastest::last;         ///< how the leading axes number the rows
    std::optional<std::size_t> replica{};  ///< whose shard the arrays are, if they are one

    /// The rows in one entry of the first axis.
    std::size_t rows_per_entry() const {
        std::size_t product = 1;
        for (std::size_t axis = 1; axis < leading.rank(); ++axis) product *= leading[axis];
        return product;
    }
};

inline constexpr const char* binary_advice =
    "For one score a row, in the shape [N] or [N, 1], bind the 0/1 integers to truth and write "
    "binary_crossentropy(truth, logits)";

[[noreturn]] inline void fail_on_one_class(const parameter_name& a, const shape& whole) {
    fail(a, " has the shape ", whole, ", but one_hot or a softmax needs two classes or more. ",
         binary_advice);
}

/// A batch of one pair is no mistake.
[[gnu::cold, gnu::noinline]] inline void refuse_one_class(const parameter_name& a, const shape& whole,
                                                          std::span<const array_argument> arrays) {
    for (const array_argument& other : arrays) {
        if (other.part == head_part::diagonal) return;
    }
    fail_on_one_class(a, whole);
}

/// How many axes of `a`, a per-element input, count the rows.
inline std::size_t leading_rank(const parameter_name& a, const shape& whole, const signature& rules,
                                std::optional<std::int64_t> axes) {
    const auto rank = static_cast<std::int64_t>(whole.rank());
    if (axes && (*axes < 0 || *axes >= rank)) {
        fail("example_axes is ", *axes, ", but ", a, " has the shape ", whole, ": it must be from 0 to ",
             rank - 1, ", since the first axis counts the examples");
    }
    if (!axes && rules.example_axes && rank >= 3) {
        fail(a, " has the shape ", whole,
             ", and dice and tversky are useless pixel by pixel. Say how many axes "
             "make one example: example_axes = ",
             rank - 1, " takes each whole image");
    }
    if (axes == 0 && !rules.plain)
        fail("example_axes = 0 needs a formula that is a plain mean or sum of elements");
    if (rank == 1 && !rules.plain) {
        const std::size_t n = whole[0];
        if (n == 1 && rules.two_classes) fail_on_one_class(a, whole);
        if (n == 1) fail(a, " has the shape [1], but this formula needs two axes: reshape it to [1, 1]");
        if (rules.two_classes) {
            fail(a, " has the shape [", n,
                 "], but this formula needs an axis of classes. Reshape it to [1, N] if it is one example. ",
                 binary_advice);
        }
        fail(a, " has the shape [", n,
             "], which is ambiguous for this formula. Reshape it to [1, N] for one example "
             "or to [N, 1] for N examples: [1, ",
             n, "] or [", n, ", 1]");
    }
    return static_cast<std::size_t>(std::max<std::int64_t>(rank - axes.value_or(1), 1));
}

/// The axis of `a`, a per-element input, that a call's `class_axis` names.
inline std::size_t class_axis_of(const parameter_name& a, const shape& whole, std::int64_t axis) {
    const auto rank = static_cast<std::int64_t>(whole.rank());
    if (rank < 2)
        fail(a, " has the shape ", whole, ", but class_axis needs an axis of rows beside the classes");
    if (axis < -rank || axis >= rank) {
        fail("class_axis is ", axis, ", but ", a, " has the shape ", whole, ": it must be from ", -rank,
             " to ", rank - 1);
    }
    return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

/// The axes of a shape, with one of them moved to the end.
inline shape with_axis_last(const shape& whole, std::size_t axis) {
    shape moved = whole;
    std::rotate(&moved[axis], &moved[axis] + 1, &moved[0] + whole.rank());
    return moved;
}

/// Whether two per-element shapes agree. [N] is [N, 1] if `plain`.
inline bool shapes_agree(const shape& a, const shape& b, bool plain) {
    const auto is_column_of = [](const shape& column, const shape& flat) {
        return flat.rank() == 1 && column.rank() == 2 && column[0] == flat[0] && column[1] == 1;
    };
    return a == b || (plain && (is_column_of(a, b) || is_column_of(b, a)));
}

/// Advice for an argument that would fit if another axis of `model` held its classes, as with channels-first
/// scores.
[[gnu::cold, gnu::noinline]] inline std::string class_axis_advice(const array_argument& a,
                                                                  const array_argument& model) {
    const shape &found = a.shape(), &whole = model.shape();
    // With two axes, a weight a column is likelier than a transposed batch.
    if (model.spans != extent::elements || (whole.rank() == 2 && a.spans != extent::rows)) return {};
    for (const std::size_t axis : {1U, 0U}) {
        if (axis + 1 >= whole.rank()) continue;
        const shape moved = with_axis_last(whole, axis);
        const shape fitting = a.spans == extent::elements  ? moved
                              : a.spans == extent::classes ? shape{whole[axis]}
                                                           : moved.first(whole.rank() - 1);
        if (found != fitting) continue;
        std::ostringstream advice;
        advice << ". If " << model << " has its classes on axis " << axis << ", ";
        if (a.spans == extent::elements) {
            shape order = whole;
            std::iota(&order[0], &order[0] + whole.rank(), 0U);
            advice << "permute its axes to " << with_axis_last(order, axis) << ", which gives the shape "
                   << moved;
        } else {
            advice << "add class_axis = " << axis;
        }
        return advice.str();
    }
    return {};
}

inline bool has_shape(const array_argument& a, const array_argument& model, const geometry& batch,
                      const signature& rules, const call& c) {
    const shape& found = a.shape();
    switch (extent_of(a, rules.per_group())) {
        case extent::elements: return shapes_agree(found, model.shape(), rules.plain && !c.class_axis);
        case extent::rows: return found == batch.leading;
        case extent::prefix:
            return found.rank() <= batch.leading.rank() &&
                   std::equal(found.begin(), found.end(), batch.leading.begin());
        case extent::groups: return found.rank() == 1 && found[0] == batch.groups;
        case extent::classes: return found.rank() == 1 && found[0] == batch.classes;
        case extent::scalar: return found.count() == 1;
        case extent::symbols: return found.rank() == 2 && found[0] == batch.groups;
        default: return true;
    }
}

[[noreturn, gnu::cold]] inline void fail_on_shape(const array_argument& a, const array_argument& model,
                                                  const geometry& batch, bool per_group, bool advises) {
    const auto mismatch = [&](const auto&... needed) {
        const bool model_is_target = a.per_element() && model.belongs_to(key_name<truth_key>);
        const std::string advice = !advises          ? ""
                                   : model_is_target ? class_axis_advice(model, a)
                                                     : class_axis_advice(a, model);
        fail(a, " has the shape ", a.shape(), ", but ", model, " has the shape ", model.shape(),
             ", so it needs ", needed..., advice);
    };
    const extent wanted = extent_of(a, per_group);
    if (wanted == extent::elements)
        mismatch(a.is_output() ? "the same: size the buffer before the call"
                               : "the same: nothing broadcasts");
    if (wanted == extent::rows) mismatch(batch.leading, ": one number a row");
    if (wanted == extent::prefix) mismatch(batch.leading, " or a prefix of it");
    if (wanted == extent::classes)
        mismatch('[', batch.classes,
                 a.is == role::class_weight ? "]: one number a class" : "]: one number a column");
    if (wanted == extent::scalar) fail(a, " has the shape ", a.shape(), ", but a scalar is one number");
    fail(a, " has the shape ", a.shape(), ", but the call has ", batch.groups, " groups, so it needs [",
         batch.groups,
         wanted == extent::symbols ? ", longest]: a row of symbols for each" : "]: one number a group",
         ". A group is an entry of the first axis, unless the call has offsets");
}

/// The most classes that a label can name. A kernel counts columns in its precision, and gathers by 32-bit
/// indices.
inline std::size_t max_classes(dtype precision) {
    return std::size_t{1} << (precision == dtype::f32 ? 24U : 31U);
}

[[gnu::noinline]] inline axis_set named_class_axis(const parameter_name& model, const shape& whole,
                                                   const call& c) {
    const std::size_t axis = class_axis_of(model, whole, c.class_axis.value_or(-1));
    if (c.example_axes.value_or(1) != 1) {
        fail("class_axis makes one axis a row, but example_axes is ", *c.example_axes,
             ", which counts trailing axes. Give one of them");
    }
    return axis + 1 == whole.rank() ? axes_from(axis) : axis_set{1} << axis;
}

/// The axes that hold a row, in the argument that tells the most. The others count the rows.
inline axis_set column_axes(const parameter_name& model, const shape& whole, const call& c,
                            const signature& rules) {
    if (whole.rank() == 0) fail(model, " has no axes, and a batch needs one for its rows");
    if (!model.per_element()) return axes_from(whole.rank());
    if (c.class_axis && rules.example_axes && !c.example_axes && whole.rank() >= 3) {
        fail(
            "with class_axis a row is a pixel, and dice and tversky are useless pixel by pixel. Write "
            "group_dice or batch_dice, or add example_axes = 1 if that is meant");
    }
    const std::size_t leading = leading_rank(model, whole, rules, c.example_axes);
    return c.class_axis ? named_class_axis(model, whole, c) : axes_from(leading);
}

/// The first of the arguments whose shape tells the most. The others must follow it.
const auto& most_telling(const auto& arguments, const signature& rules, auto rank_of) {
    const auto place_of = [&](const auto& a) {
        const extent spans = a.is_output() ? extent::offsets : extent_of(a, rules.per_group());
        return 16 * static_cast<std::size_t>(spans) - (spans == extent::prefix ? rank_of(a) : 0);
    };
    const auto* best = &*arguments.begin();
    for (std::size_t least = SIZE_MAX; const auto& a : arguments) {
        if (place_of(a) >= least) continue;
        least = place_of(a);
        best = &a;
    }
    return *best;
}

/// Numbers the rows as they lie in `model`'s memory, if its first axis is the faster and nothing depends on
/// their order. An exact sum does not.
[[gnu::noinline]] inline void follow_memory(geometry& batch, const array_argument& model, const call& c,
                                            const signature& rules) {
    const auto ties_rows = [&](const array_argument& a) {
        return a.spans == extent::prefix && a.shape().rank() != batch.leading.rank();
    };
    if (rules.has_groups() || rules.whole.reduces_batch || c.where.shared || c.on_device ||
        c.padding_begins < batch.leading[0] || std::ranges::any_of(c.arrays, ties_rows))
        return;
    const layout& where = model.footprint().layout;
    const std::ptrdiff_t by_first = std::abs(where.merge(~batch.columns, 0, fastest::first).stride);
    if (by_first != 0 && by_first < std::abs(where.merge(~batch.columns, 0).stride))
        batch.order = fastest::first;
}

/// The geometry of a call, which throws unless all its arrays agree with it.
inline geometry measure(const call& c, const signature& rules, dtype precision) {
    const std::span<const array_argument> arrays = c.arrays;
    const array_argument& model =
        most_telling(arrays, rules, [](const array_argument& a) { return a.shape().rank(); });
    const shape& whole = model.shape();
    const bool per_element = model.per_element();

    geometry batch;
    batch.columns = column_axes(model, whole, c, rules);
    for (std::size_t axis = 0; axis < whole.rank(); ++axis) {
        if ((batch.columns >> axis & 1U) == 0) {
            batch.leading.push_back(whole[axis]);
        } else {
            batch.width *= whole[axis];
        }
    }
    batch.rows = batch.leading.count();
    batch.groups = batch.leading[0];
    batch.classes = per_element ? batch.width : max_classes(precision);
    bool knows_width = per_element;
    for (const array_argument& a : arrays) {
        if (a.spans < extent::classes) continue;
        if (a.is == role::offsets && (a.shape().rank() != 1 || a.shape()[0] == 0))
            fail("offsets has the shape ", a.shape(),
                 ", but needs one axis: a number for each group, and one more");
        if (a.is == role::offsets && extent_of(model, rules.per_group()) >= extent::groups)
            fail(
                "offsets cut rows into groups, but no argument has a number for each row. Pass one that has");
        if (a.is == role::offsets) batch.groups = a.shape()[0] - 1;
        if (knows_width || a.spans != extent::classes || a.is_output()) continue;
        batch.classes = a.shape().count();
        knows_width = a.holds == kind::column;
        if (knows_width) batch.width = batch.classes;
    }

    for (const array_argument& a : arrays) {
        if (!has_shape(a, model, batch, rules, c))
            fail_on_shape(a, model, batch, rules.per_group(), !c.class_axis);
    }
    if (per_element && !model.footprint().dense && batch.leading.rank() > 1)
        follow_memory(batch, model, c, rules);
    if (batch.rows == 0 && (batch.width != 0 || batch.groups == 0 || !rules.has_groups())) return batch;
    if (batch.width == 0) fail(model, " has the shape ", whole, ": its rows have width 0, and so no loss");
    if (knows_width && (batch.width < rules.least_width || batch.width > rules.most_width)) {
        const bool too_few = batch.width < rules.least_width;
        fail(model, " has the shape ", whole, ", and so rows of width ", batch.width,
             ", but this formula reads ", too_few ? "column " : "only up to column ",
             (too_few ? rules.least_width : rules.most_width) - 1, ", numbered from 0");
    }
    if (batch.width == 1 && rules.two_classes && knows_width) refuse_one_class(model, whole, arrays);
    if (batch.width > max_classes(precision) &&
        std::any_of(arrays.begin(), arrays.end(), [](const array_argument& a) { return a.is_label(); })) {
        fail(model, " has rows of width ", batch.width, ", and a formula with a label takes at most ",
             max_classes(precision), " classes in this precision");
    }
    return batch;
}

/// Throws if an output shares an element with another argument. A `grad` may be exactly its own input.
inline void check_overlaps(std::span<const array_argument> arrays) {
    for (const array_argument& output : arrays) {
        if (!output.is_output()) continue;
        if (overlaps_itself(output.footprint()))
            fail(output, " has several indices for one element, and is written to");
        for (const array_argument& other : arrays) {
            if (&other == &output || !overlap(output.footprint(), other.footprint())) continue;
            const bool own_input = output.is == role::grad && other.is == role::input &&
                                   output.belongs_to(other) && output.part == other.part &&
                                   output.part <= head_part::hidden;
            if (own_input && same_elements(output.footprint(), other.footprint())) continue;
            fail(output, " shares memory with ", other,
                 ". Give it a buffer of its own: only grad(x) may write over "
                 "x, and then over exactly x");
        }
    }
}

}  // namespace xloss::detail::XLOSS_ISA
