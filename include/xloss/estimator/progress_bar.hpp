#pragma once

#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <iostream>
#include <optional>
#include <sstream>
#include <string>

#include <xloss/estimator/console.hpp>
#include <xloss/estimator/hook.hpp>

namespace xloss {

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
    /// As "epoch 2 [#####...............] 1200/4690  loss 0.4123  950.1 steps/s  0:00:04 left".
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
