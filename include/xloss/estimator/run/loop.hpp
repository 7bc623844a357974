#pragma once

#include <chrono>
#include <cmath>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <sstream>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <xloss/estimator/checkpoint/model_directory.hpp>
#include <xloss/estimator/hooks/record.hpp>
#include <xloss/estimator/run/step.hpp>

namespace xloss::detail::XLOSS_ISA {

/// An evaluator, with its type erased. Under plain `train` it is empty.
struct evaluation {
    std::function<const named_values&(std::uint64_t trained_steps)> run{};
    named_values names{};
};

/// One call of `train`: it restores, steps, calls the hooks, evaluates and saves. Each rank runs one, and all
/// its public functions are collectives.
///
/// What it does at a step depends only on that step's number and on saved state. The clock only decides when
/// to save. So a run that resumes does what an uninterrupted one would.
///
/// That holds after an exception too, because a step is three transactions:
///
///     before_step, update | after_step, summaries | evaluation, after_evaluation |
///
/// An exception rolls the hooks' changes back to the last commit, and saves the state with the `pending_work`
/// that remains. Nothing is committed after a request to stop, so that a resume makes the request again.
class training_loop {
    using clock = std::chrono::steady_clock;

public:
    /// Restores the newest checkpoint, if there is one. `plan` has no end.
    training_loop(const training_state& call, step_runner& steps, evaluation evaluator,
                  const batch_plan& plan, std::span<hook* const> hooks)
        : config_(call.config),
          ranks_(call.replicas.ranks()),
          state_{call.variables, steps.optimizer_state()},
          steps_(steps),
          evaluator_(std::move(evaluator)),
          hooks_(hooks),
          run_(state_, plan, steps.rates(), is_chief(ranks_)) {
        state_.at = {plan.position()};
        on_chief(ranks_, [&] {
            if (evaluator_.run && !evaluator_.names.contains(config_.best.name)) {
                fail("the best checkpoint is picked by \"", config_.best.name,
                     "\", but the evaluation has only: ", evaluator_.names.names());
            }
            directory_.emplace(config_, state_);
        });
        state_.take_from_chief(ranks_);
        run_.resume_rates();
        plan.resume(state_.at);  // throws if the data has changed
    }

    std::uint64_t step() const { return state_.at.steps_done; }

    /// Trains to `last_step`, or for `steps` if that is not 0.
    void operator()(std::uint64_t steps, std::uint64_t last_step) {
        progress& at = state_.at;
        // Whether the checkpoint is from an interrupted call with these same arguments. If a program of
        // several calls is run again, it may be from a later one.
        const bool resumes = step() != 0 && at.finished == 0 && at.steps_asked == steps &&
                             (steps != 0 || at.last_step == last_step);
        if (steps != 0) last_step = resumes ? at.last_step : step() + steps;
        if (step() >= last_step && !resumes)
            return log(config_.model_dir, " is already at step ", step(),
                       ". Ask for more steps, or use a new folder");
        if (step() != 0) log("resuming ", config_.model_dir, " from step ", step());
        const bool was_finished = std::exchange(at.finished, 0) != 0;
        at.steps_asked = steps;
        at.last_step = last_step;

        saved_step_ = summarised_step_ = step();
        pending_ = std::exchange(at.pending, pending_work::nothing);
        steps_.check_rates(step(), last_step);
        complete_values();
        check_training_records();
        if (evaluator_.run && step() != 0)
            check_evaluation_records(was_finished || (evaluation_due() && pending_ == pending_work::nothing));
        call(&hook::begin);
        on_chief(ranks_, [&] { state_.check_storable(); });
        try {
            train(resumes);
        } catch (const interrupted&) {
            save_last_commit("training was interrupted");
            throw;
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
    enum flag : unsigned { stop = 1, changed = 2, time_to_save = 4, failed = 8, changed_rates = 16 };
    static constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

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
            for (const auto& each : names) saved.emplace(each.first, not_a_number);
            return saved.size() != before;
        };
        complete(state_.values, steps_.values());
        steps_.resume(state_.values);
        if (!evaluator_.run) state_.metrics.clear();
        if (complete(state_.metrics, evaluator_.names)) evaluator_.run(step());
    }

    /// Compares the loss on the last batch with the one that the checkpoint kept, if it kept one. If they
    /// differ, the hooks' records of training values are stale.
    void check_training_records() {
        const double recorded = std::exchange(state_.at.last_loss, not_a_number);
        if (std::isnan(recorded)) return;
        const double now = last_loss();
        if (!std::isfinite(now) || reproduces(recorded, now, [&] { return last_loss(); })) return;
        run_.remember(training_change_key) = last_step_through(pending_work::hooks_and_evaluation);
        report_change("the training loss", step(), recorded, now);
    }

