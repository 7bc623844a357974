// The calls that time_catalogue.py times.

#include <cstdint>
#include <xloss/xloss.hpp>

namespace timed_catalogue {

namespace xl = xloss;
using xl::grad, xl::hessian, xl::label, xl::logits, xl::pred, xl::truth;

/// As `Arrays` in time_catalogue.py.
struct arrays {
    std::size_t rows, width, groups, longest;
    const void* targets;
    float *scores, *gradient, *second;

    template <class T>
    xl::view<T> matrix(T* data) const {
        return {data, {rows, width}};
    }
};

constexpr auto summed(auto formula) { return xl::make_loss<xl::reduction::SUM>(formula); }

template <class Input>
double both_derivatives(const arrays& a, auto formula, Input x, auto targets) {
    return summed(formula)(targets, x = a.matrix(a.scores), grad(x) = a.matrix(a.gradient),
                           hessian(x) = a.matrix(a.second));
}

double on_reals(const arrays& a, auto formula, auto x) {
    return both_derivatives(a, formula, x, truth = a.matrix(static_cast<const float*>(a.targets)));
}

extern "C" {

double timed_ctc(const arrays* a) {
    const xl::shape frames{a->groups, a->rows / a->groups, a->width};
    return summed(ctc(xl::transcript, logits))(
        xl::transcript = xl::view{static_cast<const std::int64_t*>(a->targets), {a->groups, a->longest}},
        logits = xl::view{a->scores, frames}, grad(logits) = xl::view{a->gradient, frames});
}

double timed_logistic(const arrays* a) { return on_reals(*a, binary_crossentropy(truth, logits), logits); }
double timed_focal(const arrays* a) { return on_reals(*a, binary_focal_crossentropy(truth, logits), logits); }
double timed_tweedie(const arrays* a) { return on_reals(*a, tweedie_deviance(truth, exp(pred), 1.5), pred); }
double timed_tweedie_line(const arrays* a) {
    return on_reals(*a, mean(4 * (truth * exp(-0.5 * pred) + exp(0.5 * pred) - 2 * sqrt(truth))), pred);
}
double timed_counts(const arrays* a) {
    return on_reals(*a, negative_binomial_nll(truth, exp(pred), 2.5), pred);
}
double timed_angles(const arrays* a) { return on_reals(*a, mean(1 - cos(pred - truth)), pred); }
double timed_softmax(const arrays* a) {
    return both_derivatives(*a, sparse_categorical_crossentropy(label, logits), logits,
                            label = xl::view{static_cast<const std::int64_t*>(a->targets), {a->rows}});
}
}

}  // namespace timed_catalogue
