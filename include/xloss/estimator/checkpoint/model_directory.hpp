#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <xloss/estimator/checkpoint/state.hpp>
#include <xloss/storage/checkpoint_folder.hpp>
#include <xloss/storage/event_writer.hpp>

// The files of the model directory. A summary that cannot be written is logged, and never stops training.

namespace xloss::detail {

/// Records a call of `evaluate`. It has a folder of its own, because TensorBoard follows one writer in each
/// and a trainer may be at work.
inline void summarise_evaluation(const run_config& config, std::uint64_t step,
                                 const named_values& metrics) try {
    if (config.summary_steps)
        event_writer(config.model_dir / "evaluate", std::nullopt).scalars(step, metrics);
} catch (const std::system_error& error) {
    notify(config, error.what(), ". The evaluation has no summary");
}

/// The TensorBoard summaries that one call of `train` writes to a folder. Consecutive failures are logged
/// once.
class summary_writer {
public:
    summary_writer(const run_config& config, const char* folder, std::uint64_t first_step)
        : config_(config), folder_(folder), first_step_(first_step) {}

    void add(std::uint64_t step, const named_values& values) try {
        if (!config_.summary_steps) return;
        if (!writer_) writer_.emplace(config_.model_dir / folder_, first_step_);
        writer_->scalars(step, values);
        is_failing_ = false;
    } catch (const std::system_error& error) {
        log_failure(error);
    }

    void sync() try {
        if (writer_) writer_->sync();
    } catch (const std::system_error& error) {
        log_failure(error);
    }

private:
    void log_failure(const std::system_error& error) {
        if (!std::exchange(is_failing_, true))
            notify(config_, error.what(), ". Training goes on, with a gap in its summaries");
    }

    const run_config& config_;
    const char* folder_;
    std::uint64_t first_step_;
    std::optional<event_writer> writer_;
    bool is_failing_ = false;
};

/// The model directory, which the chief locks for one call of `train`. It replaces and deletes only the files
/// in the directory's manifest.
class model_directory {
public:
    /// Restores `state` from the newest intact checkpoint if there is one.
    model_directory(const run_config& config, checkpoint_state& state)
        : config_(config),
          state_(state),
          folder_(config.model_dir),
          resumed_(restore()),
          manifest_(config.model_dir, [this] { return written_before_manifest(); }),
          best_path_(choose_best_path()),
          best_is_stale_(!resumed_ && manifest_.owns(best_path_)),
          of_steps_(config, "", state.at.steps_done + 1),
          of_evaluations_(config, "eval", state.at.steps_done + 1) {}

    void summarise_step(const named_values& values) { of_steps_.add(state_.at.steps_done, values); }
    void summarise_metrics() { of_evaluations_.add(state_.at.steps_done, state_.metrics); }

    void save_checkpoint() {
        of_steps_.sync();  // a resume writes again only the summaries after its checkpoint
        of_evaluations_.sync();
        set_aside_stale_best();
        write(folder_.path_of(state_.at.steps_done), state_.contents());
    }

    void prune() const try {
        folder_.keep_newest(static_cast<std::size_t>(config_.keep_checkpoints),
                            [&](const std::filesystem::path& path) { return manifest_.owns(path); });
    } catch (const std::system_error& error) {
        notify(config_, error.what(), ". Training goes on");
    }

    /// The best checkpoint of this run, if there is an intact one. The best value is read from this file,
    /// since it may be newer than the checkpoint that the run resumes from.
    std::optional<weights_file> open_best() {
        if (best_is_stale_ || !exists(best_path_)) return std::nullopt;
        std::optional<weights_file> file = open_if_intact(best_path_, set_aside_damaged());
        if (!file || !manifest_.owns(best_path_)) return std::nullopt;
        best_is_stale_ = !file->holds_variables(state_.variables);
        if (best_is_stale_) return std::nullopt;
        const named_values metrics = file->scalars(metric_prefix);
        if (metrics.contains(config_.best.name)) best_ = metrics.at(config_.best.name);
        return file;
    }

    /// Gives the best checkpoint the metrics that its weights have now. `save_best` writes it.
    void rescore_best(const weights_file& file, const named_values& metrics) {
        const double value = metrics.at(config_.best.name);
        best_ = std::isfinite(value) ? value : config_.best.worst();
        file_contents rescored{{}, file.meta()};
        for (const tensor_header& each : file.tensors()) {
            if (!each.name.starts_with(metric_prefix)) rescored.tensors.push_back(file.load(each));
        }
        append_finite(rescored.tensors, metric_prefix, metrics);
        unsaved_best_ = std::move(rescored);
    }

