#pragma once

#include <xloss/formula/node.hpp>

namespace xloss {

inline constexpr input<"truth"> truth{};                  ///< targets
inline constexpr input<"pred"> pred{};                    ///< real-valued predictions
inline constexpr input<"logits", kind::logits> logits{};  ///< class scores before a softmax or a sigmoid
inline constexpr input<"probs", kind::probs> probs{};     ///< class scores after one
inline constexpr input<"label", kind::label> label{};     ///< one integer class a row

namespace detail {
struct transcript_key {};
}  // namespace detail

/// The symbols of each group, for `ctc`: integers of the shape [groups, longest], padded with negative ones.
inline constexpr detail::keyword<detail::transcript_key> transcript{};

}  // namespace xloss
