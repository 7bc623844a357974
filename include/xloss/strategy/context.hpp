#pragma once

#include <stdexcept>

#include <xloss/support/fail.hpp>

namespace xloss::detail {

/// Exported, so that a program and its shared libraries have one copy, even under `-fvisibility=hidden`.
[[gnu::visibility("default")]] inline thread_local bool thread_is_replica = false;

/// Marks the calling thread as a replica for as long as it lives. Scopes do not nest.
class run_scope {
public:
    run_scope() { thread_is_replica = true; }
    ~run_scope() { thread_is_replica = false; }
    run_scope(const run_scope&) = delete;
    run_scope& operator=(const run_scope&) = delete;
};

/// Whether the calling thread is a replica inside a strategy's `run`.
inline bool inside_run() { return thread_is_replica; }

inline void require_outside_run() {
    if (inside_run())
        fail<std::logic_error>("run was called inside run: give the replica to the loss instead");
}

}  // namespace xloss::detail