    /// Evaluates the best checkpoint again, and compares with the metrics that it kept. The records of those
    /// that differ are stale. If the best has been deleted, the resumed checkpoint is used if its weights
    /// `were_evaluated`.
    void check_evaluation_records(bool were_evaluated) {
        std::optional<weights_file> best;
        on_chief(ranks_, [&] { best = directory_->open_best(); });
        const auto best_step = broadcast(ranks_, best ? best->number(step_key) : std::nullopt);
        const bool is_watched = has_records(state_, true);
        if (!best_step && !(is_watched && were_evaluated)) return;

        undo_log resumed;
        named_values recorded_metrics = state_.metrics;
        if (best_step) {
            for (const variable& each : state_.variables) resumed.keep(each.bytes());
            on_chief(ranks_, [&] {
                best->read_variables(state_.variables);
                recorded_metrics = best->scalars(metric_prefix);
            });
            broadcast_tensors(ranks_, state_.variables);
            recorded_metrics = broadcast(ranks_, recorded_metrics);
        }
        const named_values measured = evaluator_.run(best_step.value_or(step()));
        std::optional<named_values> repeated;
        bool differs = false;
        for (const auto& [name, now] : measured) {
            const double recorded = recorded_metrics.emplace(name, not_a_number).first->second;
            const auto repeat = [&, key = name] {
                if (!repeated) repeated = evaluator_.run(best_step.value_or(step()));
                return repeated->at(key);
            };
            if (reproduces(recorded, now, repeat)) continue;
            differs = true;
            if (std::isnan(recorded)) continue;  // a new metric
            if (is_watched)
                run_.remember(metric_change_key(name)) = last_step_through(pending_work::evaluation);
            report_change('"' + name + (best_step ? "\" of the best checkpoint" : "\" of the evaluation"),
                          best_step.value_or(step()), recorded, now);
        }
        resumed.roll_back();
        on_chief(ranks_, [&] {
            if (best && differs) directory_->rescore_best(*best, measured);
        });
    }

    /// The last step for which this part of the work is done.
    double last_step_through(pending_work part) const {
        return static_cast<double>(pending_ >= part ? step() - 1 : step());
    }

    /// Queues a line for the log until the first step, so that a call that takes none leaves no trace.
    void report_change(const std::string& what, std::uint64_t at_step, double recorded, double now) {
        std::ostringstream line;
        line << what << ", at step " << at_step << ", was " << recorded << " and is now " << now
             << ". The loss or the data has changed, so the records of its best value are dropped";
        changes_.push_back(line.str());
    }

    /// The current weights' loss on the last step's batch. It only serves a check, so an error gives NaN.
    double last_loss() const {
        double loss = not_a_number;
        std::exception_ptr ignored;
        attempt(ignored, [&] { loss = steps_.loss_on(run_.plan()[step() - 1]); });
        return loss;
    }

    void train(bool resumes) {
        const std::uint64_t first_step = step();
        const bool has_begun = !run_.stopping_, completes = has_begun && pending_ != pending_work::nothing;
        if (completes) finish_step();
        while (goes_on() && (call(&hook::before_step), goes_on())) take_step();

        // A call that takes no step leaves the checkpoint as it is, unless it completes an interrupted call.
        const bool has_progress = step() != first_step || completes || (resumes && has_begun);
        if (has_progress && evaluator_.run && !evaluation_due()) evaluate();
        if (step() != summarised_step_) summarise();
        call(&hook::end);
        if (run_.stopping_) log("stopped at step ", step(), ": ", run_.stop_reason_);
        if (!has_progress) return;
        if (evaluator_.run && !metrics_are_current_) update_metrics();
        state_.at.finished = 1;
        save();
    }

    void take_step() {
        const std::string error = steps_(run_.plan()[step()]);
        if (!error.empty() && config_.non_finite == on_non_finite::stop) {
            fail<non_finite_error>("at step ", step() + 1, ' ', error,
                                   ". Training stopped, and no checkpoint has it");
        }
        ++state_.at.steps_done;
        if (!error.empty()) log("skipped step ", step(), ": ", error);
        metrics_are_current_ = false;
        state_.values = steps_.values();
        commit(pending_work::hooks_and_evaluation);
        finish_step();
    }

    void finish_step() {
        if (!changes_.empty()) save_changes();
        bool due = falls_on(config_.checkpoint_steps, step());
        if (pending_ == pending_work::hooks_and_evaluation) {
            const bool late =
                config_.checkpoint_seconds && seconds_since(saved_at_) >= *config_.checkpoint_seconds;
            due |= (call(&hook::after_step, late ? time_to_save : 0U, steps_.sum_of_rates()) &
                    time_to_save) != 0;
            if (falls_on(config_.summary_steps, step())) summarise();
            commit(pending_work::evaluation);
        }
        if (evaluator_.run && evaluation_due()) evaluate();
        commit(pending_work::nothing);
        // The last step is saved after `end`, as a resume from a checkpoint before it would miss a stop.
        if (due && goes_on()) try_to_save();
    }

    /// Saves the step of a change to the loss or the data. That must come before the best checkpoint is
    /// replaced, as a resume could not otherwise detect the change again.
    void save_changes() {
        for (const std::string& line : std::exchange(changes_, {})) log(line);
        state_.at.pending = pending_;
        try_to_save();
        state_.at.pending = pending_work::nothing;
    }

    void commit(pending_work rest) {
        if (run_.stopping_) return;
        run_.commit();
        committed_metrics_.reset();
        pending_ = rest;
    }

