#pragma once

// A LibTorch module as the model of an estimator. It needs LibTorch, and the estimator's libraries.

#include <xloss/estimator.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"  // as in xloss.hpp
#include <xloss/torch/model.hpp>
#pragma GCC diagnostic pop
