#pragma once

#include <chrono>
#include <cstdio>
#include <string>

#include "trainer.hpp"

namespace fashion_mnist {

inline void print_heading(const dataset& training_set) {
    std::printf("Fashion-MNIST (Zalando Research): %zu images, batch %zu, one epoch of SGD\n",
                training_set.labels.size(), batch_size);
    std::printf("Instruction set: %s\n\n", std::string(xloss::simd::instruction_set()).c_str());
    std::puts("replicas  last batch's shards  last loss  test accuracy  examples/s");
}

/// Trains, and has the first process print a line of the table.
void train_and_report(auto& replicas, const dataset& training_set, const dataset& test_set) {
    const auto start = std::chrono::steady_clock::now();
    const training result = train(replicas, training_set);
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    if (replicas.host() != 0) return;

    std::string shards;
    for (const std::size_t rows : result.last_shards) shards += std::to_string(rows) + ' ';
    std::printf("%8zu  %-19s  %9.6f  %12.2f%%  %10.0f\n", replicas.size(), shards.c_str(),
                result.step_losses.back(), 100 * accuracy(result.model, test_set),
                static_cast<double>(training_set.labels.size()) / seconds.count());
}

}  // namespace fashion_mnist
