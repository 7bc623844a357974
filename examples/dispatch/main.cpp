// Usage: dispatch [REPEATS]
// Runs a step in each variant that this processor supports, and prints its loss and its best time.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <string>
#include <vector>

#include "step.hpp"

namespace xl = xloss;

int main(int argc, char** argv) {
    constexpr std::size_t rows = 256, classes = 1000;
    constexpr const char* names[] = {"baseline", "avx2", "avx512"};
    const int repeats = argc > 1 ? std::stoi(argv[1]) : 1;

    std::vector<int> labels(rows);
    std::vector<float> scores(rows * classes), gradient(rows * classes);
    for (std::size_t i = 0; i < labels.size(); ++i) labels[i] = static_cast<int>(i * 37 % classes);
    for (std::size_t i = 0; i < scores.size(); ++i) scores[i] = static_cast<float>(i * i % 1009) / 256;

    xl::strategy::mirrored replicas{1};
    const auto run = [&](auto variant) {
        return step<variant>(replicas, {labels.data(), {rows}}, {scores.data(), {rows, classes}},
                             {gradient.data(), {rows, classes}});
    };

    // A program would only write `xl::dispatch(run)`.
    for (int most = 0; most <= static_cast<int>(xl::best_variant()); ++most) {
        using clock = std::chrono::steady_clock;
        auto best = clock::duration::max();
        double loss = 0;
        for (int i = 0; i < repeats; ++i) {
            const auto start = clock::now();
            loss = xl::dispatch(run, static_cast<xl::variant>(most));
            best = std::min(best, clock::now() - start);
        }
        std::printf("%-8s loss %.15f in %.1f us\n", names[most], loss,
                    std::chrono::duration<double, std::micro>(best).count());
    }
}
