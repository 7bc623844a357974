#pragma once

#include <xloss/xloss.hpp>

// The formulas that references.py has in plain PyTorch.

namespace {

namespace xl = xloss;
using namespace xl::reduction;
using xl::kind, xl::label, xl::logits, xl::pred, xl::truth;
using ddp = xl::strategy::external<xl::strategy::averaged>;
using summing = xl::strategy::external<xl::strategy::summed>;

constexpr xl::input<"scale", kind::scalar> scale;
constexpr xl::input<"emphasis", kind::column> emphasis;
constexpr xl::input<"chosen", kind::row> chosen;
constexpr xl::input<"reference", kind::row> reference;

constexpr auto crossentropy = sparse_categorical_crossentropy(label, logits);
constexpr auto preference = dpo(chosen, log_prob(label, logits), reference, scale);
constexpr auto clip = symmetric_info_nce(label, scale* logits);
constexpr auto error = sum(emphasis * square(pred - truth));
constexpr auto excess = square(error - batch_mean(error));

}  // namespace
