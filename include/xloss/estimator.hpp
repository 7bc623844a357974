#pragma once

// The estimator, its optimizers, its metrics and its hooks. It needs nlohmann-json, protozero, Boost.CRC and
// zlib.

#include <xloss/xloss.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"  // as in xloss.hpp
#include <xloss/estimator/check_backward.hpp>
#include <xloss/estimator/checkpoint/warm_start.hpp>
#include <xloss/estimator/dataset.hpp>
#include <xloss/estimator/estimator.hpp>
#include <xloss/estimator/hooks/early_stopping.hpp>
#include <xloss/estimator/hooks/plateau.hpp>
#include <xloss/estimator/hooks/printing.hpp>
#include <xloss/estimator/hooks/signals.hpp>
#include <xloss/estimator/metrics/classification.hpp>
#include <xloss/estimator/metrics/regression.hpp>
#pragma GCC diagnostic pop
