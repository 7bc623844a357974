#include "step.hpp"

#include <xloss/xloss.hpp>

namespace xl = xloss;
using xl::strategy::mirrored;

template <xl::variant>
double step(mirrored& replicas, xl::view<const int> labels, xl::view<const float> scores,
            xl::view<float> gradient) {
    using xl::label, xl::logits, xl::grad;
    constexpr auto loss = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, mirrored>(
        sparse_categorical_crossentropy(label, logits));
    return loss(replicas, label = labels, logits = scores, grad(logits) = gradient);
}

template double step<xl::this_variant>(mirrored&, xl::view<const int>, xl::view<const float>,
                                       xl::view<float>);