    /// Saves the state as the best checkpoint if its metrics are the best so far. If the disk fails, a copy
    /// waits in memory for `save_best`.
    void keep_if_best() {
        const double value = state_.metrics.at(config_.best.name);
        if (!config_.best.improves(value, best_)) return;
        file_contents checkpoint = state_.contents();
        best_ = value;
        unsaved_best_.reset();
        try {
            write_best(checkpoint);
        } catch (const std::system_error& error) {
            notify(config_, error.what(), ". Training goes on, and tries again at the next checkpoint");
            for (named_tensor& each : checkpoint.tensors) {
                const named_tensor live = std::exchange(each, allocate_tensor(each.header()));
                live.read(0, each.bytes());
            }
            unsaved_best_ = std::move(checkpoint);
        }
    }

    void save_best() {
        if (unsaved_best_) write_best(*unsaved_best_);
        unsaved_best_.reset();
    }

private:
    bool restore() {
        const auto newest = newest_intact(config_.model_dir, set_aside_damaged());
        if (!newest) return false;
        state_.read(*newest);
        if (newest->path().filename() != checkpoint_name(state_.at.steps_done)) {
            fail<std::runtime_error>(newest->path(), " holds step ", state_.at.steps_done, ". Rename it ",
                                     checkpoint_name(state_.at.steps_done), ", or move it away");
        }
        return true;
    }

    /// In a directory without a manifest, as after a copy of its visible files, the run's own files are
    /// recognised by their contents.
    std::vector<std::filesystem::path> written_before_manifest() const {
        std::vector<std::filesystem::path> found;
        for (const auto& [step, path] : checkpoints_in(config_.model_dir)) {
            if (const auto at = progress_if_ours(path); at && at->steps_done == step) found.push_back(path);
        }
        // Training writes the best checkpoint before its call ends, so one marked finished is a user's copy.
        const std::filesystem::path best = best_in(config_.model_dir);
        if (const auto at = progress_if_ours(best);
            at && at->finished == 0 && (resumed_ || folder_.was_used()))
            found.push_back(best);
        return found;
    }

    /// A file's progress, if it is an intact checkpoint with the model and the plan of any resumed one.
    std::optional<progress> progress_if_ours(const std::filesystem::path& path) const try {
        const weights_file file(path);
        const progress theirs = read_progress(file);
        plan_position ours = state_.at;
        ours.steps_done = theirs.steps_done;
        const bool matches = !resumed_ || (ours == theirs && file.holds_variables(state_.variables));
        return matches && file.meta().contains(safetensors::checksum_key) ? std::optional(theirs)
                                                                          : std::nullopt;
    } catch (const std::runtime_error&) {
        return std::nullopt;
    }

    static bool is_damaged(const std::filesystem::path& path) try {
        return !open_if_intact(path, [](const auto&...) {});
    } catch (const std::runtime_error&) {
        return false;
    }

    /// A damaged file with a name in the manifest counts as ours, and will be set aside.
    std::filesystem::path choose_best_path() const {
        const std::filesystem::path usual = best_in(config_.model_dir);
        const bool is_foreign = exists(symlink_status(usual)) && !manifest_.owns(usual) &&
                                !(manifest_.lists(usual) && is_damaged(usual));
        return is_foreign ? config_.model_dir / spare_best_name : usual;
    }

    void set_aside_stale_best() {
        if (best_is_stale_ && exists(best_path_)) {
            const std::filesystem::path aside = folder_.set_aside(best_path_, ".stale");
            notify(
                config_,
                "xloss: the best checkpoint is from an earlier run, so its record is dropped. It is kept as ",
                aside);
        }
        best_is_stale_ = false;
    }

    void write_best(const file_contents& contents) {
        set_aside_stale_best();
        if (best_path_.filename() == spare_best_name && !exists(best_path_)) {
            notify(config_, "xloss: training did not write ", config_.model_dir / best_name,
                   ", and leaves it alone. The best checkpoint goes to ", best_path_);
        }
        write(best_path_, contents);
    }

    void write(const std::filesystem::path& path, const file_contents& contents) {
        folder_.check_held();
        if (is_regular_file(path) && !manifest_.owns(path)) {
            const std::filesystem::path aside = folder_.set_aside(path, ".foreign");
            notify(config_, "xloss: training did not write ", path, ". It is kept as ", aside);
        }
        write_safetensors(path, contents.stored(), contents.meta,
                          [&](const std::string& checksum) { manifest_.add(path, checksum); });
    }

    damage_handler set_aside_damaged() const {
        return [this](const std::filesystem::path& path, const damaged_file& damage) {
            const std::filesystem::path aside = folder_.set_aside(path);
            notify(config_, damage.what(), ". It is kept as ", aside, ", and passed over");
        };
    }

    const run_config& config_;
    checkpoint_state& state_;
    checkpoint_folder folder_;
    bool resumed_;
    manifest manifest_;
    std::filesystem::path best_path_;
    bool best_is_stale_;
    double best_ = config_.best.worst();
    std::optional<file_contents> unsaved_best_;
    summary_writer of_steps_, of_evaluations_;
};

}  // namespace xloss::detail
