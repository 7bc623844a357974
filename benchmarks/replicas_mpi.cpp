// Times multi_worker's collectives against bare MPI. Start it with mpirun.

#include <iostream>
#include <vector>

#include <xloss/strategy/multi_worker.hpp>

#include "replicas.hpp"

namespace {

using xloss::strategy::multi_worker;

void bare_all_reduce(std::vector<float>& values) {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
}

void all_reduce(benchmark::State& state) {
    std::vector<float> gradient(replicas::gradient_size);
    multi_worker ranks{MPI_COMM_WORLD};
    replicas::compare(
        state, 1, [&] { ranks.run([&](auto& replica) { replica.all_reduce(gradient); }); },
        [&] { bare_all_reduce(gradient); });
}

void reduce(benchmark::State& state) {
    std::vector<float> number(1);
    multi_worker{MPI_COMM_WORLD}.run([&](auto& replica) {
        replicas::compare(
            state, 100, [&] { benchmark::DoNotOptimize(replica.reduce(xloss::share{})); },
            [&] { bare_all_reduce(number); });
    });
}

}  // namespace

int main(int argc, char** argv) {
    if (multi_worker{MPI_COMM_WORLD}.host() != 0) {
        std::cout.setstate(std::ios::failbit);
        std::cerr.setstate(std::ios::failbit);
    }
    replicas::add("mpi_all_reduce_64MB/MPI_Allreduce", 30, all_reduce);
    replicas::add("mpi_reduce/MPI_Allreduce_of_one_float", 2000, reduce);
    benchmark::Initialize(&argc, argv);
    benchmark::RunSpecifiedBenchmarks();
}
