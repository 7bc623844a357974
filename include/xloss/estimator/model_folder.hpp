#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <system_error>

#include <xloss/estimator/checkpoint.hpp>
#include <xloss/estimator/find_weights.hpp>
#include <xloss/storage/event_writer.hpp>

namespace xloss::detail {

/// Records a call of `evaluate`. It has a folder of its own, because TensorBoard follows one writer in each
/// and a trainer may be at work. A model directory that cannot be written is no reason to lose the result.
inline void summarise_apart(const run_config& config, std::uint64_t step, const named_values& metrics) try {
    if (config.summary_steps)
        event_writer(config.model_dir / "evaluate", std::nullopt).scalars(step, metrics);
} catch (const std::system_error& error) {
    notify(config, error.what(), ". The evaluation has no summary");
}

/// The chief's hold on the model directory, for the length of one call of `train`.
class model_folder {
public:
    /// Locks it, and restores `state` from the newest sound checkpoint if there is one.
    model_folder(const run_config& config, run_state& state)
        : config_(config), state_(state), folder_(config.model_dir) {
        if (const auto newest = newest_sound(config.model_dir, setting_aside())) {
            read_checkpoint(*newest, state);
            if (newest->path().filename() != checkpoint_name(state.at.steps_done)) {
                fail<std::runtime_error>(newest->path(), " holds step ", state.at.steps_done, ". Rename it ",
                                         checkpoint_name(state.at.steps_done), ", or move it away");
            }
        }
        first_step_ = state.at.steps_done + 1;
    }

    void save_checkpoint() const {
        // A resume rewrites only the summaries after its checkpoint.
        for (const auto* events : {&training_events_, &evaluation_events_}) {
            if (*events) (*events)->sync();
        }
        write_checkpoint(folder_.path_of(state_.at.steps_done), state_);
        folder_.keep_newest(static_cast<std::size_t>(config_.keep_checkpoints));
    }

    void summarise_step(const named_values& values) {
        summarise(training_events_, config_.model_dir, values);
    }

    void summarise_evaluation() { summarise(evaluation_events_, config_.model_dir / "eval", state_.metrics); }

    void keep_if_best() {
        const double value = state_.metrics.at(config_.best.name);
        if (!best_) best_ = saved_best();
        if (!config_.best.improves(value, *best_)) return;
        write_checkpoint(config_.model_dir / best_name, state_);
        best_ = value;
    }

private:
    damage_handler setting_aside() const {
        return [this](const std::filesystem::path& path, const damaged_file& damage) {
            const std::filesystem::path aside = folder_.set_aside(path);
            notify(config_, damage.what(), ". It is kept as ", aside, ", and passed over");
        };
    }

    /// The file is its own record, since it may be newer than the checkpoint that a run resumes from.
    double saved_best() const {
        const std::filesystem::path path = config_.model_dir / best_name;
        const auto file = exists(path) ? open_if_sound(path, setting_aside()) : std::nullopt;
        if (!file) return config_.best.worst();
        file->check_variables(state_.variables);
        return read_metric(*file, config_.best.name).value_or(config_.best.worst());
    }

    void summarise(std::optional<event_writer>& events, const std::filesystem::path& folder,
                   const named_values& values) const {
        if (!config_.summary_steps) return;
        if (!events) events.emplace(folder, first_step_);
        events->scalars(state_.at.steps_done, values);
    }

    const run_config& config_;
    run_state& state_;
    checkpoint_folder folder_;
    std::uint64_t first_step_ = 1;
    std::optional<event_writer> training_events_, evaluation_events_;
    std::optional<double> best_;
};

}  // namespace xloss::detail
