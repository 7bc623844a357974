#pragma once

#include <xloss/catalogue/crossentropy.hpp>

// Losses on a matrix of similarities. A row holds one item's scores against every item of the other kind, and
// its label is the column of its match.

namespace xloss {

namespace detail::ops {

/// x - batch_logsumexp(x). Shifting first keeps a small loss accurate beside huge logits.
struct batch_log_softmax_op {
    static constexpr auto value(auto x) {
        const auto shifted = over_batch<max_shift_across>(x);
        return shifted - make<bare_log_op>(batch_sum(make<exp_nonpositive_op>(shifted)));
    }
};

}  // namespace detail::ops

/// The mean of two cross-entropies of the logits z: along the row, and down the label's column over the whole
/// batch. It is the loss of CLIP (Radford et al., 2021).
template <expression Z>
constexpr auto symmetric_info_nce(const expression auto& labels, const Z& similarities) {
    using namespace detail;
    static_assert(form_of<decltype(prediction(similarities))>.scores() != kind::probs,
                  "symmetric_info_nce takes a softmax along the rows and another down the columns, so it "
                  "needs logits and not probabilities. Pass the scaled similarities: logits * scale");
    return let(checked_label(target_for(labels, similarities)), as_logits(prediction(similarities)),
               [](auto y, auto z) {
                   return -0.5 * (at(log_probability(z), y) + at(make<ops::batch_log_softmax_op>(z), y));
               });
}

/// Σ softplus(∓z), with - at the label: a binary cross-entropy for each pair, as in SigLIP (Zhai et al.,
/// 2023). The scores may be probabilities too.
constexpr auto siglip(const expression auto& labels, const expression auto& scores) {
    using namespace detail;
    return let(checked_label(target_for(labels, scores)), scores_of<independent>(scores),
               [](auto y, auto q) { return sum(binary_terms(column_index == y, q, absent{})); });
}

}  // namespace xloss
