#pragma once

#include <unistd.h>

#include <chrono>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include <xloss/estimator/hooks/hook.hpp>

namespace xloss {

/// A stream that hooks print to, and whether it is a terminal.
class console {
public:
    console(std::ostream& out, bool terminal) : out_(&out), terminal_(terminal) {}

    /// A standard stream is a terminal if its file is.
    console(std::ostream& out) : console(out, shows_on_terminal(out)) {}

    bool is_terminal() const { return terminal_; }

    /// Prints a line, in the place of any status line.
    void line(const std::string& text) const {
        *out_ << (terminal_ ? erase : "") + text + '\n' << std::flush;
    }

    /// Prints a line that, on a terminal, the next one replaces. Auto-wrap (DECAWM) is off meanwhile, so that
    /// it takes one row.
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
/// Has the chief print all values every so many steps, and each evaluation.
class log_values : public detail::printing_hook {
public:
    template <std::integral Count = int>
    explicit log_values(Count every_steps = 100, console out = std::clog)
        : printing_hook(out), period_(detail::positive_count("the steps between logs", every_steps)) {}

    void after_step(training& run) override {
        if (run.step() % period_ == 0) detail::print_values(out_, "step", run);
    }

private:
    std::uint64_t period_;
};

/// Has the chief show the step, the recent loss, the rate and the time left, and print each evaluation. On a
/// terminal it redraws one line ten times a second. Elsewhere it prints a plain line every ten seconds.
class progress_bar : public detail::printing_hook {
    using clock = std::chrono::steady_clock;

public:
    explicit progress_bar(console out = std::clog, std::optional<double> every_seconds = std::nullopt)
        : printing_hook(out), period_(every_seconds.value_or(out.is_terminal() ? 0.1 : 10)) {}

    void begin(training& run) override {
        first_step_ = shown_step_ = run.step();
        started_ = shown_ = clock::now();
    }

    void after_step(training& run) override {
        if (!run.is_chief()) return;
        if (shown_step_ + 1 == run.step()) loss_sum_ = losses_ = 0;
        loss_sum_ += run.values().at("loss");
        ++losses_;
        if (clock::now() - shown_ < period_ || run.step() == run.last_step()) return;
        out_.status(text(run));
        shown_ = clock::now();
        shown_step_ = run.step();
    }

    void end(training& run) override {
        if (run.is_chief() && run.step() != first_step_) out_.line(text(run));
    }

private:
    /// Such as "epoch 2 [#####...............] 1200/4690  loss 0.4123  950.1 steps/s  0:00:04 left".
    std::string text(const training& run) const {
        const std::uint64_t step = run.step();
        constexpr std::size_t cells = 20;
        const auto done = static_cast<double>(step), all = static_cast<double>(run.last_step());
        const double rate = static_cast<double>(step - first_step_) /
                            std::chrono::duration<double>(clock::now() - started_).count();
        const auto filled = static_cast<std::size_t>(cells * done / all);

        std::ostringstream line;
        line << "epoch " << run.plan()[step - 1].epoch() + 1 << " [" << std::string(filled, '#')
             << std::string(cells - filled, '.') << "] " << step << '/' << run.last_step() << "  loss "
             << std::setprecision(4) << loss_sum_ / losses_ << "  " << std::fixed
             << std::setprecision(rate < 1 ? 3 : 1) << rate << " steps/s  ";
        const double left = std::ceil((all - done) / rate);
        line << std::setprecision(0) << std::floor(left / 3600) << std::setfill('0') << ':' << std::setw(2)
             << std::fmod(std::floor(left / 60), 60) << ':' << std::setw(2) << std::fmod(left, 60) << " left";
        return line.str();
    }

    std::chrono::duration<double> period_;
    std::uint64_t first_step_ = 0, shown_step_ = 0;
    clock::time_point started_, shown_;
    double loss_sum_ = 0, losses_ = 0;  // since it was last shown
};

}  // namespace xloss
