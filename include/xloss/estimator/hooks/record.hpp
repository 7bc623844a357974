#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <locale>
#include <sstream>
#include <string>
#include <utility>

#include <xloss/estimator/checkpoint/state.hpp>
#include <xloss/estimator/config.hpp>
#include <xloss/estimator/hooks/hook.hpp>

// A hook's "record" is its best value so far, which the checkpoints keep. It is comparable with new values
// only until the loss or the data changes. The training loop detects such a change, and remembers its step.
// The hook then drops a record that has not been updated since that step.

namespace xloss::detail {

/// The part of a record's key that says where its values come from.
inline const char* record_source(bool of_evaluation) { return of_evaluation ? ",evaluation," : ",training,"; }

/// Whether any hook has a record of a metric, or of a training value.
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

/// A hook that keeps the record of a metric of the evaluation or, if that has none of the name, of a value of
/// the training steps.
class record_keeper : public hook {
public:
    void begin(training& run) override {
        watches_evaluation_ = run.metrics().contains(goal_.name);
        // The key has every option that affects the record, so hooks share one only if theirs would be equal.
        std::ostringstream key;
        key.imbue(std::locale::classic());
        key << (goal_.rising ? "highest(" : "lowest(") << goal_.name << record_source(watches_evaluation_)
            << min_steps_ << ',' << min_delta_ << ',';
        write_options(key);
        key_ = key.str() + ')';
        if (!is_stale(run)) return;
        best_value(run) = goal_.worst();
        best_step(run) = seen_step(run) = no_step;
    }

    void after_step(training& run) override {
        if (watches_evaluation_) return;
        if (!run.values().contains(goal_.name)) {
            fail(title_, " watches \"", goal_.name,
                 "\", but there is no such value. Steps have: ", run.values().names(),
                 ". Evaluations have: ", run.metrics().names());
        }
        watch(run);
    }

    void after_evaluation(training& run) override {
        if (watches_evaluation_) watch(run);
    }

protected:
    static constexpr double no_step = -1;

    /// Errors call the hook `title`. A value improves on the record if it passes that by `min_delta`.
    record_keeper(const char* title, objective goal, std::int64_t min_steps, double min_delta)
        : goal_(std::move(goal)), title_(title), min_steps_(min_steps), min_delta_(min_delta) {}

    static void check_min_delta(double min_delta) {
        if (!(min_delta >= 0)) fail("min_delta is ", min_delta, ", but it cannot be negative");
    }

    /// Writes the hook's own options that affect the record.
    virtual void write_options(std::ostream& key) const = 0;

    /// Follows each value that is looked at.
    virtual void react(training& run, bool has_improved) const = 0;

    /// Whether the record is from before a change to the loss or the data.
    virtual bool is_stale(training& run) const {
        const std::string change = watches_evaluation_ ? metric_change_key(goal_.name) : training_change_key;
        return run.remembers(change) && seen_step(run) <= run.remember(change);
    }

    double& best_value(training& run) const { return run.remember(key_ + ":value", goal_.worst()); }
    double& best_step(training& run) const { return run.remember(key_ + ":step", no_step); }
    double& seen_step(training& run) const { return run.remember(key_ + ":seen", no_step); }

    bool has_stalled(training& run, std::uint64_t patience) const {
        return seen_step(run) - best_step(run) >= static_cast<double>(patience);
    }

    objective goal_;
    std::string key_;

private:
    void watch(training& run) const {
        const auto step = static_cast<double>(run.step());
        if (step < static_cast<double>(min_steps_)) return;

        seen_step(run) = step;
        if (best_step(run) == no_step) best_step(run) = step;  // so that patience also runs out on NaNs
        const double value = run.values().at(goal_.name);
        const bool has_improved = goal_.improves(value, best_value(run), min_delta_);
        if (has_improved) {
            best_value(run) = value;
            best_step(run) = step;
        }
        react(run, has_improved);
    }

    const char* title_;
    std::int64_t min_steps_;
    double min_delta_;
    bool watches_evaluation_ = false;
};

}  // namespace xloss::detail
