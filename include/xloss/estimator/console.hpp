#pragma once

#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include <xloss/estimator/hook.hpp>

namespace xloss {

/// A stream that hooks print to, and whether it is a terminal.
class console {
public:
    console(std::ostream& out, bool terminal) : out_(&out), terminal_(terminal) {}

    /// A standard stream is a terminal if its file is.
    console(std::ostream& out) : console(out, shows_on_terminal(out)) {}

    bool is_terminal() const { return terminal_; }

    /// A line that stays.
    void line(const std::string& text) const {
        *out_ << (terminal_ ? erase : "") + text + '\n' << std::flush;
    }

    /// On a terminal, a line that the next one replaces. It is cut off at the edge rather than wrapped.
    void status(const std::string& text) const {
        if (!terminal_) return line(text);
        *out_ << erase + ("\x1b[?7l" + text) + "\x1b[?7h\r" << std::flush;
    }

private:
    static constexpr const char* erase = "\r\x1b[K";

    static bool shows_on_terminal(const std::ostream& out) {
        const char* const kind = std::getenv("TERM");
        if (kind != nullptr && std::string_view(kind) == "dumb") return false;
        if (&out == &std::cout) return ::isatty(STDOUT_FILENO) != 0;
        return (&out == &std::cerr || &out == &std::clog) && ::isatty(STDERR_FILENO) != 0;
    }

    std::ostream* out_;
    bool terminal_;
};

namespace detail {

/// Has the chief print the values, as "step 100: accuracy 0.8, loss 0.5".
inline void print_values(const console& out, const char* event, const training& run) {
    if (!run.is_chief()) return;
    std::ostringstream text;
    text << event << ' ' << run.step();
    for (const char* separator = ": "; const auto& [name, value] : run.values()) {
        text << std::exchange(separator, ", ") << name << ' ' << value;
    }
    out.line(text.str());
}

/// A hook that prints each evaluation.
class printing_hook : public hook {
public:
    explicit printing_hook(console out) : out_(out) {}

    void after_evaluation(training& run) override { print_values(out_, "evaluation at step", run); }

protected:
    console out_;
};

}  // namespace detail
}  // namespace xloss
