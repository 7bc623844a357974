#pragma once

#include <cstdio>
#include <exception>
#include <memory>
#include <stdexcept>

#include <xloss/strategy/fork_detector.hpp>
#include <xloss/strategy/mpi_ranks.hpp>
#include <xloss/strategy/mpi_runtime.hpp>
#include <xloss/support/fail.hpp>

namespace xloss::detail::mpi {

/// This rank's part in a private copy of a communicator. Leaving is a collective, so a rank that leaves while
/// others wait for it ends the job.
///
/// It leaves when it is destroyed or at `MPI_Finalize`, whichever is first. If an exception destroys it, it
/// stays until `MPI_Finalize`, so that a handler can print the cause before the job ends. A forked child is
/// no rank, and has nothing to leave.
class membership : public ranks {
public:
    explicit membership(MPI_Comm parent) : ranks(duplicate(parent)) {
        // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, leave, &key_, nullptr);
        MPI_Comm_set_attr(MPI_COMM_SELF, key_, new MPI_Comm(communicator()));
    }

    ~membership() {
        if (process_.in_child() || std::uncaught_exceptions() > exceptions_ || ask(MPI_Finalized)) return;
        MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
        MPI_Comm_free_keyval(&key_);
    }

    membership(const membership&) = delete;
    membership& operator=(const membership&) = delete;

    void refuse_forked_child() const {
        if (!process_.in_child()) return;
        fail<std::logic_error>(
            "multi_worker cannot run in a forked child, which is no MPI rank: use mirrored there");
    }

private:
    /// MPICH's communicators are integers, so there any number compiles as one.
    static bool is_intracommunicator(MPI_Comm handle) {
        // A bad handle is reported to the world, or since MPI 4 to `MPI_COMM_SELF`.
        const errors_return_scope of_world(MPI_COMM_WORLD), of_self(MPI_COMM_SELF);
        int inter = 0;
        return handle != MPI_COMM_NULL && MPI_Comm_test_inter(handle, &inter) == MPI_SUCCESS && inter == 0;
    }

    static MPI_Comm duplicate(MPI_Comm parent) {
        start();
        if (!is_intracommunicator(parent)) {
            fail("multi_worker takes an intracommunicator that this rank belongs to, and then its threads, ",
                 "as in multi_worker{MPI_COMM_WORLD, 4}");
        }
        MPI_Comm copy = MPI_COMM_NULL;
        if (MPI_Comm_dup(parent, &copy) != MPI_SUCCESS) end_job("MPI_Comm_dup failed");
        MPI_Comm_set_errhandler(copy, MPI_ERRORS_ARE_FATAL);  // which spares checking any later call
        return copy;
    }

    static int leave(MPI_Comm /*self*/, int /*key*/, void* attribute, void* /*state*/) {
        const std::unique_ptr<MPI_Comm> communicator(static_cast<MPI_Comm*>(attribute));
        std::fflush(nullptr);  // what this rank has printed may be why it leaves, and the job may end here
        ranks(*communicator).meet<membership>("multi_worker's destructor or MPI_Finalize");
        return MPI_Comm_free(communicator.get());
    }

    int key_ = MPI_KEYVAL_INVALID;
    int exceptions_ = std::uncaught_exceptions();
    fork_detector process_;
};

}  // namespace xloss::detail::mpi
