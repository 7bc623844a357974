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

#include <xloss/strategy/replica.hpp>
#include <xloss/strategy/thread_pool.hpp>
#include <xloss/strategy/thread_replica.hpp>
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

    /// Calls `step` with a `Replica` on each thread, waits for all, and throws what went wrong.
    template <class Replica>
    void run_threads(auto& step, const auto& processes) {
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

namespace xloss::strategy {

/// Replicas that are persistent threads of this process. There may be more of them than cores. A child
/// made by `fork` starts its own at its first `run`.
class mirrored : public detail::thread_strategy {
public:
    using replica = detail::thread_replica<mirrored, detail::single_process>;

    explicit mirrored(std::integral auto threads)
        : thread_strategy({detail::positive_count("the number of replicas", threads)}, 0) {}

    /// Calls `step(replica)` on all replicas at once and waits for them, without allocating. The caller is
    /// replica 0, and the others take its floating-point environment. Calls from several threads take turns.
    ///
    /// If replicas throw, so does `run`, with the exception of the lowest. It also throws if one returns
    /// while others wait in a collective. Either way none is left waiting, and the strategy stays usable.
    template <detail::step_for<replica> Step>
    void run(Step&& step) {
        run_threads<replica>(step, detail::single_device);
    }

    /// The processes, for collectives between runs.
    static const detail::process_group& peers() { return detail::single_device; }
};

}  // namespace xloss::strategy
