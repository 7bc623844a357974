#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <system_error>
#include <vector>

#include <xloss/support/function_ref.hpp>
#include <xloss/support/isa.hpp>

// A fork-join thread pool that survives `fork`, and the event count on which its threads wait.

namespace xloss::detail {

/// Tells whether this process is a child, by `fork`, of the one that constructed it. Such a child has only
/// the thread that forked, so it must not wait for the others, or touch a lock that they may have held.
class fork_detector {
public:
    bool in_child() const { return *forks_ != forks_at_start_; }

private:
    // Comparing `getpid` would cost a system call on each check.
    static const std::atomic<unsigned>* fork_counter() {
        static std::atomic<unsigned> forks = 0;
        [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
        return &forks;
    }

    const std::atomic<unsigned>* forks_ = fork_counter();  // Each shared library may have its own.
    unsigned forks_at_start_ = *forks_;
};

/// Data that different threads write stays this far apart: processors fetch 64-byte lines in pairs.
inline constexpr std::size_t interference_size = 128;

inline void spin_pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // Unlike `yield`, it takes time on cores with one hardware thread.
#endif
}

/// An event count: it lets threads wait for a condition on sequentially consistent atomics. Whoever makes the
/// condition true calls `notify_all`, which takes no lock unless a thread is asleep.
class alignas(interference_size) event_count {
public:
    XLOSS_PER_ISA event_count() = default;

    /// Spins, which is quickest when each thread has a core; then yields, which is quickest when threads
    /// outnumber cores; then sleeps. In a forked child no thread is left to notify, so it returns instead.
    XLOSS_PER_ISA void wait_until(std::predicate auto ready) {
        for (int spin = 0; spin < spins; ++spin) {
            if (ready()) return;
            spin_pause();
        }
        for (const auto deadline = clock::now() + yield_time; clock::now() < deadline;) {
            if (ready()) return;
            sched_yield();
        }
        if (process_.in_child()) return;
        const std::lock_guard lock(mutex_);
        ++sleepers_;
        while (!ready()) pthread_cond_wait(&wake_, mutex_.native_handle());
        --sleepers_;
    }

    void notify_all() {
        if (sleepers_ == 0 || process_.in_child()) return;
        // A sleeper holds the mutex from its last test of the condition until it is asleep.
        { const std::lock_guard lock(mutex_); }
        pthread_cond_broadcast(&wake_);
    }

private:
    using clock = std::chrono::steady_clock;
    static constexpr int spins = 64;
    static constexpr std::chrono::microseconds yield_time{100};

    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    // The destructor of `std::condition_variable` would wait for sleepers that a forked child does not have.
    pthread_cond_t wake_ = PTHREAD_COND_INITIALIZER;
    fork_detector process_;
};

/// Persistent threads that run one job at a time. Thread 0 is whoever calls `run`.
class thread_pool {
public:
    XLOSS_PER_ISA explicit thread_pool(std::size_t size) {
        workers_.reserve(size - 1);
        for (std::size_t thread = 1; thread < size; ++thread) {
            if (const int error = pthread_create(&workers_.emplace_back(), nullptr, serve, this);
                error != 0) {
                workers_.pop_back();
                stop();
                throw std::system_error(error, std::generic_category(),
                                        "xloss: cannot start a replica's thread");
            }
        }
    }

    ~thread_pool() { stop(); }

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
    std::uint64_t post() {
        const std::uint64_t posted = ++posted_;
        start_.notify_all();
        return posted;
    }

    static void* serve(void* erased) {
        thread_pool& pool = *static_cast<thread_pool*>(erased);
        const std::size_t thread = ++pool.started_;
        for (std::uint64_t turn = 1;; ++turn) {
            pool.start_.wait_until([&] { return pool.posted_ == turn; });
            if (!pool.job_ || pool.posted_ != turn)
                return nullptr;  // It has stopped, or this is a forked child.
            // Rounding and flushing to zero are per thread, and they change a row's bits.
            std::fesetenv(&pool.environment_);
            pool.job_(thread);
            if (++pool.done_ == turn * pool.workers_.size()) pool.finish_.notify_all();
        }
    }

    void stop() {
        if (inherited()) return;
        job_ = {};
        post();
        for (const pthread_t each : workers_) pthread_join(each, nullptr);
    }

    event_count start_;
    event_count finish_;
    alignas(interference_size) std::atomic<std::uint64_t> posted_ = 0;
    function_ref<void(std::size_t)> job_;
    std::fenv_t environment_{};
    alignas(interference_size) std::atomic<std::uint64_t> done_ = 0;
    std::atomic<std::size_t> started_ = 0;
    std::vector<pthread_t> workers_;  // A forked child could neither join nor free a `std::thread`.
    fork_detector process_;
};

}  // namespace xloss::detail
