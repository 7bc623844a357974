#pragma once

#include <atomic>
#include <chrono>
#include <concepts>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <thread>

#include <xloss/strategy/fork_detector.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// Data that different threads write stays this far apart: processors fetch 64-byte lines in pairs.
inline constexpr std::size_t interference_size = 128;

inline void spin_pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // unlike `yield`, it takes time on cores with one hardware thread
#endif
}

/// An event count: it lets threads wait for a condition on sequentially consistent atomics. Whoever makes the
/// condition true calls `notify_all`, which takes no lock unless a thread is asleep.
class alignas(interference_size) event_count {
public:
    ~event_count() {
        // A condition variable's destructor waits for its sleepers, which a forked child does not have.
        if (process_.in_child()) std::construct_at(&wake_);
    }

    /// Spins, which is quickest when each thread has a core; then yields, which is quickest when threads
    /// outnumber cores; then sleeps. In a forked child no thread is left to notify, so it returns instead.
    XLOSS_PER_ISA void wait_until(std::predicate auto ready) {
        for (int spin = 0; spin < spins; ++spin) {
            if (ready()) return;
            spin_pause();
        }
        for (const auto deadline = clock::now() + yield_time; clock::now() < deadline;) {
            if (ready()) return;
            std::this_thread::yield();
        }
        if (process_.in_child()) return;
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, ready);
        --sleepers_;
    }

    void notify_all() {
        if (sleepers_ == 0 || process_.in_child()) return;
        // A sleeper holds the mutex from its last test of the condition until it is asleep.
        { const std::lock_guard lock(mutex_); }
        wake_.notify_all();
    }

private:
    using clock = std::chrono::steady_clock;
    static constexpr int spins = 64;
    static constexpr std::chrono::microseconds yield_time{100};

    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable wake_;
    fork_detector process_;
};

}  // namespace xloss::detail
