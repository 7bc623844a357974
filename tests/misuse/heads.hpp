#pragma once

#include <xloss/linear.hpp>

#include "prelude.hpp"

inline constexpr auto lm = xl::make_loss(sparse_categorical_crossentropy(label, logits));
extern xt::xtensor<float, 2> h, w, dh, dw;
