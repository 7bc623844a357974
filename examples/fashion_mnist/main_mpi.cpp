// Usage: mpirun -n RANKS train_fashion_mnist_mpi [THREADS [FOLDER]]

#include <cstdio>
#include <cstdlib>
#include <exception>

#include <xloss/mpi.hpp>

#include "report.hpp"

int main(int argc, char** argv) try {
    using namespace fashion_mnist;
    xloss::strategy::multi_worker replicas{MPI_COMM_WORLD, argc > 1 ? std::atoi(argv[1]) : 1};
    const char* folder = argc > 2 ? argv[2] : debian_folder;
    const dataset training_set = read_training_set(folder);
    const dataset test_set = read_test_set(folder);

    if (replicas.host() == 0) print_heading(training_set);
    train_and_report(replicas, training_set, test_set);
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
