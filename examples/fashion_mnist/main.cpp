#include <cstdio>
#include <exception>

#include <xloss/xloss.hpp>

#include "report.hpp"

int main(int argc, char** argv) try {
    using namespace fashion_mnist;
    const char* folder = argc > 1 ? argv[1] : debian_folder;
    const dataset training_set = read_training_set(folder);
    const dataset test_set = read_test_set(folder);

    print_heading(training_set);
    for (const int replica_count : {1, 2, 8}) {
        xloss::strategy::mirrored replicas{replica_count};
        train_and_report(replicas, training_set, test_set);
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
