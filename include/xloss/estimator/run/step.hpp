#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <numeric>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <xloss/estimator/checkpoint/state.hpp>
#include <xloss/estimator/run/rank_settings.hpp>
#include <xloss/estimator/run/term_call.hpp>
#include <xloss/estimator/run/undo_log.hpp>
#include <xloss/estimator/run/update.hpp>

namespace xloss::detail::XLOSS_ISA {

/// The part of a training step that depends on the types of the model, the batches and the losses. Replicas
/// call it at the same time, on different micro-batches and buffers, and never with an empty part.
class step_functions {
public:
    /// Loads a micro-batch, which the other functions then use.
    virtual void load(const context& given) = 0;

    /// Adds a micro-batch to the `count` of each of a phase's terms that has a divisor and no statistics.
    virtual void count(std::size_t phase, const context& given, std::span<term_state> terms) const = 0;

    /// Runs forward, and adds the micro-batch to the terms that gather statistics. If it is to `keep` the
    /// outputs, later calls on this micro-batch use them, up to the end of `backpropagate`.
    virtual void gather(std::size_t phase, const context& given, std::span<term_state> terms, bool keep) = 0;

    /// Runs forward, adds the losses of the first `entries` to `terms`, and runs backward into a buffer.
    virtual void backpropagate(std::size_t phase, const context& given, std::size_t entries,
                               std::span<term_state> terms, std::size_t buffer) = 0;

    /// As `gradient_buffers` needs it.
    virtual void visit_gradient(std::size_t buffer, variable_visitor& visit) = 0;

    /// The first entry in which an array of a micro-batch is not finite, or else `part.size()`.
    virtual std::size_t first_non_finite_input(const batch_part& part) const = 0;

protected:
    ~step_functions() = default;
};

/// Takes training steps: it loads each step's micro-batches once, and runs the phases on them in turn.
/// Constructing it and each step are collectives.
class step_runner {
public:
    template <any_phase... Phases>
    step_runner(const training_state& state, step_functions& model, const std::tuple<Phases...>& phases)
        : step_runner(state, model) {
        mp::tuple_for_each(phases, [&](const auto& each) {
            phases_.emplace_back(*this, each);
            rates_.push_back({each.scope.name, each.rule.learning_rate});
        });
    }

    step_runner(const step_runner&) = delete;

    std::vector<named_tensor> optimizer_state() const {
        std::vector<named_tensor> all;
        for (const phase_state& each : phases_)
            all.insert(all.end(), each.update.state().begin(), each.update.state().end());
        return all;
    }

    /// The phases' learning rates, which the hooks may change.
    std::span<phase_rate> rates() { return rates_; }

    /// The values of the last step. Any that it did not get to are NaN, but a phase that was not due keeps
    /// those of its last turn.
    const named_values& values() const { return values_; }

    /// Takes up the values that a checkpoint kept.
    void resume(const named_values& saved) {
        for (auto& [name, value] : values_) value = saved.at(name);
    }

    /// Takes a step. If a loss or a gradient is not finite, it returns an error message. If it does that or
    /// throws, it changes no weights.
    std::string operator()(const batch_step& step) {
        due_.clear();
        for (phase_state& each : phases_) {
            if (step.index() % each.scope.period == 0) due_.emplace_back(&each)->forget_values();
        }
        loss_ = 0;
        std::string error;
        try {
            for (std::size_t p = 0; p < due_.size() && error.empty(); ++p) error = run_phase(*due_[p], step);
        } catch (...) {
            undo_.roll_back();
            throw;
        }
        error.empty() ? undo_.commit() : undo_.roll_back();
        return error;
    }

    /// The sum of all phases' losses on a step's batch, with no update.
    double loss_on(const batch_step& step) {
        double sum = 0;
        for (phase_state& each : phases_) {
            differentiate(each, step, each.index == 0);
            sum += std::accumulate(each.losses.begin(), each.losses.end(), 0.0);
        }
        return sum;
    }

