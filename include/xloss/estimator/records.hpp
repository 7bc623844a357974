#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include <xloss/estimator/run_state.hpp>

// A record is the best value so far of a metric, or of a value of the training steps. It holds only while the
// same weights give the same value, which a change to the loss or the data ends. The loop finds such a
// change, and remembers its step. Early stopping then drops any record that is no later.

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

/// Whether two values differ by no more than rounding, as on another processor or replica count.
inline bool reproduces(double recorded, double measured) {
    if (!std::isfinite(recorded)) return !std::isfinite(measured);
    return std::abs(measured - recorded) <= 1e-4 * std::abs(recorded);
}

}  // namespace xloss::detail
