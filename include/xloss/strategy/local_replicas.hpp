#pragma once

#include <concepts>
#include <cstddef>
#include <exception>
#include <mutex>
#include <utility>

#include <xloss/strategy/context.hpp>
#include <xloss/strategy/placement.hpp>
#include <xloss/strategy/rendezvous.hpp>
#include <xloss/strategy/thread_team.hpp>
#include <xloss/support/fail.hpp>

namespace xloss::detail {

/// The base of a strategy whose replicas in this process are threads.
class local_replicas : public placement {
public:
    static constexpr bool replicated = true;

    /// The replicas of all processes.
    std::size_t size() const { return count(); }

protected:
    explicit local_replicas(const placement& where)
        : placement(where), meeting_(local_count(), first_replica()), team_(local_count()) {}

    static std::size_t at_least_one(const char* strategy, std::integral auto replicas) {
        if (replicas < 1) fail(strategy, " needs at least 1 replica, not ", +replicas);
        return static_cast<std::size_t>(replicas);
    }

    /// Calls `step` with a `Replica` on each thread, waits for all, and throws what went wrong.
    template <class Replica>
    void run_threads(auto& step, const auto& peers) {
        require_outside_run();
        const std::lock_guard lock(running_);
        team_.run([&](std::size_t member) noexcept {
            const run_scope scope;
            Replica self(*this, meeting_, member, peers);
            std::exception_ptr error;
            try {
                step(self);
            } catch (...) {
                error = std::current_exception();
            }
            meeting_.leave(member, std::move(error));
        });
        meeting_.conclude();
    }

private:
    rendezvous meeting_;
    thread_team team_;
    std::mutex running_;
};

}  // namespace xloss::detail
