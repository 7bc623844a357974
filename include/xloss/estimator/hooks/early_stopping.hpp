#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <utility>

#include <xloss/estimator/hooks/record.hpp>

// Hooks that end training. A run that one has stopped stays so until the hook, the loss or the data changes.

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
class early_stopping : public detail::record_keeper {
public:
    early_stopping(objective goal, std::optional<std::uint64_t> patience, std::optional<double> threshold,
                   const stopping_options& options)
        : record_keeper("early stopping", std::move(goal), options.min_steps,
                        patience ? options.min_delta : 0),
          patience_(patience),
          threshold_(threshold),
          options_(options) {
        check_min_delta(options.min_delta);
        if (threshold && std::isnan(*threshold))
            detail::fail("the threshold for \"", goal_.name, "\" is NaN");
    }

    void begin(training& run) override {
        record_keeper::begin(run);
        stop_if_due(run);
    }

    /// A run that another hook has stopped may be resumed, so its variables are not restored.
    void end(training& run) override {
        if (!options_.restore_best || best_value(run) == goal_.worst()) return;
        if (stop_if_due(run) || run.step() == run.last_step()) run.restore_variables(key_);
    }

private:
    void write_options(std::ostream& key) const override { key << options_.restore_best; }

    void react(training& run, bool has_improved) const override {
        if (has_improved && options_.restore_best) run.keep_variables(key_);
        stop_if_due(run);
    }

    bool has_stalled(training& run) const { return patience_ && record_keeper::has_stalled(run, *patience_); }

    bool is_stop_due(training& run) const {
        if (seen_step(run) == no_step) return false;
        return has_stalled(run) ||
               (threshold_ && goal_.improves(best_value(run), *threshold_, options_.min_delta));
    }

    /// A record that stopped a call, after which a later call trained on without this hook, is never stale:
    /// that stop must stand, so that a program of several stages can be run again.
    bool is_stale(training& run) const override {
        return record_keeper::is_stale(run) &&
               (!is_stop_due(run) || seen_step(run) == static_cast<double>(run.step()));
    }

    /// Requests a stop if the record calls for one, and returns whether it did.
    bool stop_if_due(training& run) const {
        if (!is_stop_due(run)) return false;
        std::ostringstream reason;
        reason << '"' << goal_.name << "\" was " << best_value(run) << " at step "
               << static_cast<std::uint64_t>(best_step(run))
               << (has_stalled(run) ? ", and has not improved since" : ", which is past its threshold");
        run.request_stop(reason.str());
        return true;
    }

    std::optional<std::uint64_t> patience_;
    std::optional<double> threshold_;
    stopping_options options_;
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
