#pragma once

#include <limits>
#include <type_traits>

#include <xloss/formula/formula.hpp>
#include <xloss/support/fail.hpp>

// What the catalogue asks of its arguments.

namespace xloss::detail {

/// Whether a formula reads the targets and nothing else, and has not been given a kind.
template <class F>
inline constexpr bool is_target = form_of<F>.scores() == kind::real &&
                                  (std::is_same_v<inputs_of<lifted<F>>, inputs_of<input<"truth">>> ||
                                   form_of<F>.holds == kind::label);

/// A loss's prediction argument, unless it is a target.
template <class P>
constexpr auto prediction(const P& p) {
    static_assert(
        !is_target<P>,
        "the arguments are in PyTorch's order. The target comes first and the prediction second: write "
        "huber(truth, pred, 1.0) or sparse_categorical_crossentropy(label, logits)");
    if constexpr (is_target<P>) {
        return rejected{};
    } else {
        return lift(p);
    }
}

/// A loss's label argument. If the prediction stands in its place, `prediction` has the better message.
template <class Label, class P>
constexpr auto label_before(const Label& labels, const P& /*prediction*/) {
    if constexpr (is_target<P>) {
        return rejected{};
    } else {
        return checked_label(labels);
    }
}

/// The values that a loss's parameter may take.
struct domain {
    const char* description;
    double low, high;
    bool includes_low;
};

inline constexpr domain positive{"positive and finite", 0, std::numeric_limits<double>::max(), false};
inline constexpr domain nonnegative{"finite and not negative", 0, std::numeric_limits<double>::max(), true};
inline constexpr domain unit{"in [0, 1]", 0, 1, true};

/// A loss's parameter. A number outside its domain throws, or fails to compile in a constant expression.
template <class Value>
constexpr auto parameter(const char* name, const Value& value, domain allowed) {
    if constexpr (arithmetic<Value>) {
        const auto x = static_cast<double>(value);
        if (!((allowed.includes_low ? x >= allowed.low : x > allowed.low) && x <= allowed.high)) {
            fail(name, " must be ", allowed.description, ", but is ", x);
        }
    }
    return lift(value);
}

}  // namespace xloss::detail
