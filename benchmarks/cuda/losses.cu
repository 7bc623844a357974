// The operators that compare.py times.

#include <xloss/torch_cuda.hpp>

namespace {

namespace xl = xloss;
using xl::kind, xl::label, xl::logits, xl::pred, xl::truth;

constexpr xl::input<"teacher", kind::logits> teacher;
constexpr xl::input<"chosen", kind::row> chosen;
constexpr xl::input<"old", kind::row> old;
constexpr xl::input<"reference", kind::row> reference;
constexpr xl::input<"advantage", kind::group> advantage;

constexpr auto crossentropy = sparse_categorical_crossentropy(label, logits);
constexpr auto logp = log_prob(label, logits);

}  // namespace

TORCH_LIBRARY(timed, library) {
    using at::kFloat, at::kBFloat16;
    xl::define_op<kFloat, kBFloat16>(library, "crossentropy", xl::make_loss(crossentropy));
    xl::define_op<kFloat>(library, "binary", xl::make_loss(binary_crossentropy(truth, logits)));
    xl::define_op<kFloat>(library, "relative", xl::make_loss(relative_mean_squared_error(truth, pred, 1e-5)));
    xl::define_op<kFloat, kBFloat16>(
        library, "distillation",
        xl::make_loss(0.5 * crossentropy +
                      2.0 * kl_divergence(softmax(teacher / 2.0), softmax(logits / 2.0))));
    xl::define_op<kBFloat16>(library, "dpo", xl::make_loss(dpo(chosen, logp, reference, 0.1)));
    xl::define_op<kBFloat16>(library, "grpo",
                             xl::make_loss(group_mean(ppo_clip(advantage, logp, old, 0.2, 0.2) +
                                                      0.04 * kl_estimate(logp, reference))));
    xl::define_op<kFloat>(library, "dice",
                          xl::make_loss(crossentropy + batch_dice(one_hot(label), softmax(logits))));
    xl::define_op<kBFloat16>(library, "head", xl::make_loss(crossentropy),
                             logits = xl::linear("hidden", "weights"));
}
