#pragma once

#include <xloss/xloss.hpp>

// The losses that time_heads.py times, beside the cross-entropy.

namespace heads {

using xloss::label, xloss::logits;

inline constexpr xloss::input<"scale", xloss::kind::scalar> scale;

inline constexpr auto sequences = softplus(-0.001 * group_sum(log_prob(label, logits)));
inline constexpr auto clip = symmetric_info_nce(label, scale* logits);
inline constexpr auto siglip = xloss::siglip(label, scale* logits - 10);

}  // namespace heads
