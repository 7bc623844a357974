#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <sstream>
#include <string>
#include <utility>

#include <xloss/estimator/config.hpp>
#include <xloss/estimator/hook.hpp>

// Hooks that end training. Each watches a metric of the evaluation or, if that has none of the name, a value
// of the training steps. A run that one has stopped stays stopped, until the hook is removed or made more
// lenient.

namespace xloss {

struct stopping_options {
    /// Values from before this step are not looked at.
    std::int64_t min_steps = 0;

    /// How far a value must pass the best one, or the threshold, to count.
    double min_delta = 0;

    /// Whether training ends with the variables of the best value. The checkpoints then hold a copy of those.
    bool restore_best = false;
};

/// Watches a value, and stops when it has not improved for `patience` steps, or when it passes `threshold`.
class early_stopping : public hook {
public:
    early_stopping(objective goal, std::optional<std::uint64_t> patience, std::optional<double> threshold,
                   const stopping_options& options)
        : goal_(std::move(goal)), patience_(patience), threshold_(threshold), options_(options) {
        if (!(options.min_delta >= 0))
            detail::fail("min_delta is ", options.min_delta, ", but it cannot be negative");
        if (threshold && std::isnan(*threshold))
            detail::fail("the threshold for \"", goal_.name, "\" is NaN");
        key_ = std::string(patience ? "stop_if_no_" : "stop_if_") +
               (patience       ? goal_.rising ? "increase/" : "decrease/"
                : goal_.rising ? "higher/"
                               : "lower/") +
               goal_.name;
    }

    void begin(training& run) override {
        found_ = false;
        judge(run);
    }

    void after_step(training& run) override {
        if (!run.metrics().contains(goal_.name)) watch(run, /*last_chance=*/run.metrics().empty());
    }

    void after_evaluation(training& run) override { watch(run, /*last_chance=*/true); }

    /// If another hook has cut the run short, it may yet go on, and so keeps its variables.
    void end(training& run) override {
        if (options_.restore_best && (judge(run) || run.step() == run.last_step()))
            run.restore_variables(key_);
    }

private:
    static constexpr double never = std::numeric_limits<double>::quiet_NaN();

    double& best_value(training& run) const { return run.remember(key_ + ":best", goal_.worst()); }
    double& best_step(training& run) const { return run.remember(key_ + ":best_step", never); }
    double& seen_step(training& run) const { return run.remember(key_ + ":seen_step", never); }

    void watch(training& run, bool last_chance) {
        if (!run.values().contains(goal_.name)) {
            if (!last_chance || found_) return;
            detail::fail("early stopping watches \"", goal_.name,
                         "\", but there are only: ", run.values().names());
        }
        found_ = true;
        const auto step = static_cast<double>(run.step());
        if (step < static_cast<double>(options_.min_steps)) return;

        seen_step(run) = step;
        if (std::isnan(best_step(run))) best_step(run) = step;  // patience runs out on NaNs too
        const double value = run.values().at(goal_.name);
        if (goal_.improves(value, best_value(run), patience_ ? options_.min_delta : 0)) {
            best_value(run) = value;
            best_step(run) = step;
            if (options_.restore_best) run.keep_variables(key_);
        }
        judge(run);
    }

    /// Asks to stop if what has been seen calls for it, and says whether it did.
    bool judge(training& run) const {
        const bool stalled = patience_ && seen_step(run) - best_step(run) >= static_cast<double>(*patience_);
        const bool arrived = threshold_ && goal_.improves(best_value(run), *threshold_, options_.min_delta);
        if (!stalled && !arrived) return false;
        std::ostringstream reason;
        reason << '"' << goal_.name << "\" was " << best_value(run) << " at step "
               << static_cast<std::uint64_t>(best_step(run))
               << (stalled ? ", and has not improved since" : ", which is past its threshold");
        run.request_stop(reason.str());
        return true;
    }

    objective goal_;
    std::optional<std::uint64_t> patience_;
    std::optional<double> threshold_;
    stopping_options options_;
    std::string key_;
    bool found_ = false;
};

/// Stops at the first value that comes `patience` training steps or more after the lowest.
early_stopping stop_if_no_decrease(std::string name, std::integral auto patience,
                                   const stopping_options& options = {}) {
    return {lowest(std::move(name)), detail::positive_count("the patience", patience), std::nullopt, options};
}

early_stopping stop_if_no_increase(std::string name, std::integral auto patience,
                                   const stopping_options& options = {}) {
    return {highest(std::move(name)), detail::positive_count("the patience", patience), std::nullopt,
            options};
}

/// Stops at the first value below `threshold`.
inline early_stopping stop_if_lower(std::string name, double threshold,
                                    const stopping_options& options = {}) {
    return {lowest(std::move(name)), std::nullopt, threshold, options};
}

inline early_stopping stop_if_higher(std::string name, double threshold,
                                     const stopping_options& options = {}) {
    return {highest(std::move(name)), std::nullopt, threshold, options};
}

}  // namespace xloss
