// The operators that time_ops.py times.

#include <xloss/torch.hpp>

TORCH_LIBRARY(timed, library) {
    namespace xl = xloss;
    constexpr auto crossentropy = xl::sparse_categorical_crossentropy(xl::label, xl::logits);
    xl::define_op<at::kFloat, at::kBFloat16>(library, "mean", xl::make_loss(crossentropy));
    xl::define_op<at::kFloat, at::kBFloat16>(library, "each",
                                             xl::make_loss<xl::reduction::NONE>(crossentropy));
    xl::define_op<at::kFloat>(library, "binary",
                              xl::make_loss(xl::binary_crossentropy(xl::truth, xl::logits)));
}
