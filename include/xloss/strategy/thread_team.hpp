#pragma once

#include <pthread.h>

#include <atomic>
#include <cfenv>
#include <cstddef>
#include <cstdint>
#include <system_error>
#include <type_traits>
#include <vector>

#include <xloss/strategy/bell.hpp>
#include <xloss/strategy/fork_detector.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// Persistent threads that run one job together. Member 0 is whoever calls `run`.
class thread_team {
public:
    XLOSS_PER_ISA explicit thread_team(std::size_t size) {
        workers_.reserve(size - 1);
        for (std::size_t member = 1; member < size; ++member) {
            worker& next = workers_.emplace_back(worker{this, member, {}});
            if (const int error = pthread_create(&next.thread, nullptr, worker::start, &next); error != 0) {
                workers_.pop_back();
                dismiss();
                throw std::system_error(error, std::generic_category(),
                                        "xloss: cannot start a replica's thread");
            }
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

    /// Whether this process is a forked child, which lacks the threads. It may only destroy the team.
    bool inherited() const { return process_.in_child(); }

private:
    /// Not a `std::thread`, which a forked child could neither join nor free.
    struct worker {
        thread_team* team;
        std::size_t member;
        pthread_t thread;

        static void* start(void* erased) {
            const worker& self = *static_cast<worker*>(erased);
            self.team->serve(self.member);
            return nullptr;
        }
    };

    std::uint64_t post() {
        const std::uint64_t posted = ++posted_;
        start_.ring();
        return posted;
    }

    void serve(std::size_t member) {
        for (std::uint64_t turn = 1;; ++turn) {
            start_.wait_until([&] { return posted_ == turn; });
            if (call_ == nullptr || posted_ != turn) return;  // dismissed, or alone in a forked child
            // Rounding and flushing to zero are per thread, and they change a row's bits.
            std::fesetenv(&environment_);
            call_(job_, member);
            if (++done_ == turn * workers_.size()) finish_.ring();
        }
    }

    void dismiss() {
        if (inherited()) return;
        call_ = nullptr;
        post();
        for (const worker& each : workers_) pthread_join(each.thread, nullptr);
    }

    bell start_;
    bell finish_;
    alignas(interference_size) std::atomic<std::uint64_t> posted_ = 0;
    const void* job_ = nullptr;
    void (*call_)(const void*, std::size_t) = nullptr;
    std::fenv_t environment_{};
    alignas(interference_size) std::atomic<std::uint64_t> done_ = 0;
    std::vector<worker> workers_;
    fork_detector process_;
};

}  // namespace xloss::detail
