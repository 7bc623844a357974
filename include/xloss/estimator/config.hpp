#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include <xloss/batch/sizes.hpp>

namespace xloss {

/// A named value, and the direction in which it improves.
struct objective {
    std::string name;
    bool rising = false;

    /// The value that any other finite one improves on.
    double worst() const { return (rising ? -1 : 1) * std::numeric_limits<double>::max(); }

    /// Whether `value` is better than `on` by more than `by`. A tie or a NaN is not.
    bool improves(double value, double on, double by = 0) const {
        return rising ? value > on + by : value < on - by;
    }
};

inline objective lowest(std::string name) { return {std::move(name), false}; }
inline objective highest(std::string name) { return {std::move(name), true}; }

/// What becomes of a step whose loss or gradient is infinite or NaN. It never reaches the weights.
enum class on_non_finite { stop, skip };

/// Training met a loss, a gradient or a weight that is infinite or NaN. The message names the step.
/// The type is exported, as `damaged_file` is.
struct [[gnu::visibility("default")]] non_finite_error : std::runtime_error {
    using runtime_error::runtime_error;
};

/// A signal ended training, after the last step was saved. The type is exported likewise.
struct [[gnu::visibility("default")]] interrupted : std::runtime_error {
    using runtime_error::runtime_error;
};

/// A count that may be left out. It is signed so that a negative one can be refused.
using optional_count = std::optional<std::int64_t>;

struct run_config {
    /// Holds the checkpoints and summaries. It is all that an estimator knows of earlier training.
    std::filesystem::path model_dir{};

    /// Seeds the order of the examples, and `context::random`.
    std::uint64_t seed = 0;

    /// How many pieces a step is cut into: by default one for each replica. With a fixed number, the weights
    /// have the same bits on any number of replicas that divides it.
    optional_count micro_batches{};

    /// A checkpoint is written when either period is over, and at the end.
    optional_count checkpoint_steps{};
    std::optional<double> checkpoint_seconds = 600;
    std::int64_t keep_checkpoints = 5;

    /// How often `train_and_evaluate` evaluates: by default after each epoch.
    optional_count evaluation_steps{};

    /// Picks the evaluation whose checkpoint is kept as the best.
    objective best = lowest("loss");

    /// With `std::nullopt`, no event file is written at all.
    optional_count summary_steps = 100;

    on_non_finite non_finite = on_non_finite::stop;

    /// Where the chief reports a resume, a damaged file, a skipped step or a stop. It may be null.
    std::ostream* log = &std::clog;
};

/// How long to train. Give at most one; the default is one epoch.
struct train_length {
    optional_count steps{};      ///< this many more
    optional_count max_steps{};  ///< until this many are done, over all calls
    optional_count epochs{};     ///< until this many are done, over all calls
};

/// Which weights to use: `xl::latest`, `xl::best`, or the path of a checkpoint, an export or a folder of
/// either.
struct saved_weights {
    enum class choice { latest, best, path };

    explicit saved_weights(choice which) : chosen(which) {}

    template <std::convertible_to<std::filesystem::path> Path>
    saved_weights(const Path& where) : chosen(choice::path), path(where) {}

    choice chosen;
    std::filesystem::path path;
};

inline const saved_weights latest{saved_weights::choice::latest};
inline const saved_weights best{saved_weights::choice::best};

namespace detail {

inline void check_count(const char* what, const optional_count& count) {
    if (count) positive_count(what, *count);
}

inline void check_config(const run_config& config, std::size_t replicas) {
    if (config.model_dir.empty())
        fail("an estimator needs a folder for its checkpoints: {.model_dir = \"runs/first\"}");
    check_count("micro_batches", config.micro_batches);
    check_count("checkpoint_steps", config.checkpoint_steps);
    check_count("keep_checkpoints", config.keep_checkpoints);
    check_count("evaluation_steps", config.evaluation_steps);
    check_count("summary_steps", config.summary_steps);
    if (!(config.checkpoint_seconds.value_or(0) >= 0)) {
        fail("checkpoint_seconds is ", *config.checkpoint_seconds, ", but it cannot be negative");
    }
    if (static_cast<std::size_t>(config.micro_batches.value_or(0)) % replicas != 0) {
        fail("micro_batches is ", *config.micro_batches, ", which ", replicas,
             " replicas cannot share equally: it counts those of the whole step, and must be a multiple of ",
             replicas);
    }
}

inline void check_length(const train_length& length) {
    check_count("steps", length.steps);
    check_count("max_steps", length.max_steps);
    check_count("epochs", length.epochs);
    if (length.steps.has_value() + length.max_steps.has_value() + length.epochs.has_value() > 1) {
        fail("give only one of steps, max_steps and epochs");
    }
}

/// Whether there is a period, and `step` is a multiple of it.
inline bool falls_on(const optional_count& period, std::uint64_t step) {
    return period && step % static_cast<std::uint64_t>(*period) == 0;
}

/// Writes a line to the log, if there is one.
void notify(const run_config& config, const auto&... parts) {
    if (config.log) (*config.log << ... << parts) << std::endl;
}

}  // namespace detail
}  // namespace xloss
