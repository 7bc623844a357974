#pragma once

#include <signal.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>

#include <xloss/estimator/config.hpp>
#include <xloss/estimator/hooks/hook.hpp>

namespace xloss {
namespace detail {

/// While any of these lives, SIGTERM and SIGINT only set a flag. A signal that the process ignores stays
/// ignored. The class is exported, so that shared libraries have one flag.
class [[gnu::visibility("default")]] signal_trap {
public:
    signal_trap() {
        const std::lock_guard lock(mutex_);
        if (traps_++ != 0) return;
        for (std::size_t i = 0; i < signals.size(); ++i) {
            struct sigaction ours {};
            ours.sa_handler = [](int number) { caught_ = number; };
            // A second Ctrl-C kills at once. A second SIGTERM does not, as both a scheduler and mpirun send
            // one.
            ours.sa_flags = static_cast<int>(signals[i] == SIGINT ? SA_RESTART | SA_RESETHAND : SA_RESTART);
            ::sigaction(signals[i], nullptr, &previous_[i]);
            if (previous_[i].sa_handler != SIG_IGN) ::sigaction(signals[i], &ours, nullptr);
        }
    }

    signal_trap(const signal_trap&) = delete;

    /// A signal that came too late to end training is raised again, so that it is not lost.
    ~signal_trap() {
        const std::lock_guard lock(mutex_);
        if (--traps_ != 0) return;
        for (std::size_t i = 0; i < signals.size(); ++i) ::sigaction(signals[i], &previous_[i], nullptr);
        const int late = caught_.exchange(0);
        if (late != 0 && std::uncaught_exceptions() == exceptions_) ::raise(late);
    }

    /// The last signal, or 0.
    static int caught() { return caught_; }

private:
    static constexpr std::array signals{SIGTERM, SIGINT};
    static inline std::atomic<int> caught_ = 0;
    static inline std::mutex mutex_;
    static inline int traps_ = 0;
    static inline std::array<struct sigaction, signals.size()> previous_;

    int exceptions_ = std::uncaught_exceptions();
};

}  // namespace detail

/// If any process gets SIGTERM or SIGINT, all finish their step, save it, and throw `xl::interrupted`. The
/// same call then goes on with the bits of an unbroken run. The signals' handlers are restored when the call
/// ends.
class save_on_signal : public hook {
public:
    void begin(training& run) override { run.hold(std::make_shared<detail::signal_trap>()); }
    void before_step(training& run) override { check(run); }
    void after_step(training& run) override { check(run); }

    /// No step follows the last evaluation. Any other is kept, since `before_step` comes next.
    void after_evaluation(training& run) override {
        if (run.step() == run.last_step()) check(run);
    }

private:
    static void check(const training& run) {
        const int caught = detail::signal_trap::caught();
        if (caught == 0) return;
        detail::fail<interrupted>(caught == SIGINT ? "SIGINT" : "SIGTERM", " stopped training at step ",
                                  run.step(), ". Run it again to resume");
    }
};

}  // namespace xloss
