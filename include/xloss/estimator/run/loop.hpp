#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <sstream>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <xloss/estimator/checkpoint/model_directory.hpp>
#include <xloss/estimator/hooks/early_stopping.hpp>
#include <xloss/estimator/hooks/hook.hpp>
#include <xloss/estimator/run/settings.hpp>

namespace xloss::detail {

/// The part of training that needs the model's type.
struct training_work {
    std::function<std::string(const batch_step&)> step;  ///< returns what was not finite, or nothing
    const named_values& step_values;
    std::function<double(const batch_step&)> loss_on;                   ///< with no update
    std::map<std::string, xloss::schedule> rates;                       ///< by their names among the values
    std::function<const named_values&(std::uint64_t step)> evaluate{};  ///< null under plain `train`
    named_values metric_names{};
};

/// One call of `train`: restores, steps, calls the hooks, evaluates and saves. Each process runs one.
///
/// What it does at a step depends on that step's number and on saved state alone, but for the clock, which
/// only decides when to save. So a run that resumes does what an unbroken one would.
///
/// That holds after an exception too. The hooks' changes are committed at three points of a step: after the
/// update, after `after_step`, and at its end. An exception rolls back to the last, and saves the state with
/// what is still to do. Nothing is committed after a request to stop, so that a resume meets it again.
class training_loop {
    using clock = std::chrono::steady_clock;

public:
    /// `plan` has no end. A collective.
    training_loop(const run_config& config, const processes& hosts, checkpoint_state& state,
                  const batch_plan& plan, training_work work, std::span<hook* const> hooks)
        : config_(config),
          hosts_(hosts),
          state_(state),
          work_(std::move(work)),
          hooks_(hooks),
          run_(state, plan, hosts.is_chief()) {
        hosts.on_chief([&] {
            if (work_.evaluate && !work_.metric_names.contains(config.best.name)) {
                fail("the best checkpoint is picked by \"", config.best.name,
                     "\", but the evaluation has only: ", work_.metric_names.names());
            }
        });
        state.at = {plan.position()};
        hosts.on_chief([&] { folder_.emplace(config, state); });
        broadcast_state(hosts, state);
        plan.resume(state.at);  // throws if the data has changed
    }

    /// Trains to `last_step`, or for `steps` if that is not 0.
    void operator()(std::uint64_t steps, std::uint64_t last_step) {
        progress& at = state_.at;
        // Whether the checkpoint is from this very call, which was broken off. It may be from a later call of
        // a program that is run again.
        const bool resumes = step() != 0 && at.finished == 0 && at.steps_asked == steps &&
                             (steps != 0 || at.last_step == last_step);
        if (steps != 0) last_step = resumes ? at.last_step : step() + steps;
        if (step() >= last_step && !resumes)
            return say(config_.model_dir, " is already at step ", step(),
                       ". Ask for more steps, or use a new folder");
        if (step() != 0) say("resuming ", config_.model_dir, " from step ", step());
        const bool was_finished = std::exchange(at.finished, 0) != 0;
        at.steps_asked = steps;
        at.last_step = last_step;

        saved_step_ = summarised_ = step();
        pending_ = std::exchange(at.pending, unfinished::nothing);
        check_rates();
        complete_values();
        check_training_records();
        if (work_.evaluate && step() != 0)
            check_evaluation_records(was_finished || (evaluation_due() && pending_ == unfinished::nothing));
        call(&hook::begin);
        hosts_.on_chief([&] { check_storable(state_); });
        try {
            train(resumes);
        } catch (...) {
            save_after_error();
            throw;
        }
    }

    /// The evaluation of the last checkpoint, if the loop has made it.
    std::optional<named_values> final_metrics() const {
        return metrics_are_current_ ? std::optional(state_.metrics) : std::nullopt;
    }

private:
    enum vote : unsigned { stop = 1, changed = 2, time_to_save = 4, failed = 8 };
    static constexpr double no_number = std::numeric_limits<double>::quiet_NaN();