    /// After `loss_on`, on one replica and with one phase: the gradient of the variable at this position.
    std::byte* gradient_of(std::size_t variable) const { return buffers_.at(0, variable); }

    /// The sum of the last step's learning rates, for the ranks to compare.
    double sum_of_rates() const {
        double sum = 0;
        for (const phase_state& each : phases_) sum += std::fmax(each.reported_rate, 0);
        return sum;
    }

    /// Throws unless the ranks' schedules agree at up to a thousand steps of a range.
    void check_rates(std::uint64_t first, std::uint64_t last) const {
        if (state_.replicas.hosts() == 1) return;
        rank_settings all;
        for (const phase_state& each : phases_) {
            std::exception_ptr ignored;  // it is thrown again if training gets that far
            for (std::uint64_t at = first; at < last; at += (last - first) / 1000 + 1) {
                double rate = std::numeric_limits<double>::quiet_NaN();
                attempt(ignored, [&] { rate = rates_[each.index].planned(at); });
                all.add(each.scope.report("learning_rate") + " after " + std::to_string(at) + " steps", rate);
            }
        }
        all.check(state_.replicas.ranks());
    }

private:
    struct phase_state {
        template <optimizer Optimizer, class... Terms>
        phase_state(step_runner& owner, const basic_phase<Optimizer, Terms...>& phase)
            : index(owner.phases_.size()),
              scope(phase.scope),
              has_divisor{Terms::reduction_type::divides_by != divisor::one...},
              gathers{has_statistics<Terms>...},
              variables(scope.choose(owner.state_.variables)),
              penalised(scope.penalised(owner.state_.variables)),
              gradient(owner.state_, variables, owner.buffers_),
              update(phase.rule, owner.state_.variables, variables, optimizer_prefix + scope.report("")),
              losses(sizeof...(Terms) + penalised.size()),
              reporter(owner.values_, phase),
              reported_rate(add_value(owner.values_, scope.report("learning_rate"))),
              reported_norm(add_value(owner.values_, scope.report("gradient_norm"))) {}

        void forget_values() {
            std::fill(losses.begin(), losses.end(), std::numeric_limits<double>::quiet_NaN());
            reported_rate = reported_norm = reporter.set(losses);
        }

        std::size_t index;
        const phase_scope& scope;
        std::vector<bool> has_divisor, gathers;  ///< by term
        std::vector<std::size_t> variables;
        std::vector<std::vector<std::size_t>> penalised;  ///< the variables of each penalty
        gradient_sum gradient;
        updater update;
        std::vector<double> losses;  ///< by term, and then by penalty
        loss_reporter reporter;
        double &reported_rate, &reported_norm;
    };

    /// A replica's part of a loss, and whether it has an error. The flag saves a separate collective.
    struct loss_message {
        partial_loss loss;
        bool failed;

        void operator+=(const loss_message& other) {
            loss += other.loss;
            failed |= other.failed;
        }
    };

    step_runner(const training_state& state, step_functions& model)
        : state_(state),
          model_(model),
          buffers_(state, [&model](std::size_t buffer,
                                   variable_visitor& visit) { model.visit_gradient(buffer, visit); }),
          terms_(state.replicas.local_count()),
          errors_(terms_.size()),
          loss_(add_value(values_, "loss")) {}

    std::string run_phase(phase_state& phase, const batch_step& step) {
        double rate = 0;
        attempt(errors_[0], [&] { rate = rates_[phase.index](step.index()); });
        differentiate(phase, step, &phase == due_.front());
        const double loss = phase.reporter.set(phase.losses);
        loss_ += loss;
        if (&phase != due_.back()) {  // if a later phase fails, this update is undone
            for (const named_tensor& each : phase.update.state()) undo_.keep(each.bytes());
            for (const std::size_t v : phase.variables) undo_.keep(state_.variables[v].bytes());
        }
        std::string error =
            std::isfinite(loss)
                ? phase.update(state_.replicas, phase.gradient, rate, step.size().entries())
                : '"' + phase.scope.report("loss") + "\" is " + (std::isnan(loss) ? "NaN" : "infinite");
        if (error.empty()) {
            phase.reported_rate = rate;
            phase.reported_norm = phase.update.norm();
        } else if (state_.config.non_finite == on_non_finite::stop) {
            error += locate_error(phase, step, !std::isfinite(loss));
        }
        return error;
    }

