// Reaches the lanes by every public route, so that tests/isa/mixing sees the symbols on the way.

#include <xloss/xloss.hpp>

namespace xl = xloss;
using xl::label, xl::logits, xl::grad, xl::weight;

bool call_everything(xl::strategy::mirrored& replicas, xl::view<const int> y, xl::view<const double> w,
                     xl::view<double> x) {
    constexpr auto formula = sparse_categorical_crossentropy(label, logits);
    constexpr auto loss =
        xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_WEIGHT, xl::strategy::mirrored>(formula);
    replicas.run([&](auto& replica) {
        auto step = loss.count(replica, label = y, weight = w);
        xl::share total;
        total +=
            loss(step, label = y, logits = x, weight = w, grad(logits) = x, xl::grad_scale = step.divisor());
        xl::running_mean mean;
        static_cast<void>(step.reduce(total) + step.reduce(total, mean) + mean.value());
        replica.all_reduce(x);
    });
    static_cast<void>(loss.count(replicas, label = y));
    return check_gradient(formula, label = y, logits = x).passed();
}

double call_across_rows(xl::strategy::mirrored& replicas, xl::view<const int> starts, xl::view<double> x) {
    constexpr xl::input<"scale", xl::kind::scalar> scale;
    constexpr auto loss = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, xl::strategy::mirrored>(
        sum(group_sum(scale * logits) * batch_max(logits)));
    double slope = 0;
    const auto step = loss.count(replicas, logits = x, scale = 2.0, xl::offsets = starts);
    return step.reduce(loss(step, logits = x, scale = 2.0, xl::offsets = starts, grad(scale) = slope));
}

double call_any(const xl::any_loss<>& loss, xl::view<const int> y, xl::view<double> x) {
    return loss.count(label = y).divisor() + xl::any_loss(loss)(label = y, logits = x, grad(logits) = x);
}
