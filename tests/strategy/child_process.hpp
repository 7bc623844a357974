#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <concepts>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string_view>

/// Forks, and returns 0 in the child, which an alarm ends if it hangs.
inline pid_t fork_with_alarm() {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) alarm(60);
    return child;
}

inline bool succeeds(pid_t child) {
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
}

/// Whether `check` holds in a forked child, which then ends through `exit`.
bool holds_in_child(std::predicate auto check) noexcept {
    const pid_t child = fork_with_alarm();
    if (child == 0) std::exit(check() ? 0 : 1);
    return succeeds(child);
}

/// Catch2's assertions would report from the child.
bool throws_with(std::string_view words, std::invocable auto work) {
    try {
        work();
    } catch (const std::exception& error) {
        return std::string_view(error.what()).find(words) != std::string_view::npos;
    }
    return false;
}
