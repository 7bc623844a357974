#pragma once

// The estimator, its optimizers and its hooks. It needs nlohmann-json, protozero, Boost.CRC and zlib.

#include <xloss/xloss.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"  // as in xloss.hpp
#include <xloss/estimator/early_stopping.hpp>
#include <xloss/estimator/estimator.hpp>
#include <xloss/estimator/in_memory.hpp>
#include <xloss/estimator/logging.hpp>
#include <xloss/estimator/progress_bar.hpp>
#pragma GCC diagnostic pop
