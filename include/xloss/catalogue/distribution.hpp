#pragma once

#include <numbers>

#include <xloss/catalogue/checks.hpp>

// How a loss reads class scores, whose kind says whether they are logits or probabilities.

namespace xloss {

namespace detail {

/// A probability below this counts as this in a logarithm.
inline constexpr double least_probability = 1e-7;

}  // namespace detail

namespace detail::ops {

/// log q. Below the floor the derivative stays at its value there, so a wrong prediction is never stuck.
struct floored_log_op {
    static constexpr auto value(auto q) { return raw<op::log>(maximum(least_probability, q)); }
    static constexpr auto derivative(auto q) { return 1 / maximum(least_probability, q); }
};

/// log(1 - q), floored likewise.
struct floored_log1m_op {
    static constexpr auto value(auto q) {
        return maximum(-7 * std::numbers::ln10, raw<op::log1p>(-minimum(1, q)));
    }
    static constexpr auto derivative(auto q) { return -floored_log_op::derivative(1 - q); }
};

/// The probabilities of classes that share a row.
struct class_probabilities_op {
    static constexpr auto demands = demand::classes;
    static constexpr kind declares = kind::probs;
    static constexpr auto value(auto q) { return q; }
};

}  // namespace detail::ops

namespace detail {

/// Classes that exclude each other: logits go through a softmax.
struct exclusive {
    using activation = ops::softmax_op;
    static constexpr auto probability(auto x) { return softmax(x); }
};

/// Classes that are each a yes or a no: logits go through a sigmoid.
struct independent {
    using activation = ops::sigmoid_op;
    static constexpr auto probability(auto x) { return sigmoid(x); }
};

template <class F>
inline constexpr bool holds_logits = form_of<F>.holds == kind::logits;

/// A loss's scores argument. `softmax(x)` or `sigmoid(x)` is replaced by the logits x, for stability.
template <class Classes, expression Q>
constexpr auto scores_of(const Q& q) {
    using checked = decltype(prediction(q));
    if constexpr (any_rejected<checked>) {
        return rejected{};
    } else if constexpr (std::is_same_v<mp::mp_first<Q>, typename Classes::activation>) {
        return as_logits(inner(q));
    } else if constexpr (form_of<Q>.scores() == kind::probs && std::is_same_v<Classes, exclusive>) {
        return make<ops::class_probabilities_op>(q);
    } else if constexpr (form_of<Q>.scores() != kind::real) {
        return q;
    } else {
        static_assert(
            never<Q>,
            "this loss needs to know whether its scores are logits or probabilities, and pred says "
            "neither. Write xl::logits or xl::probs, or declare the kind: as_logits(x), as_probs(x)");
        return rejected{};
    }
}

/// The probabilities of scores.
template <class Classes>
constexpr auto probability(auto q) {
    if constexpr (holds_logits<decltype(q)>) {
        return Classes::probability(q);
    } else {
        return q;
    }
}

/// A loss's target argument, as scores: whatever is not logits holds probabilities.
template <class Classes, expression T>
constexpr auto target_scores(const T& t) {
    if constexpr (arithmetic<T>) {
        return parameter("a target probability", t, unit);
    } else if constexpr (form_of<T>.scores() != kind::real) {
        return scores_of<Classes>(t);
    } else {
        static_assert(form_of<T>.holds != kind::label,
                      "this loss takes a probability for each class. For a yes or a no, write truth and bind "
                      "the 0s and 1s "
                      "to it, as integers if you like. For one of several classes write "
                      "sparse_categorical_crossentropy(label, logits), or pass one_hot(label)");
        return as_probs(detail::lift(t));
    }
}

/// A loss's target argument, as probabilities.
template <class Classes>
constexpr auto target_of(const expression auto& t) {
    return probability<Classes>(target_scores<Classes>(t));
}

/// Whether probabilities need no floor, because the formula shows the scores that they come from.
constexpr auto needs_no_floor(auto q) { return make<ops::has_stable_log_op>(q, least_probability); }

/// The logarithm of the probabilities of classes that exclude each other.
constexpr auto log_probability(auto q) {
    if constexpr (holds_logits<decltype(q)>) {
        return over_row<ops::bare_log_softmax_op>(q);
    } else {
        return where(needs_no_floor(q), log(q), primitive<ops::floored_log_op>{}(q));
    }
}

}  // namespace detail
}  // namespace xloss