    /// Runs a phase on all replicas, up to its update, and sets its `losses`. The first of a step `loads`
    /// the batch. If any replica has an error, one from before this call included, all ranks throw.
    void differentiate(phase_state& phase, const batch_step& step, bool loads) {
        bool failed = false;
        state_.replicas.run([&](const communicator& replica) {
            const bool any_failed = run_replica(replica, phase, step, loads);
            if (replica.local_index() == 0) failed = any_failed;
        });
        if (failed)
            state_.replicas.rethrow(std::exchange(errors_, std::vector<std::exception_ptr>(errors_.size())));
        for (std::size_t t = 0; t < phase.losses.size(); ++t) phase.losses[t] = terms_[0][t].loss.value();
    }

    /// One replica's share of that. It keeps an exception rather than throw it, so that it still enters each
    /// collective, and returns whether any replica has one.
    bool run_replica(const communicator& replica, phase_state& phase, const batch_step& step, bool loads) {
        std::exception_ptr& error = errors_[replica.local_index()];
        std::vector<term_state>& terms = terms_[replica.local_index()];
        terms.clear();
        terms.resize(phase.losses.size());
        const auto parts = step.micro_batches(replica, state_.micro_batches());
        const step_contexts contexts = state_.contexts(mode::train, step);
        const auto context_of = [&](const batch_part& part) {
            return contexts.for_model(part, phase.index, phase.scope.name);
        };

        attempt(error, [&] {
            for (const batch_part part : parts) {
                if (part.empty()) continue;
                if (loads) model_.load(contexts.for_input(part));
                model_.count(phase.index, context_of(part), terms);
            }
        });
        for (std::size_t t = 0; t < phase.gathers.size(); ++t) terms[t].gathers = phase.gathers[t];
        gather_statistics(replica, terms, error, [&] {
            // Micro-batches are there to save memory, so only a lone one's outputs are kept.
            const bool keep = state_.micro_batches() == replica.count();
            for (const batch_part part : parts) {
                if (!part.empty()) model_.gather(phase.index, context_of(part), terms, keep);
            }
        });
        for (std::size_t t = 0; t < phase.has_divisor.size(); ++t) {
            if (!phase.has_divisor[t]) continue;
            const row_count all = replica.sum(terms[t].count);
            attempt(error, [&] { terms[t].divisor = normaliser::of(all); });
        }
        attempt(error, [&] {
            for (const batch_part part : parts) {
                const auto backward = [&](std::size_t buffer) {
                    if (!part.empty())
                        model_.backpropagate(phase.index, context_of(part), part.size(), terms, buffer);
                };
                phase.gradient.add(part.index(), backward, [&](std::size_t buffer) {
                    add_direct_gradients(phase, part.index(), terms, buffer);
                });
            }
        });
        bool failed = false;
        for (term_state& each : terms) {
            const loss_message all = replica.sum(loss_message{each.loss, error != nullptr});
            each.loss = all.loss;
            failed = all.failed;
        }
        return failed;
    }

