// The operators that time_ops.py and time_heads.py time.

#include <xloss/torch.hpp>

#include "../heads/formulas.hpp"

TORCH_LIBRARY(timed, library) {
    namespace xl = xloss;
    constexpr auto crossentropy = xl::sparse_categorical_crossentropy(xl::label, xl::logits);
    xl::define_op<at::kFloat, at::kBFloat16>(library, "mean", xl::make_loss(crossentropy));
    xl::define_op<at::kFloat, at::kBFloat16>(library, "each",
                                             xl::make_loss<xl::reduction::NONE>(crossentropy));
    xl::define_op<at::kFloat>(library, "binary",
                              xl::make_loss(xl::binary_crossentropy(xl::truth, xl::logits)));

    const auto head = xl::logits = xl::linear("hidden", "weights");
    const auto pairs = xl::logits = xl::pairwise("hidden", "weights");
    const auto diagonal = xl::label = xl::diagonal;
    xl::define_op<at::kFloat, at::kBFloat16>(library, "crossentropy", xl::make_loss(crossentropy), head);
    xl::define_op<at::kFloat>(library, "sequences", xl::make_loss(heads::sequences), head);
    xl::define_op<at::kFloat>(library, "clip", xl::make_loss(heads::clip), diagonal, pairs);
    xl::define_op<at::kFloat>(library, "siglip", xl::make_loss(heads::siglip), diagonal, pairs);
}
