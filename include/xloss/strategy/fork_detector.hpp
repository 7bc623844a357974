#pragma once

#include <pthread.h>

#include <atomic>

namespace xloss::detail {

/// Tells whether this process is a child, by `fork`, of the one that constructed it. Such a child has only
/// the thread that forked, so it must not wait for the others, or touch a lock that they may have held.
class fork_detector {
public:
    bool in_child() const { return *forks_ != forks_at_start_; }

private:
    // A counter spares each check the system call that `getpid` is.
    static const std::atomic<unsigned>* fork_counter() {
        static std::atomic<unsigned> forks = 0;
        [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
        return &forks;
    }

    const std::atomic<unsigned>* forks_ = fork_counter();  // each shared library may have its own
    unsigned forks_at_start_ = *forks_;
};

}  // namespace xloss::detail