    std::uint64_t step() const { return state_.at.steps_done; }
    bool goes_on() const { return !run_.stopping_ && step() < run_.last_step(); }

    bool evaluation_due() const {
        return config_.evaluation_steps ? falls_on(config_.evaluation_steps, step())
                                        : run_.plan()[step() - 1].ends_epoch();
    }

    /// Adds the values and metrics that the checkpoint lacks, as NaN. New metrics are evaluated once now, so
    /// that an error in them costs no training.
    void complete_values() {
        const auto complete = [](named_values& saved, const named_values& names) {
            const std::size_t before = saved.size();
            for (const auto& each : names) saved.emplace(each.first, no_number);
            return saved.size() != before;
        };
        complete(state_.values, work_.step_values);
        if (!work_.evaluate) state_.metrics.clear();
        if (complete(state_.metrics, work_.metric_names)) work_.evaluate(step());
    }

    /// Compares the processes' schedules at up to a thousand steps. Each step then compares the rates it
    /// used.
    void check_rates() const {
        if (hosts_.count() == 1) return;
        shared_settings all;
        const std::uint64_t stride = (run_.last_step() - step()) / 1000 + 1;
        for (const auto& each : work_.rates) {
            std::exception_ptr ignored;  // it is thrown again if training gets that far
            for (std::uint64_t at = step(); at < run_.last_step(); at += stride) {
                double rate = no_number;
                attempt(ignored, [&] { rate = each.second(at); });
                all.add(each.first + " after " + std::to_string(at) + " steps", rate);
            }
        }
        all.check(hosts_);
    }

    /// Compares the loss on the last batch with the one that the checkpoint kept, if it kept one.
    void check_training_records() {
        const double recorded = std::exchange(state_.at.probe, no_number);
        if (std::isnan(recorded)) return;
        const double now = probe();
        if (!std::isfinite(now) || reproduces(recorded, now, [&] { return probe(); })) return;
        run_.remember(training_change_key) = last_step_through(unfinished::hooks_and_evaluation);
        note_change("the training loss", step(), recorded, now);
    }

    /// Evaluates the best checkpoint again, and compares with the metrics that it kept. If it has been
    /// deleted, the resumed checkpoint serves, provided that its weights `were_evaluated`.
    void check_evaluation_records(bool were_evaluated) {
        std::optional<weights_file> best;
        hosts_.on_chief([&] { best = folder_->open_best(); });
        const auto best_step = hosts_.chiefs(best ? best->number(step_key) : std::nullopt);
        const bool is_watched = has_records(state_, true);
        if (!best_step && !(is_watched && were_evaluated)) return;

        undo_log resumed;
        if (best_step) {
            for (const variable& each : state_.variables) resumed.keep(each.bytes());
            hosts_.on_chief([&] { best->read_variables(state_.variables); });
            hosts_.share(state_.variables);
        }
        const named_values measured = work_.evaluate(best_step.value_or(step()));
        std::optional<named_values> repeated;
        bool differs = false;
        for (const auto& [name, now] : measured) {
            double recorded = state_.metrics.at(name);
            hosts_.on_chief([&, key = name] {
                if (best) recorded = read_metric(*best, key).value_or(no_number);
            });
            recorded = hosts_.chiefs(recorded);
            const auto repeat = [&, key = name] {
                if (!repeated) repeated = work_.evaluate(best_step.value_or(step()));
                return repeated->at(key);
            };
            if (reproduces(recorded, now, repeat)) continue;
            differs = true;
            if (std::isnan(recorded)) continue;  // a new metric
            if (is_watched)
                run_.remember(metric_change_key(name)) = last_step_through(unfinished::evaluation);
            note_change('"' + name + (best_step ? "\" of the best checkpoint" : "\" of the evaluation"),
                        best_step.value_or(step()), recorded, now);
        }
        resumed.roll_back();
        hosts_.on_chief([&] {
            if (best && differs) folder_->rescore_best(*best, measured);
        });
    }

    /// The last step for which this part of the work is done.
    double last_step_through(unfinished part) const {
        return static_cast<double>(pending_ >= part ? step() - 1 : step());
    }

