#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include <xloss/estimator/hooks/record.hpp>

namespace xloss {

struct plateau_options {
    /// What the learning rate is multiplied by.
    double factor = 0.1;

    /// No cut takes the rate below this.
    double min_rate = 0;

    /// As for early stopping.
    std::int64_t min_steps = 0;
    double min_delta = 0;

    /// The phase whose rate is cut; by default all.
    std::optional<std::string> phase{};
};

/// Cuts the learning rate at the first value that comes `patience` training steps or more after the best, or
/// after the last cut.
class reduce_on_plateau : public detail::record_keeper {
public:
    reduce_on_plateau(objective goal, std::integral auto patience, plateau_options options = {})
        : record_keeper("reduce_on_plateau", std::move(goal), options.min_steps, options.min_delta),
          patience_(detail::positive_count("the patience", patience)),
          options_(std::move(options)) {
        check_min_delta(options_.min_delta);
        if (!(options_.factor > 0 && options_.factor < 1))
            detail::fail("the factor of reduce_on_plateau is ", options_.factor,
                         ", but it must be in (0, 1)");
        if (!(options_.min_rate >= 0))
            detail::fail("min_rate is ", options_.min_rate, ", but it cannot be negative");
    }

    void begin(training& run) override {
        if (options_.phase) run.learning_rate(*options_.phase);  // so that a misspelt name throws now
        record_keeper::begin(run);
    }

private:
    void write_options(std::ostream& key) const override {
        key << "plateau," << patience_ << ',' << options_.phase.value_or("");
    }

    void react(training& run, bool /*has_improved*/) const override {
        if (!has_stalled(run, patience_)) return;
        best_step(run) = seen_step(run);
        for (const std::string& phase : options_.phase ? std::vector{*options_.phase} : run.phases()) {
            const double rate = run.learning_rate(phase);
            if (rate > options_.min_rate)
                run.scale_learning_rate(std::max(options_.factor, options_.min_rate / rate), phase);
        }
    }

    std::uint64_t patience_;
    plateau_options options_;
};

}  // namespace xloss
