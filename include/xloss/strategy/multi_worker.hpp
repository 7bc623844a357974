#pragma once

#include <concepts>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include <xloss/strategy/mirrored.hpp>
#include <xloss/strategy/mpi_ranks.hpp>
#include <xloss/support/fail.hpp>

// How a rank joins an MPI job, runs its replicas, and leaves.

namespace xloss::detail::mpi {

/// Initialises MPI, and finalises it at exit, unless the program has taken that on.
inline void start() {
    if (ask(MPI_Finalized)) fail<std::logic_error>("multi_worker was constructed after MPI_Finalize");
    if (ask(MPI_Initialized)) return;
    ask(MPI_Init_thread, nullptr, nullptr, MPI_THREAD_SERIALIZED);
    static const fork_detector process;
    std::atexit([] {
        if (process.in_child()) return;  // A forked child is no rank.
        // A replica that calls exit has failed, and a rank that does not finalise ends the job.
        if (!inside_run() && !ask(MPI_Finalized)) MPI_Finalize();
    });
}

/// Throws unless the calling thread may use MPI on behalf of `threads` threads.
inline void check_thread_level(std::size_t threads) {
    const int level = ask(MPI_Query_thread);
    if (threads > 1 && level < MPI_THREAD_FUNNELED) {
        fail<std::logic_error>("multi_worker has ", threads,
                               " threads on this rank, but MPI was initialised for one: call MPI_Init_thread "
                               "with MPI_THREAD_FUNNELED, or leave the initialisation to multi_worker");
    }
    if (level < MPI_THREAD_SERIALIZED && !ask(MPI_Is_thread_main)) {
        fail<std::logic_error>(
            "multi_worker was used from another thread than the one that initialised MPI: call "
            "MPI_Init_thread with MPI_THREAD_SERIALIZED");
    }
}

/// MPICH's communicators are integers, so there any number compiles as one.
inline bool is_intracommunicator(MPI_Comm handle) {
    // A bad handle is reported to `MPI_COMM_WORLD`, or since MPI 4 to `MPI_COMM_SELF`, and must not end the
    // job.
    const MPI_Comm reported_to[]{MPI_COMM_WORLD, MPI_COMM_SELF};
    MPI_Errhandler previous[2];
    for (int i = 0; i < 2; ++i) {
        MPI_Comm_get_errhandler(reported_to[i], &previous[i]);
        MPI_Comm_set_errhandler(reported_to[i], MPI_ERRORS_RETURN);
    }
    int inter = 0;
    const bool valid = handle != MPI_COMM_NULL && MPI_Comm_test_inter(handle, &inter) == MPI_SUCCESS;
    for (int i = 0; i < 2; ++i) {
        MPI_Comm_set_errhandler(reported_to[i], previous[i]);
        MPI_Errhandler_free(&previous[i]);
    }
    return valid && inter == 0;
}

/// This rank's part in a private copy of a communicator. Leaving is a collective, so a rank that leaves while
/// others wait for it ends the job.
///
/// It leaves when it is destroyed or at `MPI_Finalize`, whichever is first. If an exception destroys it, it
/// stays until `MPI_Finalize`, so that a handler can print the cause before the job ends. A forked child is
/// no rank, and has nothing to leave.
class membership {
public:
    explicit membership(MPI_Comm parent) : group_(duplicate(parent)) {
        // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, leave, &key_, nullptr);
        MPI_Comm_set_attr(MPI_COMM_SELF, key_, new MPI_Comm(group_.handle()));
    }

    ~membership() {
        if (process_.in_child() || std::uncaught_exceptions() > exceptions_ || ask(MPI_Finalized)) return;
        MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
        MPI_Comm_free_keyval(&key_);
    }

    membership(const membership&) = delete;
    membership& operator=(const membership&) = delete;

    /// Throws in a forked child.
    const ranks& group() const {
        if (!process_.in_child()) return group_;
        fail<std::logic_error>(
            "multi_worker cannot run in a forked child, which is no MPI rank: use mirrored there");
    }

private:
    static MPI_Comm duplicate(MPI_Comm parent) {
        start();
        if (!is_intracommunicator(parent)) {
            fail("multi_worker takes an intracommunicator that this rank belongs to, and then its threads, ",
                 "as in multi_worker{MPI_COMM_WORLD, 4}");
        }
        MPI_Comm copy = MPI_COMM_NULL;
        if (MPI_Comm_dup(parent, &copy) != MPI_SUCCESS) end_job("MPI_Comm_dup failed");
        MPI_Comm_set_errhandler(copy, MPI_ERRORS_ARE_FATAL);  // No later call needs a check.
        return copy;
    }

    static int leave(MPI_Comm /*self*/, int /*key*/, void* attribute, void* /*state*/) {
        const std::unique_ptr<MPI_Comm> copy(static_cast<MPI_Comm*>(attribute));
        std::fflush(nullptr);  // The job may end here, and this rank's output may say why.
        ranks(*copy).barrier<membership>("multi_worker's destructor or MPI_Finalize");
        return MPI_Comm_free(copy.get());
    }

    ranks group_;
    int key_ = MPI_KEYVAL_INVALID;
    int exceptions_ = std::uncaught_exceptions();
    fork_detector process_;
};

}  // namespace xloss::detail::mpi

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
        const detail::mpi::ranks& ranks = membership_->group();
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
        : thread_strategy(gather_threads(joined->group(), threads), joined->group().index()),
          membership_(std::move(joined)) {}

    static std::vector<std::size_t> gather_threads(const detail::process_group& ranks,
                                                   std::integral auto threads) {
        const std::size_t mine = detail::positive_count("the number of this rank's replicas", threads);
        detail::mpi::check_thread_level(mine);
        ranks.barrier<detail::thread_strategy>("multi_worker's constructor");
        return ranks.all_gather(mine);
    }

    std::unique_ptr<detail::mpi::membership> membership_;
};

}  // namespace xloss::strategy