    /// A change is logged and saved once the call takes a step, so that one that takes none leaves no trace.
    void note_change(const std::string& what, std::uint64_t at_step, double recorded, double now) {
        std::ostringstream line;
        line << what << ", at step " << at_step << ", was " << recorded << " and is now " << now
             << ". The loss or the data has changed, so the records of its best value are dropped";
        changes_.push_back(line.str());
    }

    /// NaN if it throws, since it only serves a check.
    double probe() const {
        double loss = no_number;
        std::exception_ptr ignored;
        attempt(ignored, [&] { loss = work_.loss_on(run_.plan()[step() - 1]); });
        return loss;
    }

    void train(bool resumes) {
        const std::uint64_t first_step = step();
        const bool has_begun = !run_.stopping_, completes = has_begun && pending_ != unfinished::nothing;
        if (completes) finish_step();
        while (goes_on() && (call(&hook::before_step), goes_on())) take_step();

        // A call that takes no step leaves the checkpoint as it is, unless all that it had missed is its end.
        const bool has_news = step() != first_step || completes || (resumes && has_begun);
        if (has_news && work_.evaluate && !evaluation_due()) evaluate();
        if (step() != summarised_) summarise();
        call(&hook::end);
        if (run_.stopping_) say("stopped at step ", step(), ": ", run_.stop_reason_);
        if (!has_news) return;
        if (work_.evaluate && !metrics_are_current_) update_metrics();
        state_.at.finished = 1;
        save();
    }

    void take_step() {
        const std::string fault = work_.step(run_.plan()[step()]);
        if (!fault.empty() && config_.non_finite == on_non_finite::stop) {
            fail<non_finite_error>("at step ", step() + 1, ' ', fault,
                                   ". Training stopped, and no checkpoint has it");
        }
        ++state_.at.steps_done;
        if (!fault.empty()) say("skipped step ", step(), ": ", fault);
        metrics_are_current_ = false;
        state_.values = work_.step_values;
        commit(unfinished::hooks_and_evaluation);
        finish_step();
    }

    void finish_step() {
        if (!changes_.empty()) save_changes();
        bool due = falls_on(config_.checkpoint_steps, step());
        if (pending_ == unfinished::hooks_and_evaluation) {
            const bool late =
                config_.checkpoint_seconds && seconds_since(saved_at_) >= *config_.checkpoint_seconds;
            due |= (call(&hook::after_step, late ? time_to_save : 0U, sum_of_rates()) & time_to_save) != 0;
            if (falls_on(config_.summary_steps, step())) summarise();
            commit(unfinished::evaluation);
        }
        if (work_.evaluate && evaluation_due()) evaluate();
        commit(unfinished::nothing);
        // The last step's checkpoint waits for `end`. A resume from an earlier one would miss the stop.
        if (due && goes_on()) try_to_save();
    }

    /// The dropped records are saved before anything replaces the best checkpoint, which is the only sign of
    /// the change.
    void save_changes() {
        for (const std::string& line : std::exchange(changes_, {})) say(line);
        state_.at.pending = pending_;
        try_to_save();
        state_.at.pending = unfinished::nothing;
    }

    void commit(unfinished rest) {
        if (run_.stopping_) return;
        run_.commit();
        committed_metrics_.reset();
        pending_ = rest;
    }

    /// Of the last step, for processes to compare.
    double sum_of_rates() const {
        double sum = 0;
        if (hosts_.count() == 1) return sum;
        for (const auto& each : work_.rates) sum += std::fmax(state_.values.at(each.first), 0);
        return sum;
    }

