#pragma once

#include <stdexcept>
#include <type_traits>

#include <xloss/reduction/rules.hpp>
#include <xloss/support/fail.hpp>

// What the `run` of every replicated strategy has in common.

namespace xloss::detail {

/// The handle that some strategy's `run` passes to its function, or a reference to one.
template <class Replica>
concept replica_of_any = strategy_policy<typename std::remove_cvref_t<Replica>::strategy_type>;

/// What `run` takes. `std::invocable` would put six lines of library frames above any error in the step.
template <class Step, class Replica>
concept step_for = requires(Step& step, Replica& replica) {
    step(replica);
};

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
