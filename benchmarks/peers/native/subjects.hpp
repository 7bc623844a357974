#pragma once

#include <xloss/xloss.hpp>

// The losses under test. definitions.py says the same for the peers, under the same names.

namespace peers {

namespace xl = xloss;

/// A formula, and the inputs whose gradients are wanted, in the order of `problem::scores`. Any other
/// input is the label, the target or one of the extras.
template <class Formula, class... Scores>
struct subject {
    constexpr subject(const Formula& row_loss, xl::node<Scores>... /*scores*/) : formula(row_loss) {}

    Formula formula;
};

namespace subjects {

using xl::truth, xl::pred, xl::label, xl::logits, xl::probs;
constexpr xl::input<"second"> second;
constexpr xl::input<"third"> third;
constexpr xl::input<"teacher", xl::kind::logits> teacher;
constexpr xl::input<"logp", xl::kind::row> logp;
constexpr xl::input<"log_scale", xl::kind::scalar> log_scale;

constexpr xl::input<"chosen", xl::kind::row> chosen;
constexpr xl::input<"old", xl::kind::row> old;
constexpr xl::input<"reference", xl::kind::row> reference;
constexpr xl::input<"observed", xl::kind::row> observed;
constexpr xl::input<"advantage", xl::kind::group> advantage;
constexpr xl::input<"quantile", xl::kind::column> quantile;
constexpr xl::input<"delta", xl::kind::scalar> delta;

/// The inputs of `problem::extras`, in its order.
using extras =
    xl::detail::inputs_of<decltype(chosen + old + reference + observed + advantage + quantile + delta)>;

constexpr subject mean_squared_error{xl::mean_squared_error(truth, pred), pred};
constexpr subject mean_absolute_error{xl::mean_absolute_error(truth, pred), pred};
constexpr subject relative_mean_squared_error{xl::relative_mean_squared_error(truth, pred, 1e-5), pred};
constexpr subject mean_absolute_percentage_error{xl::mean_absolute_percentage_error(truth, pred), pred};
constexpr subject mean_squared_logarithmic_error{xl::mean_squared_logarithmic_error(truth, pred), pred};
constexpr subject huber{xl::huber(truth, pred, 1.0), pred};
constexpr subject smooth_l1{xl::smooth_l1(truth, pred, 0.5), pred};
constexpr subject log_cosh{xl::log_cosh(truth, pred), pred};
constexpr subject pinball{xl::pinball(truth, pred, 0.9), pred};
constexpr subject poisson{xl::poisson(truth, exp(pred)), pred};
constexpr subject gaussian_nll{xl::gaussian_nll(truth, pred, second), pred, second};
constexpr subject cosine_distance{xl::cosine_distance(truth, pred), pred};

constexpr subject binary_crossentropy{xl::binary_crossentropy(truth, logits), logits};
constexpr subject binary_focal_crossentropy{xl::binary_focal_crossentropy(truth, logits), logits};
constexpr subject categorical_crossentropy{xl::categorical_crossentropy(truth, logits), logits};
constexpr subject sparse_categorical_crossentropy{xl::sparse_categorical_crossentropy(label, logits), logits};
constexpr subject categorical_focal_crossentropy{xl::categorical_focal_crossentropy(truth, logits), logits};
constexpr subject kl_divergence{xl::kl_divergence(truth, logits), logits};
constexpr subject js_divergence{xl::js_divergence(truth, logits), logits};

constexpr subject hinge{xl::hinge(truth, pred), pred};
constexpr subject squared_hinge{xl::squared_hinge(truth, pred), pred};
constexpr subject soft_margin{xl::soft_margin(truth, pred), pred};
constexpr subject categorical_hinge{xl::categorical_hinge(truth, pred), pred};
constexpr subject multi_margin{xl::multi_margin(label, pred, 1.0), pred};
constexpr subject margin_ranking{xl::margin_ranking(truth, pred, second, 0.5), pred, second};
constexpr subject triplet_margin{xl::triplet_margin(pred, second, third, 1.0), pred, second, third};
constexpr subject gan_hinge_discriminator{xl::gan_hinge_discriminator(pred, second), pred, second};
constexpr subject gan_hinge_generator{xl::gan_hinge_generator(pred), pred};

constexpr subject dice{xl::dice(truth, probs), probs};
constexpr subject tversky{xl::tversky(truth, probs, 0.3, 0.7), probs};
constexpr subject l1_penalty{xl::l1_penalty(pred, 0.01), pred};
constexpr subject l2_penalty{xl::l2_penalty(pred, 0.01), pred};

constexpr subject blend{0.8 * huber.formula + 0.2 * relative_mean_squared_error.formula, pred};
constexpr subject distillation{
    0.5 * sparse_categorical_crossentropy.formula + 2 * xl::kl_divergence(teacher / 2, logits / 2), logits};
constexpr subject capped_z_loss{let(30 * tanh(logits / 30), label,
                                    [](auto z, auto y) {
                                        return xl::sparse_categorical_crossentropy(y, z) +
                                               1e-4 * square(logsumexp(z));
                                    }),
                                logits};

constexpr auto grpo_of(auto log_prob) {
    return group_mean(xl::ppo_clip(advantage, log_prob, old, 0.2, 0.2) +
                      0.04 * xl::kl_estimate(log_prob, reference));
}

constexpr subject dpo{xl::dpo(chosen, xl::log_prob(label, logits), reference, 0.1), logits};
constexpr subject grpo{grpo_of(xl::log_prob(label, logits)), logits};
constexpr subject grpo_of_log_probs{grpo_of(logp), logp};
constexpr subject crossentropy = sparse_categorical_crossentropy;
constexpr subject crossentropy_and_batch_dice{
    sparse_categorical_crossentropy.formula + xl::batch_dice(one_hot(label), softmax(logits)), logits};
constexpr subject load_balance{xl::load_balance(truth, logits), logits};
constexpr subject learned_temperature{xl::sparse_categorical_crossentropy(label, logits* exp(log_scale)),
                                      logits, log_scale};
constexpr subject giou{xl::giou_loss(truth, pred), pred};
constexpr subject multi_quantile{xl::pinball(observed, pred, quantile), pred};

constexpr subject group_mean_of_crossentropy{group_mean(sparse_categorical_crossentropy.formula), logits};
constexpr subject huber_of_scalar{xl::huber(truth, pred, delta), pred};
constexpr subject pinball_of_column{xl::pinball(truth, pred, quantile), pred};

}  // namespace subjects
}  // namespace peers
