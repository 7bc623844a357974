#pragma once

#include <stdexcept>

#include <xloss/support/fail.hpp>

namespace xloss::detail {

/// Marks the calling thread as a replica for as long as it lives. Scopes do not nest.
class run_scope {
public:
    run_scope() { active_ = true; }
    ~run_scope() { active_ = false; }
    run_scope(const run_scope&) = delete;
    run_scope& operator=(const run_scope&) = delete;

    static bool active() { return active_; }

private:
    static inline thread_local bool active_ = false;
};

/// Whether the calling thread is a replica inside a strategy's `run`.
inline bool inside_run() { return run_scope::active(); }

inline void require_outside_run() {
    if (inside_run())
        fail<std::logic_error>("run was called inside run: give the replica to the loss instead");
}

}  // namespace xloss::detail
