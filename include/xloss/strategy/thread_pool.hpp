#pragma once

#include <pthread.h>

#include <atomic>
#include <cfenv>
#include <cstddef>
#include <cstdint>
#include <system_error>
#include <vector>

#include <xloss/strategy/event_count.hpp>
#include <xloss/strategy/fork_detector.hpp>
#include <xloss/support/function_ref.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// Persistent threads that run one job at a time, in fork-join fashion. Thread 0 is whoever calls `run`.
class thread_pool {
public:
    XLOSS_PER_ISA explicit thread_pool(std::size_t size) {
        workers_.reserve(size - 1);
        for (std::size_t thread = 1; thread < size; ++thread) {
            worker& next = workers_.emplace_back(worker{this, thread, {}});
            if (const int error = pthread_create(&next.handle, nullptr, worker::start, &next); error != 0) {
                workers_.pop_back();
                stop();
                throw std::system_error(error, std::generic_category(),
                                        "xloss: cannot start a replica's thread");
            }
        }
    }

    ~thread_pool() { stop(); }
    thread_pool(const thread_pool&) = delete;
    thread_pool& operator=(const thread_pool&) = delete;

    /// Calls `job(thread)` on every thread, in the caller's floating-point environment, and waits for all.
    /// The job must not throw.
    XLOSS_PER_ISA void run(function_ref<void(std::size_t)> job) {
        job_ = job;
        std::fegetenv(&environment_);
        const std::uint64_t all_done = post() * workers_.size();
        job(0);
        finish_.wait_until([&] { return done_ == all_done; });
    }

    /// Whether this process is a forked child, which lacks the threads. It may only destroy the pool.
    bool inherited() const { return process_.in_child(); }

private:
    /// It is no `std::thread`, because a forked child could neither join nor free one.
    struct worker {
        thread_pool* pool;
        std::size_t thread;
        pthread_t handle;

        static void* start(void* erased) {
            const worker& self = *static_cast<worker*>(erased);
            self.pool->serve(self.thread);
            return nullptr;
        }
    };

    std::uint64_t post() {
        const std::uint64_t posted = ++posted_;
        start_.notify_all();
        return posted;
    }

    void serve(std::size_t thread) {
        for (std::uint64_t turn = 1;; ++turn) {
            start_.wait_until([&] { return posted_ == turn; });
            if (!job_ || posted_ != turn) return;  // The pool has stopped, or this is a forked child.
            // Rounding and flushing to zero are per thread, and they change a row's bits.
            std::fesetenv(&environment_);
            job_(thread);
            if (++done_ == turn * workers_.size()) finish_.notify_all();
        }
    }

    void stop() {
        if (inherited()) return;
        job_ = {};
        post();
        for (const worker& each : workers_) pthread_join(each.handle, nullptr);
    }

    event_count start_;
    event_count finish_;
    alignas(interference_size) std::atomic<std::uint64_t> posted_ = 0;
    function_ref<void(std::size_t)> job_;
    std::fenv_t environment_{};
    alignas(interference_size) std::atomic<std::uint64_t> done_ = 0;
    std::vector<worker> workers_;
    fork_detector process_;
};

}  // namespace xloss::detail
