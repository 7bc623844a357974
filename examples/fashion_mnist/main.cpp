#include <chrono>
#include <cstdio>
#include <exception>
#include <string>

#include <xloss/xloss.hpp>

#include "classifier.hpp"

namespace {

using namespace fashion_mnist;

void report(int replica_count, const dataset& training_set, const dataset& test_set) {
    xloss::strategy::mirrored replicas{replica_count};
    const auto start = std::chrono::steady_clock::now();
    const training result = train(replicas, training_set);
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;

    std::string shards;
    for (const std::size_t rows : result.last_shards) shards += std::to_string(rows) + ' ';
    std::printf("%8d  %-19s  %9.6f  %12.2f%%  %10.0f\n", replica_count, shards.c_str(),
                result.step_losses.back(), 100 * accuracy(result.model, test_set),
                static_cast<double>(training_set.labels.size()) / seconds.count());
}

}  // namespace

int main(int argc, char** argv) try {
    const char* folder = argc > 1 ? argv[1] : debian_folder;
    const dataset training_set = read_training_set(folder);
    const dataset test_set = read_test_set(folder);

    std::printf("Fashion-MNIST (Zalando Research): %zu images, batch %zu, one epoch of SGD\n",
                training_set.labels.size(), batch_size);
    std::printf("Instruction set: %s\n\n", std::string(xloss::simd::instruction_set()).c_str());
    std::puts("replicas  last batch's shards  last loss  test accuracy  examples/s");
    for (const int replica_count : {1, 2, 8}) report(replica_count, training_set, test_set);
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
