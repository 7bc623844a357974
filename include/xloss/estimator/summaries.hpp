#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>

#include <xloss/estimator/config.hpp>
#include <xloss/estimator/values.hpp>
#include <xloss/storage/event_writer.hpp>

// TensorBoard summaries. One that cannot be written is no reason to lose training or a result.

namespace xloss::detail {

/// Records a call of `evaluate`. It has a folder of its own, because TensorBoard follows one writer in each
/// and a trainer may be at work.
inline void summarise_apart(const run_config& config, std::uint64_t step, const named_values& metrics) try {
    if (config.summary_steps)
        event_writer(config.model_dir / "evaluate", std::nullopt).scalars(step, metrics);
} catch (const std::system_error& error) {
    notify(config, error.what(), ". The evaluation has no summary");
}

/// The summaries of one call of `train`. A run of failures is logged once.
class training_summaries {
public:
    training_summaries(const run_config& config, std::uint64_t first_step)
        : config_(config), first_step_(first_step) {}

    void add_step(std::uint64_t step, const named_values& values) { add(of_steps_, "", step, values); }

    void add_evaluation(std::uint64_t step, const named_values& metrics) {
        add(of_evaluations_, "eval", step, metrics);
    }

    void sync() {
        for (stream* each : {&of_steps_, &of_evaluations_}) {
            if (each->writer) attempt(*each, [&] { each->writer->sync(); });
        }
    }

private:
    struct stream {
        std::optional<event_writer> writer;
        bool is_failing = false;
    };

    void add(stream& to, const char* folder, std::uint64_t step, const named_values& values) {
        if (!config_.summary_steps) return;
        attempt(to, [&] {
            if (!to.writer) to.writer.emplace(config_.model_dir / folder, first_step_);
            to.writer->scalars(step, values);
            to.is_failing = false;
        });
    }

    void attempt(stream& on, const auto& work) const try { work(); } catch (const std::system_error& error) {
        if (!std::exchange(on.is_failing, true))
            notify(config_, error.what(), ". Training goes on, with a gap in its summaries");
    }

    const run_config& config_;
    std::uint64_t first_step_;
    stream of_steps_, of_evaluations_;
};

}  // namespace xloss::detail
