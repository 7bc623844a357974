#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include <xloss/strategy/mpi_ranks.hpp>
#include <xloss/strategy/thread_replica.hpp>
#include <xloss/strategy/thread_strategy.hpp>

namespace xloss::strategy {

/// Replicas that are threads of the ranks of an MPI communicator, numbered rank by rank. Constructing it,
/// `run` and destroying it are collectives. Only the thread that calls them uses MPI, one thread at a time.
class multi_worker : public detail::thread_strategy {
public:
    using replica = detail::thread_replica<multi_worker, detail::mpi::ranks>;

    /// Ranks may differ in `threads`. If MPI is not initialised, this does it, and finalises it at exit.
    template <std::integral Count = int>
    explicit multi_worker(MPI_Comm communicator, Count threads = 1)
        : multi_worker(std::make_unique<detail::mpi::membership>(communicator), threads) {}

    /// Calls `step(replica)` on this rank's replicas as `mirrored` does, and waits for those of all ranks.
    /// Where `mirrored` would throw, this prints the message and ends the job.
    template <detail::step_for<replica> Step>
    void run(Step&& step) {
        const detail::process_group& ranks = peers();
        detail::mpi::or_end_job([&] {
            detail::mpi::check_thread_level(local_count());
            run_threads<replica>(step, ranks);
        });
        ranks.barrier<multi_worker>("the return from run");
    }

    /// The ranks, for collectives between runs. Throws in a forked child.
    const detail::process_group& peers() const { return membership_->group(); }

private:
    // The rank joins before anything can throw, so that the others learn of its leaving.
    multi_worker(std::unique_ptr<detail::mpi::membership> joined, std::integral auto threads)
        : thread_strategy(gather_threads(joined->group(), at_least_one("each rank of multi_worker", threads)),
                          joined->group().index()),
          membership_(std::move(joined)) {}

    static std::vector<std::size_t> gather_threads(const detail::process_group& ranks, std::size_t threads) {
        detail::mpi::check_thread_level(threads);
        ranks.barrier<detail::thread_strategy>("multi_worker's constructor");
        return ranks.all_gather(threads);
    }

    std::unique_ptr<detail::mpi::membership> membership_;
};

}  // namespace xloss::strategy
