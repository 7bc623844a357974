#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <utility>

#include <xloss/strategy/local_replicas.hpp>
#include <xloss/strategy/mpi_membership.hpp>
#include <xloss/strategy/thread_replica.hpp>

namespace xloss::strategy {

/// Replicas that are threads of the ranks of an MPI communicator, numbered rank by rank. Constructing it,
/// `run` and destroying it are collectives. Only the thread that calls them uses MPI, one thread at a time.
class multi_worker : public detail::local_replicas {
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
        ranks_->refuse_forked_child();
        detail::mpi::or_end_job([&] {
            detail::mpi::check_thread_level(local_count());
            run_threads<replica>(step, *ranks_);
        });
        ranks_->meet<multi_worker>("the return from run");
    }

    /// For the estimator, which talks to the other ranks between runs.
    const detail::mpi::ranks& peers() const {
        ranks_->refuse_forked_child();
        return *ranks_;
    }

private:
    // The rank joins before anything can throw, so that its peers learn of its leaving.
    multi_worker(std::unique_ptr<detail::mpi::membership> joined, std::integral auto threads)
        : local_replicas(place(*joined, at_least_one("each rank of multi_worker", threads))),
          ranks_(std::move(joined)) {}

    static placement place(const detail::mpi::ranks& ranks, std::size_t threads) {
        detail::mpi::check_thread_level(threads);
        const std::size_t all = ranks.sum("multi_worker's constructor", threads);
        return {ranks.index(), ranks.count(), ranks.sum_below(threads), threads, all};
    }

    std::unique_ptr<detail::mpi::membership> ranks_;
};

}  // namespace xloss::strategy
