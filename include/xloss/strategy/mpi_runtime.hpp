#pragma once

// MPI's C++ bindings would need a library of their own.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif
#include <mpi.h>

#include <concepts>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <stdexcept>

#include <xloss/strategy/replica.hpp>
#include <xloss/strategy/thread_pool.hpp>
#include <xloss/support/fail.hpp>

// Starting and ending an MPI job.

namespace xloss::detail::mpi {

/// The answer of an MPI function that writes one `int` through its last argument.
int ask(auto query, auto... arguments) {
    int answer = 0;
    query(arguments..., &answer);
    return answer;
}

/// Initialises MPI, and finalises it at exit, unless the program has taken that on.
inline void start() {
    if (ask(MPI_Finalized)) fail<std::logic_error>("multi_worker was constructed after MPI_Finalize");
    if (ask(MPI_Initialized)) return;
    ask(MPI_Init_thread, nullptr, nullptr, MPI_THREAD_SERIALIZED);
    static const fork_detector process;
    std::atexit([] {
        if (process.in_child()) return;  // a forked child is no rank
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

[[noreturn]] inline void end_job(const char* cause) noexcept {
    std::fflush(nullptr);
    std::fprintf(stderr, "multi_worker: rank %d ends the job: %s\n", ask(MPI_Comm_rank, MPI_COMM_WORLD),
                 cause);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    std::abort();
}

/// Calls `work`, and ends the job with the message of anything that it throws: other ranks may be waiting
/// for this one, where no exception can reach them.
auto or_end_job(std::invocable auto work) noexcept {
    try {
        return work();
    } catch (const std::exception& error) {
        end_job(error.what());
    } catch (...) {
        end_job("an exception that is not a std::exception");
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

}  // namespace xloss::detail::mpi
