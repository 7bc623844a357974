#pragma once

#include <xloss/formula/traits.hpp>

// The names that a call takes beside the formula's inputs.

namespace xloss {

namespace detail::key {

struct weight {
    static constexpr const char* text = "weight";
};
struct mask {
    static constexpr const char* text = "mask";
};
struct class_weight {
    static constexpr const char* text = "class_weight";
};
struct out {
    static constexpr const char* text = "out";
};
struct ignore_label {};
struct global_batch {};
struct example_axes {};
struct grad_scale {};
struct planned {};
struct running {};

template <class Input>
struct grad {
    using of = Input;
    static constexpr const char* text = "grad";
};
template <class Input>
struct add_grad {
    using of = Input;
    static constexpr const char* text = "add_grad";
};

}  // namespace detail::key

/// A factor for each row, finite and not negative. A row of weight 0 is neither read nor checked.
inline constexpr detail::keyword<detail::key::weight> weight{};

/// True, or not 0, for the rows that count. The others are neither read nor checked.
inline constexpr detail::keyword<detail::key::mask> mask{};

/// A factor for each class, multiplied into the weight of the rows that have it as their label.
inline constexpr detail::keyword<detail::key::class_weight> class_weight{};

/// A label that masks its row.
inline constexpr detail::keyword<detail::key::ignore_label> ignore_label{};

/// Under `SUM_OVER_GLOBAL_BATCH`, a fixed number of rows to divide by.
inline constexpr detail::keyword<detail::key::global_batch> global_batch{};

/// A plan's `step.size()`. If each entry is one row, and no mask, ignored label or weight bears on the
/// divisor, the replicas then need not count it together.
inline constexpr detail::keyword<detail::key::planned> planned{};

/// A `running_mean` that the batch joins, in a call that returns a number.
inline constexpr detail::keyword<detail::key::running> running{};

/// How many trailing axes make one row; 1 by default.
inline constexpr detail::keyword<detail::key::example_axes> example_axes{};

/// Multiplies the gradients and not the value.
inline constexpr detail::keyword<detail::key::grad_scale> grad_scale{};

/// Under `NONE`, the buffer for the rows' values.
inline constexpr detail::keyword<detail::key::out> out{};

namespace detail {

/// The key that marks a call as already refused.
struct refused_key {};

template <template <class> class Key, class X>
constexpr auto gradient_keyword() {
    if constexpr (!is_input<X>) {
        static_assert(
            never<X>,
            "grad takes a named input, such as grad(xl::pred) = buffer. If a local variable hides the "
            "name, qualify it with xl::");
        return keyword<refused_key>{};
    } else if constexpr (form_of<X>.holds == kind::label) {
        static_assert(
            never<X>,
            "a label is an integer and has no gradient. Ask for that of the scores: grad(logits) = buffer");
        return keyword<refused_key>{};
    } else {
        return keyword<Key<mp::mp_first<X>>>{};
    }
}

}  // namespace detail

/// `grad(x) = buffer` writes d loss / d x into the buffer, which may be x's own array.
template <class Input>
constexpr auto grad(const Input& /*x*/) {
    return detail::gradient_keyword<detail::key::grad, Input>();
}

/// `add_grad(x) = buffer` adds d loss / d x to what the buffer holds.
template <class Input>
constexpr auto add_grad(const Input& /*x*/) {
    return detail::gradient_keyword<detail::key::add_grad, Input>();
}

}  // namespace xloss
