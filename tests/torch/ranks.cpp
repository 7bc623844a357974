#include "uneven_batch.hpp"

#include <atomic>

#include <xloss/mpi.hpp>

TEST_CASE("MPI ranks match one device, with an empty shard", "[.ranks]") {
    xl::strategy::multi_worker workers{MPI_COMM_WORLD, 2};
    const uneven_batch batch(static_cast<std::int64_t>(workers.count()) - 1);
    std::atomic<int> matches = 0;
    workers.run([&](auto& replica) { matches += batch.step_matches(replica); });
    CHECK(matches == 2);
}
