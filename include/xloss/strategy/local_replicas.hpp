#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <utility>

#include <xloss/strategy/context.hpp>
#include <xloss/strategy/placement.hpp>
#include <xloss/strategy/rendezvous.hpp>
#include <xloss/strategy/thread_team.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// The base of a strategy whose replicas in this process are threads.
class local_replicas : public placement {
public:
    static constexpr bool replicated = true;

    /// The replicas of all processes.
    std::size_t size() const { return count(); }

protected:
    XLOSS_PER_ISA explicit local_replicas(const placement& where)
        : placement(where), pool_(new thread_pool(where)) {}

    ~local_replicas() { delete pool_.load(); }

    static std::size_t at_least_one(const char* strategy, std::integral auto replicas) {
        if (replicas < 1) fail(strategy, " needs at least 1 replica, not ", +replicas);
        return static_cast<std::size_t>(replicas);
    }

    /// Calls `step` with a `Replica` on each thread, waits for all, and throws what went wrong.
    template <class Replica>
    void run_threads(auto& step, const auto& peers) {
        require_outside_run();
        thread_pool& pool = live_pool();
        const std::lock_guard lock(pool.running);
        pool.team.run([&](std::size_t member) noexcept {
            const run_scope scope;
            Replica self(*this, pool.meeting, member, peers);
            std::exception_ptr error;
            try {
                step(self);
            } catch (...) {
                error = std::current_exception();
            }
            pool.meeting.leave(member, std::move(error));
        });
        if (pool.team.inherited())
            fail<std::logic_error>(
                "this process was forked inside run, and lacks the other replicas' threads");
        pool.meeting.conclude();
    }

private:
    struct thread_pool {
        XLOSS_PER_ISA explicit thread_pool(const placement& where)
            : meeting(where.local_count(), where.first_replica()), team(where.local_count()) {}

        rendezvous meeting;
        thread_team team;
        std::mutex running;
        std::unique_ptr<thread_pool> replaced;  // kept, since another caller may still be looking at it
    };

    /// A forked child starts its own threads. Of several callers that race to do so, one wins.
    XLOSS_PER_ISA thread_pool& live_pool() {
        thread_pool* pool = pool_;
        if (!pool->team.inherited()) return *pool;
        auto fresh = std::make_unique<thread_pool>(*this);
        if (!pool_.compare_exchange_strong(pool, fresh.get())) return *pool;
        fresh->replaced.reset(pool);
        return *fresh.release();
    }

    std::atomic<thread_pool*> pool_;
};

}  // namespace xloss::detail
