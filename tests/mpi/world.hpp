#pragma once

// Every rank runs every test case of this folder, in the same order, and each checks its own results. To add
// a source, list it under `mpi` in tests/meson.build. Random draws need one seed on all ranks.

#include <cstddef>
#include <type_traits>
#include <vector>

#include <xloss/strategy/multi_worker.hpp>

namespace world {

using xloss::strategy::multi_worker;

inline std::size_t rank() {
    xloss::detail::mpi::start();
    return xloss::detail::mpi::ranks(MPI_COMM_WORLD).index();
}

inline std::size_t size() {
    xloss::detail::mpi::start();
    return xloss::detail::mpi::ranks(MPI_COMM_WORLD).count();
}

/// A thread count for each rank: 2, 1, 3, 2, ...
inline std::size_t uneven_threads(std::size_t of = rank()) { return 3 - (of + 1) % 3; }

/// What `step` returns on each replica of this rank. Catch2's assertions are not thread-safe.
auto results(multi_worker& strategy, auto step) {
    std::vector<std::invoke_result_t<decltype(step), multi_worker::replica&>> each(strategy.local_count());
    strategy.run([&](auto& replica) { each[replica.index() - replica.first_replica()] = step(replica); });
    return each;
}

}  // namespace world
