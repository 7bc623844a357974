#pragma once

#include <xloss/array/view.hpp>
#include <xloss/dispatch.hpp>
#include <xloss/strategy/mirrored.hpp>

/// The cross-entropy of a batch, and its gradient. step.cpp defines it once for each variant.
template <xloss::variant>
double step(xloss::strategy::mirrored& replicas, xloss::view<const int> labels,
            xloss::view<const float> scores, xloss::view<float> gradient);
