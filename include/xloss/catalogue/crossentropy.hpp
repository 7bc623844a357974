#pragma once

#include <xloss/catalogue/checks.hpp>
#include <xloss/catalogue/distribution.hpp>

// Cross-entropies of scores q against target probabilities t. The scores are logits or probabilities, and
// their kind says which. A 0 times a logarithm is 0.

namespace xloss {

namespace detail::ops {

/// The binary cross-entropy of a logit x. t softplus(-x) + (1 - t) softplus(x) is computed as
/// ([x >= 0] - t) x + log1p(exp(-|x|)), in which no term is negative, so nothing cancels.
struct logit_crossentropy_op {
    static constexpr auto slope(auto t, auto x) { return where(x < 0, 0, 1) - t; }
    static constexpr auto value(auto t, auto x) {
        return fused(slope(t, x), where(slope(t, x) == 0, 0, x), raw<op::log1p_unit>(exp_neg_abs(x)));
    }
    static constexpr auto derivative(auto t, auto x) {
        const auto tail = sigmoid_tail(x);
        return partials(-x, absorbing(slope(t, x) + where(x < 0, tail, -tail)));
    }
    static constexpr auto closed_derivative(auto t, auto x) { return partials(-x, sigmoid(x) - t); }
};

/// t sigmoid(-x) + (1 - t) sigmoid(x): the chance that a logit x is wrong.
struct logit_miss_op {
    static constexpr auto value(auto t, auto x) {
        const auto likely = 1 / (1 + exp_neg_abs(x));
        return fused(where(x < 0, t, 1 - t), likely, where(x < 0, 1 - t, t) * sigmoid_tail(x));
    }
    static constexpr auto derivative(auto t, auto x) {
        return partials(-tanh(0.5 * x), ((1 - t) - t) * sigmoid_op::derivative(x));
    }
    static constexpr auto closed_derivative(auto t, auto x) {
        return partials(1 - 2 * sigmoid(x), ((1 - t) - t) * sigmoid_op::closed_derivative(x));
    }
};

}  // namespace detail::ops

namespace detail {

/// t, moved by ε towards the uniform distribution on `classes`.
constexpr auto smoothed(auto t, auto epsilon, auto classes) {
    if constexpr (is_absent<decltype(epsilon)>) {
        return t;
    } else {
        return t * (1 - epsilon) + epsilon / classes;
    }
}

/// -(w t log q + (1 - t) log(1 - q)) for each element.
constexpr auto binary_terms(auto t, auto q, auto w) {
    if constexpr (!holds_logits<decltype(q)>) {
        // A logarithm with a floor is finite, so a plain product will do.
        constexpr auto term = [](auto mass, auto p, auto floored) {
            return where(needs_no_floor(p), weighted(mass, log(p)), mass * floored);
        };
        return -(term(times_if_given(w, t), q, primitive<ops::floored_log_op>{}(q)) +
                 term(1 - t, 1 - q, primitive<ops::floored_log1m_op>{}(q)));
    } else if constexpr (is_absent<decltype(w)>) {
        return primitive<ops::logit_crossentropy_op>{}(t, q);
    } else {
        return weighted(w * t, softplus(-q)) + weighted(1 - t, softplus(q));
    }
}

/// t(1 - q) + (1 - t)q for each element.
constexpr auto binary_miss(auto t, auto q) {
    if constexpr (holds_logits<decltype(q)>) {
        return primitive<ops::logit_miss_op>{}(t, q);
    } else {
        return t * (1 - q) + (1 - t) * q;
    }
}

/// The factor by which a focal loss discounts what is already right: `miss` to the power γ.
constexpr auto focus(auto miss, auto gamma) {
    if constexpr (is_absent<decltype(gamma)>) {
        return square(miss);
    } else {
        return pow(miss, gamma);
    }
}

}  // namespace detail

/// mean -(t log q + (1 - t) log(1 - q)). Options: `label_smoothing`, which moves t towards ½, and
/// `pos_weight`, which multiplies the first term.
template <class... Options>
constexpr auto binary_crossentropy(const expression auto& target, const expression auto& scores,
                                   const Options&... options) {
    using namespace detail;
    accept_options<Options...>(label_smoothing, pos_weight);
    return let(target_of<independent>(target_for(target, scores)), scores_of<independent>(scores),
               label_smoothing.in(options...), pos_weight.in(options...),
               [](auto t, auto q, auto epsilon, auto w) {
                   return mean(binary_terms(smoothed(t, epsilon, 2), q, w));
               });
}

/// The binary cross-entropy with each term times (t(1 - q) + (1 - t)q)^γ, and with `focal_alpha` also
/// times αt + (1 - α)(1 - t). Further options: `focal_gamma`, `label_smoothing` and `pos_weight`.
template <class... Options>
constexpr auto binary_focal_crossentropy(const expression auto& target, const expression auto& scores,
                                         const Options&... options) {
    using namespace detail;
    accept_options<Options...>(label_smoothing, pos_weight, focal_gamma, focal_alpha);
    return let(target_of<independent>(target_for(target, scores)), scores_of<independent>(scores),
               label_smoothing.in(options...), pos_weight.in(options...), focal_gamma.in(options...),
               focal_alpha.in(options...),
               [](auto hard, auto q, auto epsilon, auto w, auto gamma, auto alpha) {
                   const auto t = smoothed(hard, epsilon, 2);
                   const auto terms = focus(binary_miss(t, q), gamma) * binary_terms(t, q, w);
                   if constexpr (is_absent<decltype(alpha)>) {
                       return mean(terms);
                   } else {
                       return mean(weighted(alpha * t + (1 - alpha) * (1 - t), terms));
                   }
               });
}

/// -Σ t log q. Probabilities are not renormalised. Option: `label_smoothing`, which spreads ε over all
/// classes.
template <class... Options>
constexpr auto categorical_crossentropy(const expression auto& target, const expression auto& scores,
                                        const Options&... options) {
    using namespace detail;
    accept_options<Options...>(label_smoothing);
    return let(target_of<exclusive>(target_for(target, scores)), scores_of<exclusive>(scores),
               label_smoothing.in(options...), [](auto t, auto q, auto epsilon) {
                   return -sum(weighted(smoothed(t, epsilon, width(q)), log_probability(q)));
               });
}

/// -α Σ t (1 - q)^γ log q. Options: `focal_gamma`, `focal_alpha` and `label_smoothing`.
template <class... Options>
constexpr auto categorical_focal_crossentropy(const expression auto& target, const expression auto& scores,
                                              const Options&... options) {
    using namespace detail;
    accept_options<Options...>(label_smoothing, focal_gamma, focal_alpha);
    return let(target_of<exclusive>(target_for(target, scores)), scores_of<exclusive>(scores),
               label_smoothing.in(options...), focal_gamma.in(options...), focal_alpha.in(options...),
               [](auto t, auto q, auto epsilon, auto gamma, auto alpha) {
                   const auto mass = times_if_given(alpha, smoothed(t, epsilon, width(q)));
                   const auto terms = weighted(mass, log_probability(q));
                   return -sum(focus(1 - probability<exclusive>(q), gamma) * terms);
               });
}

/// -log q[label]: the categorical cross-entropy of a one-hot target. Option: `label_smoothing`.
template <class... Options>
constexpr auto sparse_categorical_crossentropy(const expression auto& labels, const expression auto& scores,
                                               const Options&... options) {
    using namespace detail;
    accept_options<Options...>(label_smoothing);
    return let(checked_label(target_for(labels, scores)), scores_of<exclusive>(scores),
               label_smoothing.in(options...), [](auto y, auto q, auto epsilon) {
                   const auto log_q = log_probability(q);
                   if constexpr (form_of<decltype(epsilon)>.per_element()) {
                       return -sum(weighted(smoothed(one_hot(y), epsilon, width(q)), log_q));
                   } else if constexpr (!is_absent<decltype(epsilon)>) {
                       return -(weighted(1 - epsilon, at(log_q, y)) + weighted(epsilon, mean(log_q)));
                   } else if constexpr (holds_logits<decltype(q)>) {
                       return -at(log_q, y);
                   } else {
                       return nan_in(sum(q)) - at(log_q, y);
                   }
               });
}

/// log q[label]: the log-probability of a token or an action.
constexpr auto log_prob(const expression auto& labels, const expression auto& scores) {
    return -sparse_categorical_crossentropy(labels, scores);
}

}  // namespace xloss
