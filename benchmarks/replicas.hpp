#pragma once

#include <benchmark/benchmark.h>

#include <cstddef>

#include "turns.hpp"

namespace replicas {

using turns::compare, turns::microseconds;

/// The floats in 64 MB.
inline constexpr std::size_t gradient_size = std::size_t{1} << 24;

/// A fixed number of turns keeps the ranks of an MPI job in step.
inline auto* add(const char* name, int turns, void (*body)(benchmark::State&)) {
    return benchmark::RegisterBenchmark(name, body)
        ->Iterations(turns)
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond);
}

}  // namespace replicas
