#pragma once

#include <iterator>
#include <limits>
#include <type_traits>

#include <xloss/formula/formula.hpp>
#include <xloss/support/fail.hpp>

// The arguments of the catalogue's losses: targets, predictions, parameters and named options.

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
namespace detail {

/// An option that was not given. It costs nothing at run time.
using absent = node<slot<0, level::absent, kind::real, grain::constant>>;

template <class F>
inline constexpr bool is_absent = form_of<F>.varies == level::absent;

constexpr auto times_if_given(auto factor, auto x) {
    if constexpr (is_absent<decltype(factor)>) {
        return x;
    } else {
        return factor * x;
    }
}

/// An option's value, or `otherwise` if it was not given.
constexpr auto given_or(auto value, [[maybe_unused]] double otherwise) {
    if constexpr (is_absent<decltype(value)>) {
        return otherwise;
    } else {
        return value;
    }
}

/// `factor` times `total`, which is a sum over a row. A factor for each column goes inside the sum.
template <class Factor, class Sum>
constexpr auto scaled_sum(Factor factor, Sum total) {
    if constexpr (form_of<Factor>.per_element() && !any_rejected<Sum>) {
        return make<mp::mp_first<Sum>>(factor * inner(total));
    } else {
        return factor * total;
    }
}

}  // namespace detail

/// The name of a loss's option: `binary_crossentropy(truth, logits, label_smoothing = 0.1)`.
template <name Name, const detail::domain& Allowed>
struct option : detail::keyword<option<Name, Allowed>> {
    using detail::keyword<option>::operator=;

    /// Its value among `options`, or `absent`.
    template <class... Options>
    static constexpr auto in(const Options&... options) {
        if constexpr (detail::given<option, Options...>) {
            return detail::parameter(Name.text, detail::value_of<option>(options...), Allowed);
        } else {
            return detail::absent{};
        }
    }
};

/// The mass that is spread over all classes.
inline constexpr option<"label_smoothing", detail::unit> label_smoothing{};

/// The factor on positive targets.
inline constexpr option<"pos_weight", detail::nonnegative> pos_weight{};

/// The focusing power; 2 by default.
inline constexpr option<"focal_gamma", detail::nonnegative> focal_gamma{};

/// The class balance; none by default.
inline constexpr option<"focal_alpha", detail::unit> focal_alpha{};

/// What a Dice or Tversky loss adds to both sides of its fraction.
inline constexpr option<"smooth", detail::nonnegative> smooth{};

namespace detail {

/// Checks that each of `Options` is one of the `Accepted`, given once.
template <class... Options, class... Accepted>
constexpr void accept_options(const Accepted&... /*accepted*/) {
    using keys = mp::mp_list<key_of<Options>...>;
    static_assert(
        mp::mp_is_set<keys>::value &&
            (mp::mp_contains<mp::mp_list<Accepted...>, key_of<Options>>::value && ...),
        "a loss's options are given by name, each once, as in xl::label_smoothing = 0.1. All "
        "cross-entropies take label_smoothing, the binary ones take pos_weight, the focal ones take "
        "focal_gamma and focal_alpha, and the Dice and Tversky losses take smooth");
}

}  // namespace detail
}  // namespace xloss
