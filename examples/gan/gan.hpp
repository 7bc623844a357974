#pragma once

#include <xloss/estimator/config.hpp>

#include "layers/dense.hpp"

namespace gan {

/// Trains a hinge GAN on a cloud of points about (3, -1), and returns points that it generates. Each step has
/// two phases: the critic's, and then the generator's.
layers::matrix train_and_generate(int replica_count, const xloss::run_config& config);

}  // namespace gan