    /// Adds to a micro-batch's buffer the gradients that do not pass through `backward`: those of the scalars
    /// that are bound to variables, and of the penalties. Each variable's penalty falls to one micro-batch,
    /// so it counts once, and in the same place of the sum on any replicas.
    void add_direct_gradients(const phase_state& phase, std::size_t micro_batch, std::span<term_state> terms,
                              std::size_t buffer) const {
        const variable_list& all = state_.variables;
        for (term_state& each : terms) {
            for (const auto& found : each.of_variables) {
                const variable& v = *found.first;
                if (!v.is_trained()) continue;
                with_reals(v, buffers_.at(buffer, static_cast<std::size_t>(&v - all.data())),
                           [&]<class T>(T* sum) { *sum += static_cast<T>(found.second); });
            }
            each.of_variables.clear();
        }
        for (std::size_t p = 0; p < phase.penalised.size(); ++p) {
            partial_loss& loss = terms[phase.gathers.size() + p].loss;
            loss.set(normaliser{});
            for (std::size_t k = micro_batch; k < phase.penalised[p].size(); k += state_.micro_batches()) {
                const std::size_t v = phase.penalised[p][k];
                loss.sum.add(phase.scope.penalties[p].apply(all[v], buffers_.at(buffer, v)));
            }
        }
    }

    /// Finds the first example that made the loss or the gradient non-finite, and returns the end of an error
    /// message. An exception in the search is dropped, as it would hide that error. It is a collective.
    std::string locate_error(phase_state& phase, const batch_step& step, bool in_loss) {
        const auto parts = step.whole().micro_batches(state_.micro_batches());
        const shard ours = state_.replicas.host_shard(state_.micro_batches());
        std::string found;
        std::exception_ptr ignored;
        for (const batch_part part : parts) {
            if (part.index() >= ours.begin() && part.index() < ours.end() && !part.empty() && found.empty())
                attempt(ignored, [&] { found = locate_error(phase, step, part, in_loss); });
        }
        const process_group& ranks = state_.replicas.ranks();
        const std::size_t first = first_rank_where(ranks, !found.empty());
        return first == ranks.count() ? "" : broadcast(ranks, found, first);
    }

    /// The same in one micro-batch, by bisection on how many of its entries are unmasked.
    std::string locate_error(phase_state& phase, const batch_step& step, const batch_part& part,
                             bool in_loss) {
        const auto fails = [&](std::size_t entries) {
            std::vector<term_state> terms = terms_[0];
            for (term_state& each : terms) each.loss = {};
            phase.gradient.replace([&](std::size_t buffer) {
                const context given =
                    state_.contexts(mode::train, step).for_model(part, phase.index, phase.scope.name);
                model_.backpropagate(phase.index, given, entries, terms, buffer);
            });
            if (!in_loss) return phase.gradient.first_non_finite() != nullptr;
            return std::any_of(terms.begin(), terms.end(),
                               [](const term_state& each) { return !std::isfinite(each.loss.sum.value()); });
        };
        // Through a batch's statistics one bad example spoils all, so only a non-finite input tells which.
        if (std::find(phase.gathers.begin(), phase.gathers.end(), true) != phase.gathers.end()) {
            const std::size_t bad = model_.first_non_finite_input(part);
            return bad == part.size() ? "" : ", first for example " + std::to_string(part.example(bad));
        }
        if (!fails(part.size())) return {};
        std::size_t fewest = part.size();  // entries with which it fails
        for (std::size_t low = 0; low < fewest;) {
            const std::size_t middle = (low + fewest) / 2;
            fails(middle) ? fewest = middle : low = middle + 1;
        }
        // A masked NaN still reaches the other entries through batch statistics, and the gradient through 0 ·
        // NaN. So if it fails from the start, a non-finite input is the likelier cause.
        const std::size_t input = fewest > 1 ? part.size() : model_.first_non_finite_input(part);
        if (input == part.size() && fewest == 0)
            return ", in the micro-batch that starts with example " + std::to_string(part.example(0));
        return ", first for example " +
               std::to_string(part.example(input == part.size() ? fewest - 1 : input));
    }

    const training_state& state_;
    step_functions& model_;
    gradient_buffers buffers_;
    std::vector<std::vector<term_state>> terms_;  // by local replica
    std::vector<std::exception_ptr> errors_;      // by local replica
    named_values values_;
    double& loss_;
    std::vector<phase_state> phases_;
    std::vector<phase_rate> rates_;  // by phase
    std::vector<phase_state*> due_;  // in the current step
    undo_log undo_;
};

}  // namespace xloss::detail::XLOSS_ISA
