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

// A record is the best value so far of a metric, or of a value of the training steps. It is comparable with
// new values only until the loss or the data changes. The loop detects such a change, and remembers its step.
// Early stopping then drops a record that has not been updated since that step.

namespace xloss::detail {

/// The part of a record's key that says where its values come from.
inline const char* record_source(bool of_evaluation) { return of_evaluation ? ",evaluation," : ",training,"; }

inline bool has_records(const checkpoint_state& state, bool of_evaluation) {
    return std::any_of(state.of_hooks.begin(), state.of_hooks.end(), [&](const auto& each) {
        return each.first.find(record_source(of_evaluation)) != std::string::npos;
    });
}

/// The keys of the steps at which the training loss, and a metric, last changed their meaning.
inline constexpr char training_change_key[] = "changed(training)";
inline std::string metric_change_key(const std::string& name) { return "changed(evaluation:" + name + ')'; }

/// Whether a measured value differs from the recorded one by no more than rounding, as on another processor
/// or replica count. Failing that, `repeat()` measures again. That shows any noise, as from an input function
/// with random numbers of its own, and ten times as much is allowed.
bool reproduces(double recorded, double measured, std::invocable auto repeat) {
    if (!std::isfinite(recorded) || !std::isfinite(measured))
        return std::isfinite(recorded) == std::isfinite(measured);
    const double gap = std::abs(measured - recorded), size = std::min(std::abs(recorded), std::abs(measured));
    return gap <= 1e-4 * size || gap < 10 * std::abs(repeat() / measured - 1) * size;
}

}  // namespace xloss::detail

// Hooks that end training. Each watches a metric of the evaluation or, if that has none of the name, a value
// of the training steps. A run that one has stopped stays stopped, until the hook, the loss or the
// data is changed.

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
        // All that shapes the record is in its key, so hooks share a record only if they would keep the same.
        std::ostringstream key;
        key.imbue(std::locale::classic());
        key << (goal_.rising ? "highest(" : "lowest(") << goal_.name
            << detail::record_source(watches_evaluation_) << options_.min_steps << ',' << least_gain() << ','
            << options_.restore_best << ')';
        key_ = key.str();
        if (is_stale(run)) {
            best_value(run) = goal_.worst();
            best_step(run) = seen_step(run) = never;
        }
        judge(run);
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

    /// If another hook has cut the run short, it may yet go on, and so keeps its variables.
    void end(training& run) override {
        if (!options_.restore_best || best_value(run) == goal_.worst()) return;
        if (judge(run) || run.step() == run.last_step()) run.restore_variables(key_);
    }

private:
    static constexpr double never = -1;

    double least_gain() const { return patience_ ? options_.min_delta : 0; }

    double& best_value(training& run) const { return run.remember(key_ + ":value", goal_.worst()); }
    double& best_step(training& run) const { return run.remember(key_ + ":step", never); }
    double& seen_step(training& run) const { return run.remember(key_ + ":seen", never); }

    void watch(training& run) const {
        const auto step = static_cast<double>(run.step());
        if (step < static_cast<double>(options_.min_steps)) return;

        seen_step(run) = step;
        if (best_step(run) == never) best_step(run) = step;  // patience runs out on NaNs too
        const double value = run.values().at(goal_.name);
        if (goal_.improves(value, best_value(run), least_gain())) {
            best_value(run) = value;
            best_step(run) = step;
            if (options_.restore_best) run.keep_variables(key_);
        }
        judge(run);
    }

    bool has_stalled(training& run) const {
        return patience_ && seen_step(run) - best_step(run) >= static_cast<double>(*patience_);
    }

    bool calls_for_stop(training& run) const {
        if (seen_step(run) == never) return false;
        return has_stalled(run) ||
               (threshold_ && goal_.improves(best_value(run), *threshold_, options_.min_delta));
    }

    /// Whether the record is from before a change to the loss or the data. One that stopped a call still
    /// stands once a later call has trained on without it, or a program of several stages could not be run
    /// again.
    bool is_stale(training& run) const {
        const std::string change =
            watches_evaluation_ ? detail::metric_change_key(goal_.name) : detail::training_change_key;
        if (!run.remembers(change) || seen_step(run) > run.remember(change)) return false;
        return !calls_for_stop(run) || seen_step(run) == static_cast<double>(run.step());
    }

    /// Asks to stop if what has been seen calls for it, and says whether it did.
    bool judge(training& run) const {
        if (!calls_for_stop(run)) return false;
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