    /// Calls the hooks. The ranks then agree, in one message, on what the hooks asked for or threw, on any
    /// `flags` of the caller, and that their `rates` are equal. Returns the flags of all ranks.
    unsigned call(void (hook::*point)(training&), unsigned flags = 0, double rates = 0) {
        std::exception_ptr error;
        for (hook* each : hooks_) attempt(error, [&] { (each->*point)(run_); });
        attempt(error, [&] { flags |= run_.take_changes() ? changed : 0U; });
        if (std::exchange(run_.has_changed_rates_, false)) flags |= changed_rates;
        const poll_result all =
            poll_ranks(ranks_, flags | (run_.stopping_ ? stop : 0U) | (error ? failed : 0U), rates);
        if (all.flags & failed) rethrow_on_all(ranks_, error);
        if (all.lowest != all.highest) {
            fail("the ranks' settings differ: step ", step(),
                 " had another learning_rate on some. Give all ranks the same");
        }
        if (all.flags & stop) run_.request_stop("a hook of another process asked to stop");
        if (all.flags & changed_rates) run_.take_rates_of_chief(ranks_);
        if (all.flags & changed) {
            broadcast_tensors(ranks_, state_.variables);
            metrics_are_current_ = false;
        }
        return all.flags;
    }

    void evaluate() {
        if (!committed_metrics_) committed_metrics_ = state_.metrics;
        state_.metrics = evaluator_.run(step());
        metrics_are_current_ = true;
        on_chief(ranks_, [&] { directory_->keep_if_best(); });
        run_.shown_ = &state_.metrics;
        call(&hook::after_evaluation);
        run_.shown_ = &state_.values;
        on_chief(ranks_, [&] { directory_->summarise_metrics(); });
    }

    /// Makes the metrics those of the variables as they are now, without a call to the hooks.
    void update_metrics() {
        if (!committed_metrics_) committed_metrics_ = state_.metrics;
        for (const auto& [name, value] : evaluator_.run(step())) state_.metrics.insert_or_assign(name, value);
        metrics_are_current_ = true;
    }

    void summarise() {
        named_values values = state_.values;
        if (step() != summarised_step_) {
            values.emplace("steps_per_second",
                           static_cast<double>(step() - summarised_step_) / seconds_since(summarised_at_));
        }
        on_chief(ranks_, [&] { directory_->summarise_step(values); });
        summarised_step_ = step();
        summarised_at_ = clock::now();
    }

    void save() {
        save_checkpoint();
        on_chief(ranks_, [&] {
            directory_->prune();
            directory_->save_best();
        });
    }

    void try_to_save() try { save(); } catch (const std::system_error& error) {
        if (is_chief(ranks_))
            notify(config_, error.what(), ". Training goes on, and tries again at the next checkpoint");
    }

    void save_checkpoint() {
        if (poll_ranks(ranks_, has_records(state_, false)).flags != 0) state_.at.last_loss = last_loss();
        std::exception_ptr error;
        if (is_chief(ranks_)) attempt(error, [&] { directory_->save_checkpoint(); });
        state_.at.last_loss = not_a_number;
        saved_at_ = clock::now();
        rethrow_on_all(ranks_, error);
        saved_step_ = step();
    }

    /// It prunes nothing, since weights that are about to diverge must not push out older checkpoints.
    void save_last_commit(const char* cause) {
        if (step() != saved_step_) {
            run_.roll_back();
            broadcast_tensors(ranks_, state_.variables);
            if (committed_metrics_) state_.metrics = *committed_metrics_;
            state_.at.finished = 0;
            state_.at.pending = pending_;
            save_checkpoint();
            log(cause, ", so step ", step(), " was saved in ", config_.model_dir);
        }
        if (changes_.empty()) on_chief(ranks_, [&] { directory_->save_best(); });
    }

    /// A failure to save is only logged, so that it does not hide the first error.
    void save_after_error() {
        std::exception_ptr error;
        attempt(error, [&] { save_last_commit("training failed"); });
        if (error && is_chief(ranks_)) notify(config_, error_report(error).message);
    }

    static double seconds_since(clock::time_point then) {
        return std::chrono::duration<double>(clock::now() - then).count();
    }

    void log(const auto&... parts) const {
        if (is_chief(ranks_)) notify(config_, "xloss: ", parts...);
    }

    const run_config& config_;
    const process_group& ranks_;
    checkpoint_state state_;
    step_runner& steps_;
    evaluation evaluator_;
    std::span<hook* const> hooks_;
    training run_;
    std::optional<model_directory> directory_;  // on the chief
    clock::time_point saved_at_ = clock::now(), summarised_at_ = clock::now();
    std::uint64_t saved_step_ = 0, summarised_step_ = 0;
    pending_work pending_ = pending_work::nothing;   // at the last commit
    std::optional<named_values> committed_metrics_;  // if an evaluation has replaced them since
    std::vector<std::string> changes_;               // yet to be logged and saved
    bool metrics_are_current_ = false;
};

}  // namespace xloss::detail::XLOSS_ISA
