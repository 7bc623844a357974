#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <locale>
#include <optional>
#include <sstream>
#include <string>
#include <utility>

#include <xloss/estimator/checkpoint/state.hpp>
#include <xloss/estimator/config.hpp>
#include <xloss/estimator/hooks/hook.hpp>

// Hooks that end training. Each watches a metric of the evaluation or, if that has none of the name, a value
// of the training steps. A run that one has stopped stays so until the hook, the loss or the data changes.
//
// A hook's "record" is its best value so far, which the checkpoints keep. It is comparable with new values
// only until the loss or the data changes. The training loop detects such a change, and remembers its step.
// The hook then drops a record that has not been updated since that step.

namespace xloss::detail {

/// The part of a record's key that says where its values come from.
inline const char* record_source(bool of_evaluation) { return of_evaluation ? ",evaluation," : ",training,"; }

/// Whether any early stopping has a record of a metric, or of a training value.
inline bool has_records(const checkpoint_state& state, bool of_evaluation) {
    return std::any_of(state.of_hooks.begin(), state.of_hooks.end(), [&](const auto& each) {
        return each.first.find(record_source(of_evaluation)) != std::string::npos;
    });
}

/// The keys of the steps at which the training loss, and a metric, last changed their meaning.
inline constexpr char training_change_key[] = "changed(training)";
inline std::string metric_change_key(const std::string& name) { return "changed(evaluation:" + name + ')'; }

/// Whether a measured value equals the recorded one up to rounding, as on another processor or replica count.
/// If not, `repeat()` measures it again to estimate its noise, as from an input function with random numbers
/// of its own, and a difference of ten times that noise is allowed.
bool reproduces(double recorded, double measured, std::invocable auto repeat) {
    if (!std::isfinite(recorded) || !std::isfinite(measured))
        return std::isfinite(recorded) == std::isfinite(measured);
    const double gap = std::abs(measured - recorded), size = std::min(std::abs(recorded), std::abs(measured));
    return gap <= 1e-4 * size || gap < 10 * std::abs(repeat() / measured - 1) * size;
}

}  // namespace xloss::detail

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
    }

    void begin(training& run) override {
        watches_evaluation_ = run.metrics().contains(goal_.name);
        // The key has every option that affects the record, so hooks share one only if theirs would be equal.
        std::ostringstream key;
        key.imbue(std::locale::classic());
        key << (goal_.rising ? "highest(" : "lowest(") << goal_.name
            << detail::record_source(watches_evaluation_) << options_.min_steps << ',' << min_improvement()
            << ',' << options_.restore_best << ')';
        key_ = key.str();
        if (is_stale(run)) {
            best_value(run) = goal_.worst();
            best_step(run) = seen_step(run) = no_step;
        }
        stop_if_due(run);
    }

    void after_step(training& run) override {
        if (watches_evaluation_) return;
        if (!run.values().contains(goal_.name)) {
            detail::fail("early stopping watches \"", goal_.name,
                         "\", but there is no such value. Steps have: ", run.values().names(),
                         ". Evaluations have: ", run.metrics().names());
        }
        watch(run);
    }

    void after_evaluation(training& run) override {
        if (watches_evaluation_) watch(run);
    }

    /// A run that another hook has stopped may be resumed, so its variables are not restored.
    void end(training& run) override {
        if (!options_.restore_best || best_value(run) == goal_.worst()) return;
        if (stop_if_due(run) || run.step() == run.last_step()) run.restore_variables(key_);
    }

private:
    static constexpr double no_step = -1;

    double min_improvement() const { return patience_ ? options_.min_delta : 0; }

    double& best_value(training& run) const { return run.remember(key_ + ":value", goal_.worst()); }
    double& best_step(training& run) const { return run.remember(key_ + ":step", no_step); }
    double& seen_step(training& run) const { return run.remember(key_ + ":seen", no_step); }

    void watch(training& run) const {
        const auto step = static_cast<double>(run.step());
        if (step < static_cast<double>(options_.min_steps)) return;

        seen_step(run) = step;
        if (best_step(run) == no_step) best_step(run) = step;  // so that patience also runs out on NaNs
        const double value = run.values().at(goal_.name);
        if (goal_.improves(value, best_value(run), min_improvement())) {
            best_value(run) = value;
            best_step(run) = step;
            if (options_.restore_best) run.keep_variables(key_);
        }
        stop_if_due(run);
    }

    bool has_stalled(training& run) const {
        return patience_ && seen_step(run) - best_step(run) >= static_cast<double>(*patience_);
    }

    bool is_stop_due(training& run) const {
        if (seen_step(run) == no_step) return false;
        return has_stalled(run) ||
               (threshold_ && goal_.improves(best_value(run), *threshold_, options_.min_delta));
    }

    /// Whether the record is from before a change to the loss or the data. The exception is a record that
    /// stopped a call, after which a later call trained on without this hook: that stop must stand, so that a
    /// program of several stages can be run again.
    bool is_stale(training& run) const {
        const std::string change =
            watches_evaluation_ ? detail::metric_change_key(goal_.name) : detail::training_change_key;
        if (!run.remembers(change) || seen_step(run) > run.remember(change)) return false;
        return !is_stop_due(run) || seen_step(run) == static_cast<double>(run.step());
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

    objective goal_;
    std::optional<std::uint64_t> patience_;
    std::optional<double> threshold_;
    stopping_options options_;
    std::string key_;
    bool watches_evaluation_ = false;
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
