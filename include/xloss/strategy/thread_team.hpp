#pragma once

#include <atomic>
#include <cfenv>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <type_traits>
#include <vector>

#include <xloss/strategy/bell.hpp>

namespace xloss::detail {

/// Persistent threads that run one job together. Member 0 is whoever calls `run`.
class thread_team {
public:
    explicit thread_team(std::size_t size) {
        try {
            for (std::size_t member = 1; member < size; ++member) {
                workers_.emplace_back([this, member] { serve(member); });
            }
        } catch (...) {
            dismiss();
            throw;
        }
    }

    ~thread_team() { dismiss(); }
    thread_team(const thread_team&) = delete;
    thread_team& operator=(const thread_team&) = delete;

    /// Calls `job(member)` on every member, in the caller's floating-point environment, and waits for all.
    /// One call at a time.
    template <class Job>
    requires std::is_nothrow_invocable_v<const Job&, std::size_t>
    void run(const Job& job) {
        job_ = &job;
        call_ = [](const void* erased, std::size_t member) { (*static_cast<const Job*>(erased))(member); };
        std::fegetenv(&environment_);
        const std::uint64_t all_done = post() * workers_.size();
        job(std::size_t{0});
        finish_.wait_until([&] { return done_ == all_done; });
    }

private:
    std::uint64_t post() {
        const std::uint64_t posted = ++posted_;
        start_.ring();
        return posted;
    }

    void serve(std::size_t member) {
        for (std::uint64_t turn = 1;; ++turn) {
            start_.wait_until([&] { return posted_ == turn; });
            if (call_ == nullptr) return;
            // Rounding and flushing to zero are per thread, and they change a row's bits.
            std::fesetenv(&environment_);
            call_(job_, member);
            if (++done_ == turn * workers_.size()) finish_.ring();
        }
    }

    void dismiss() {
        call_ = nullptr;
        post();
        for (std::thread& worker : workers_) worker.join();
    }

    bell start_;
    bell finish_;
    alignas(interference_size) std::atomic<std::uint64_t> posted_ = 0;
    const void* job_ = nullptr;
    void (*call_)(const void*, std::size_t) = nullptr;
    std::fenv_t environment_{};
    alignas(interference_size) std::atomic<std::uint64_t> done_ = 0;
    std::vector<std::thread> workers_;
};

}  // namespace xloss::detail
