#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <utility>
#include <vector>

#include <xloss/batch/topology.hpp>
#include <xloss/strategy/communicator.hpp>
#include <xloss/strategy/rendezvous.hpp>
#include <xloss/strategy/replica.hpp>
#include <xloss/strategy/thread_pool.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// The base of a strategy whose replicas in this process are threads.
class thread_strategy : public topology {
public:
    static constexpr bool replicated = true;

    /// The replicas of all processes.
    std::size_t size() const { return replicas(); }
    std::size_t count() const { return replicas(); }

protected:
    /// Host h has `threads[h]` threads.
    XLOSS_PER_ISA thread_strategy(const std::vector<std::size_t>& threads, std::size_t this_host)
        : topology(topology::of(threads, this_host)), host_offsets_{0} {
        for (const std::size_t each : threads) host_offsets_.push_back(host_offsets_.back() + each);
        state_ = new process_state(*this);
    }

    ~thread_strategy() { delete state_.load(); }

    static std::size_t at_least_one(const char* strategy, std::integral auto threads) {
        if (threads < 1) fail(strategy, " needs at least 1 replica, not ", +threads);
        return static_cast<std::size_t>(threads);
    }

    /// Calls `step` with a `Replica` on each thread, waits for all, and throws what went wrong.
    template <class Replica>
    void run_threads(auto& step, const process_group& processes) {
        require_outside_run();
        process_state& state = live_state();
        const std::lock_guard lock(state.running);
        state.pool.run([&](std::size_t thread) noexcept {
            const run_scope scope;
            Replica self(*this, thread, state.threads, processes, host_offsets_.data());
            std::exception_ptr error;
            try {
                step(self);
            } catch (...) {
                error = std::current_exception();
            }
            state.threads.leave(thread, std::move(error));
        });
        if (state.pool.inherited())
            fail<std::logic_error>(
                "this process was forked inside run, and lacks the other replicas' threads");
        state.threads.conclude();
    }

private:
    /// What a forked child cannot inherit.
    struct process_state {
        XLOSS_PER_ISA explicit process_state(const topology& where)
            : threads(where.local_count(), where.first_replica()), pool(where.local_count()) {}

        rendezvous threads;
        thread_pool pool;
        std::mutex running;
        std::unique_ptr<process_state> replaced;  ///< Another caller may still be reading it.
    };

    /// A forked child starts its own threads. Of several callers that race to do so, one wins.
    XLOSS_PER_ISA process_state& live_state() {
        process_state* state = state_;
        if (!state->pool.inherited()) return *state;
        auto fresh = std::make_unique<process_state>(*this);
        if (!state_.compare_exchange_strong(state, fresh.get())) return *state;
        fresh->replaced.reset(state);
        return *fresh.release();
    }

    std::vector<std::size_t> host_offsets_;
    std::atomic<process_state*> state_;
};

}  // namespace xloss::detail
