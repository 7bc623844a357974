#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <string>

#include <xloss/estimator/run_state.hpp>

// A record is the best value so far of a metric, or of a value of the training steps. It is comparable with
// new values only until the loss or the data changes. The loop detects such a change, and remembers its step.
// Early stopping then drops a record that has not been updated since that step.

namespace xloss::detail {

/// The part of a record's key that says where its values come from.
inline const char* record_source(bool of_evaluation) { return of_evaluation ? ",evaluation," : ",training,"; }

inline bool has_records(const run_state& state, bool of_evaluation) {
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