    /// Calls the hooks, and has all processes agree on what they asked for or threw.
    unsigned call(void (hook::*point)(training&), unsigned votes = 0, double rates = 0) {
        std::exception_ptr error;
        for (hook* each : hooks_) attempt(error, [&] { (each->*point)(run_); });
        attempt(error, [&] { votes |= run_.take_changes() ? changed : 0U; });
        const ballot all = hosts_.poll(votes | (run_.stopping_ ? stop : 0U) | (error ? failed : 0U), rates);
        if (all.bits & failed) hosts_.rethrow(error);
        if (all.lowest != all.highest) {
            fail("the ranks' settings differ: step ", step(),
                 " had another learning_rate on some. Give all ranks the same");
        }
        if (all.bits & stop) run_.request_stop("a hook of another process asked to stop");
        if (all.bits & changed) {
            hosts_.share(state_.variables);
            metrics_are_current_ = false;
        }
        return all.bits;
    }

    void evaluate() {
        if (!committed_metrics_) committed_metrics_ = state_.metrics;
        state_.metrics = work_.evaluate(step());
        metrics_are_current_ = true;
        hosts_.on_chief([&] { folder_->keep_if_best(); });
        run_.shown_ = &state_.metrics;
        call(&hook::after_evaluation);
        run_.shown_ = &state_.values;
        hosts_.on_chief([&] { folder_->summaries().add_evaluation(step(), state_.metrics); });
    }

    /// Makes the metrics those of the variables as they are now, without a call to the hooks.
    void update_metrics() {
        if (!committed_metrics_) committed_metrics_ = state_.metrics;
        for (const auto& [name, value] : work_.evaluate(step())) state_.metrics.insert_or_assign(name, value);
        metrics_are_current_ = true;
    }

    void summarise() {
        named_values values = state_.values;
        if (step() != summarised_) {
            values.emplace("steps_per_second",
                           static_cast<double>(step() - summarised_) / seconds_since(summarised_at_));
        }
        hosts_.on_chief([&] { folder_->summaries().add_step(step(), values); });
        summarised_ = step();
        summarised_at_ = clock::now();
    }

    void save() {
        save_checkpoint();
        hosts_.on_chief([&] {
            folder_->prune();
            folder_->save_best();
        });
    }

    void try_to_save() try { save(); } catch (const std::system_error& error) {
        if (hosts_.is_chief())
            notify(config_, error.what(), ". Training goes on, and tries again at the next checkpoint");
    }

    void save_checkpoint() {
        if (hosts_.any(has_records(state_, false))) state_.at.probe = probe();
        std::exception_ptr error;
        if (hosts_.is_chief()) attempt(error, [&] { folder_->save_checkpoint(); });
        state_.at.probe = no_number;
        saved_at_ = clock::now();
        hosts_.rethrow(error);
        saved_step_ = step();
    }

    /// It prunes nothing, since weights that are about to diverge must not push out the sound ones.
    void save_after_error() {
        std::exception_ptr error;
        attempt(error, [&] {
            if (step() != saved_step_) {
                run_.roll_back();
                hosts_.share(state_.variables);
                if (committed_metrics_) state_.metrics = *committed_metrics_;
                state_.at.finished = 0;
                state_.at.pending = pending_;
                save_checkpoint();
                say("training failed, so step ", step(), " was saved in ", config_.model_dir);
            }
            if (changes_.empty()) hosts_.on_chief([&] { folder_->save_best(); });
        });
        if (error && hosts_.is_chief()) notify(config_, message_of(error));
    }

    static double seconds_since(clock::time_point then) {
        return std::chrono::duration<double>(clock::now() - then).count();
    }

    template <class... Parts>
    void say(const Parts&... parts) const {
        if (hosts_.is_chief()) notify(config_, "xloss: ", parts...);
    }

    const run_config& config_;
    const processes& hosts_;
    checkpoint_state& state_;
    training_work work_;
    std::span<hook* const> hooks_;
    training run_;
    std::optional<model_directory> folder_;  // on the chief
    clock::time_point saved_at_ = clock::now(), summarised_at_ = clock::now();
    std::uint64_t saved_step_ = 0, summarised_ = 0;
    unfinished pending_ = unfinished::nothing;       // at the last commit
    std::optional<named_values> committed_metrics_;  // if an evaluation has replaced them since
    std::vector<std::string> changes_;               // yet to be logged and saved
    bool metrics_are_current_ = false;
};

}  // namespace xloss::detail
