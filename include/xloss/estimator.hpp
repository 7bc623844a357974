#pragma once

// The estimator, its optimizers and its hooks. It needs nlohmann-json, protozero, Boost.CRC and zlib.

#include <xloss/xloss.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"  // as in xloss.hpp
#include <xloss/estimator/dataset.hpp>
#include <xloss/estimator/estimator.hpp>
#include <xloss/estimator/hooks/early_stopping.hpp>
#include <xloss/estimator/hooks/printing.hpp>
#pragma GCC diagnostic pop
