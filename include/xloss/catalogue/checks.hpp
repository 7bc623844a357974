#pragma once

#include <iterator>
#include <limits>
#include <type_traits>

#include <xloss/formula/formula.hpp>
#include <xloss/support/fail.hpp>

// What the catalogue asks of its arguments.

namespace xloss {

/// An argument of a loss: a formula or a number. Arrays are admitted too, so that they get our error.
template <class T>
concept expression = formula<T> || detail::arithmetic<T> || requires(const T& array) {
    std::size(array);
} || requires(const T& array) {
    array.shape();
};

namespace detail {

/// Whether a formula reads the targets and nothing else, and has not been given a kind.
template <class F>
inline constexpr bool is_target = false;
template <formula F>
inline constexpr bool is_target<F> = form_of<F>.scores() == kind::real &&
                                     (std::is_same_v<inputs_of<F>, inputs_of<input<"truth">>> ||
                                      form_of<F>.holds == kind::label);

template <class P>
inline constexpr bool is_prediction = formula<P> && !is_target<P>;

/// A loss's prediction argument, if it is a formula and no target.
template <expression P>
constexpr auto prediction(const P& p) {
    static_assert(
        is_node<P>,
        "a prediction is made of named inputs, never of a tensor or of a number alone. Use xl::pred "
        "or your own xl::input<\"name\">, and bind the tensor in the call: name = tensor");
    static_assert(
        !is_target<P>,
        "the arguments are in PyTorch's order. The target comes first and the prediction second: write "
        "huber(truth, pred, 1.0) or sparse_categorical_crossentropy(label, logits)");
    if constexpr (is_prediction<P>) {
        return p;
    } else {
        return rejected{};
    }
}

/// A loss's target argument. If the prediction is wrong, its error is the only one.
template <expression T, expression P>
constexpr auto target_for(const T& t, const P& /*prediction*/) {
    if constexpr (!is_prediction<P>) {
        return rejected{};
    } else if constexpr (arithmetic<T>) {
        return t;
    } else {
        return detail::lift(t);
    }
}

/// NaN if x is, and otherwise 0. A loss adds it to show a NaN that it has no other use for.
constexpr auto nan_in(formula auto x) {
    return where(x == x, 0, stop_gradient(x));  // NOLINT(misc-redundant-expression): the test for NaN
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
template <expression Value>
constexpr auto parameter(const char* name, const Value& value, domain allowed) {
    if constexpr (arithmetic<Value>) {
        const auto x = static_cast<double>(value);
        if (!((allowed.includes_low ? x >= allowed.low : x > allowed.low) && x <= allowed.high)) {
            fail(name, " must be ", allowed.description, ", but is ", x);
        }
    }
    return detail::lift(value);
}

}  // namespace detail
}  // namespace xloss
