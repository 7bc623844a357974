#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <limits>

namespace turns {

/// The mean time of `calls` calls in a row.
double microseconds(int calls, auto&& work) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) work();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
           calls;
}

/// The two take turns, and each keeps its best time, so that a noisy machine treats them alike.
void compare(benchmark::State& state, int calls, auto subject, auto baseline) {
    double ours = std::numeric_limits<double>::infinity(), theirs = ours;
    for (auto _ : state) {
        const double time = microseconds(calls, subject);
        state.SetIterationTime(time / 1e6);
        ours = std::min(ours, time);
        theirs = std::min(theirs, microseconds(calls, baseline));
    }
    state.counters = {{"best_us", ours}, {"baseline_us", theirs}, {"ratio", ours / theirs}};
}

}  // namespace turns
