// Usage: failures SCENARIO. Rank 1 does one thing wrong, and tests/mpi/run checks how the job ends.

#include <xloss/strategy/multi_worker.hpp>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace {

void misbehave(std::string_view scenario) {
    const bool faulty = xloss::detail::mpi::ranks(MPI_COMM_WORLD).index() == 1;
    const auto is = [&](std::string_view name) { return faulty && scenario == name; };

    xloss::strategy::multi_worker strategy{MPI_COMM_WORLD, is("no_threads") ? 0 : 2};
    if (is("throws_outside_run")) throw std::runtime_error("the data set is damaged");
    if (is("skips_run")) return;
    strategy.run([&](auto& replica) {
        const bool second = replica.index() != replica.first_replica();
        replica.sum(1);
        if (is("throws") && second) throw std::runtime_error("the disk is full");
        if (is("killed")) std::raise(SIGKILL);
        if (is("exits") && second) std::exit(0);
        if (is("returns")) return;
        if (is("other_collective")) replica.reduce(xloss::share{});
        if (is("other_type")) {
            std::vector<int> integers(4);
            replica.all_reduce(integers);
        }
        std::vector<float> buffer(is("other_size") ? 0 : 4);
        try {
            replica.all_reduce(buffer);
        } catch (const std::exception&) {  // a program that carries on must not hang either
        }
    });
    MPI_Barrier(MPI_COMM_WORLD);
    if (scenario == "finalizes_first") MPI_Finalize();
}

}  // namespace

int main(int argc, char** argv) try {
    const std::string_view scenario = argc > 1 ? argv[1] : "";
    if (scenario == "single_thread") {
        MPI_Init(&argc, &argv);
    } else {
        xloss::detail::mpi::start();
    }
    misbehave(scenario);
} catch (const std::exception& error) {
    std::printf("caught: %s\n", error.what());
    return 1;
}
