#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <boost/mp11/tuple.hpp>

#include <xloss/estimator/metrics/scored_rows.hpp>
#include <xloss/estimator/phase.hpp>
#include <xloss/estimator/run/term_call.hpp>
#include <xloss/estimator/run/training_state.hpp>

namespace xloss::detail::XLOSS_ISA {

/// A term's exact sums over many micro-batches, which give the value that it would have on them as one batch.
struct term_total {
    bool is_mean;
    exact_accumulator sum{}, counted{};

    void operator+=(const term_total& other) {
        sum += other.sum;
        counted += other.counted;
    }

    /// The mean of no rows is NaN, so that it is never the best.
    double value() const {
        if (!is_mean) return sum.value();
        return counted.value() == 0 ? std::numeric_limits<double>::quiet_NaN()
                                    : sum.value() / counted.value();
    }
};

/// The sum of all ranks' totals, in their order. It is a collective.
template <sendable Total>
Total sum_over_ranks(const process_group& ranks, std::vector<Total> ours) {
    std::optional<Total> sum;
    for (std::size_t rank = 0; rank < ranks.count(); ++rank) {
        for (std::size_t i = 0, count = broadcast(ranks, ours.size(), rank); i < count; ++i) {
            Total part = ours[rank == ranks.index() ? i : 0];
            if constexpr (std::is_trivially_copyable_v<Total>) {
                ranks.broadcast(std::as_writable_bytes(std::span(&part, 1)), rank);  // at any alignment
            } else {
                mp::tuple_for_each(part.fields(),
                                   [&](auto& field) { field = broadcast(ranks, std::move(field), rank); });
            }
            sum ? void(*sum += part) : void(sum.emplace(std::move(part)));
        }
    }
    return std::move(*sum);
}

/// Reports a metric in a `named_values`: one number under its name, or several under "name/key".
class metric_reporter {
public:
    /// It starts with the keys of the metric's value on no examples.
    template <any_metric Metric>
    metric_reporter(named_values& values, const Metric& metric) : values_(values), name_(metric.name) {
        if constexpr (requires {
                          { metric.empty.value() } -> std::same_as<named_values>;
                      }) {
            set(metric.empty.value());
        } else {
            set(0.0);
        }
    }

    void set(double value) { place_of(name_) = value; }

    /// A key that an earlier value had, and this one lacks, becomes NaN.
    void set(const named_values& several) {
        for (const auto& [name, place] : places_) *place = std::numeric_limits<double>::quiet_NaN();
        for (const auto& [key, value] : several) place_of(name_ + '/' + key) = value;
    }

private:
    double& place_of(const std::string& name) {
        if (!places_.contains(name)) places_.emplace(name, &add_value(values_, name));
        return *places_.at(name);
    }

    named_values& values_;
    std::string name_;
    std::map<std::string, double*> places_;
};

/// What an evaluation measures: a tuple of the phases' terms, and then the metrics.
auto measures_of(const auto& phases, const auto& metrics) {
    return std::apply([&](const auto&... each) { return std::tuple_cat(each.terms..., metrics); }, phases);
}

/// Computes the losses of a tuple of phases, and a tuple of metrics, over each example of a dataset once.
template <class Model, class Load, class Phases, class Metrics>
class evaluator {
    using measure_list = decltype(measures_of(std::declval<Phases>(), std::declval<Metrics>()));
    using result_type = inference<Model, Load>;
    static constexpr std::size_t loss_count = std::tuple_size_v<measure_list> - std::tuple_size_v<Metrics>;

public:
    evaluator(training_state& state, const Model& model, const dataset<Load>& data, const Phases& phases,
              const Metrics& metrics)
        : state_(state),
          model_(model),
          data_(data),
          measures_(measures_of(phases, metrics)),
          loss_(add_value(values_, "loss")) {
        mp::tuple_for_each(phases, [&](const auto& phase) {
            phases_.emplace_back(&phase.scope, loss_reporter(values_, phase));
        });
        mp::tuple_for_each(metrics, [&](const auto& each) { metrics_.emplace_back(values_, each); });
    }

    evaluator(const evaluator&) = delete;

    /// The names that it reports, with the values of the last evaluation.
    const named_values& values() const { return values_; }

    /// Evaluates the model, whose weights have had this many steps. It is a collective.
    const named_values& operator()(std::uint64_t trained_steps) {
        state_.trained_steps = trained_steps;
        // Each micro-batch of a step has totals of its own, so no sum depends on the number of replicas.
        const std::size_t parts = state_.replicas.host_shard(state_.micro_batches()).size();
        auto totals = mp::tuple_transform(
            [&](const auto& each) { return std::vector(parts, empty_total(each)); }, measures_);
        std::vector<std::exception_ptr> errors(state_.replicas.local_count());
        state_.replicas.run(
            [&](const communicator& replica) { measure(replica, totals, errors[replica.local_index()]); });
        state_.replicas.rethrow(errors);

        std::vector<double> losses;
        for_each_measure([&](auto m) {
            const auto value =
                sum_over_ranks(state_.replicas.ranks(), std::move(std::get<m>(totals))).value();
            if constexpr (m < loss_count) {
                losses.push_back(value);
            } else {
                metrics_[m - loss_count].set(value);
            }
        });
        report_losses(losses);
        return values_;
    }

private:
    static void for_each_measure(auto visit) {
        mp::mp_for_each<mp::mp_iota<std::tuple_size<measure_list>>>(visit);
    }

    template <class Measure>
    static auto empty_total(const Measure& measure) {
        if constexpr (is_term<Measure>) {
            return term_total{Measure::reduction_type::divides_by != divisor::one};
        } else {
            return measure.empty;
        }
    }

    /// Reports each phase's terms, which come in order, with its penalties.
    void report_losses(std::span<const double> terms) {
        loss_ = 0;
        for (const auto& [scope, reporter] : phases_) {
            const std::span<const double> ours = terms.first(reporter.size() - scope->penalties.size());
            terms = terms.subspan(ours.size());
            std::vector<double> losses(ours.begin(), ours.end());
            const std::vector<std::vector<std::size_t>> penalised = scope->penalised(state_.variables);
            for (std::size_t p = 0; p < penalised.size(); ++p)
                losses.push_back(scope->penalties[p].value(state_.variables, penalised[p]));
            loss_ += reporter.set(losses);
        }
    }

    /// Adds a replica's micro-batches of all steps to a tuple of totals. A batch reduction spans all the
    /// data, so its statistics take passes of their own first. It keeps any exception in `error`.
    void measure(const communicator& replica, auto& totals, std::exception_ptr& error) const {
        std::vector<term_state> terms(std::tuple_size_v<measure_list>);
        for_each_measure(
            [&](auto m) { terms[m].gathers = has_statistics<std::tuple_element_t<m, measure_list>>; });
        gather_statistics(replica, terms, error, [&] {
            for_each_part(replica, [&](const context& given, const auto& result) {
                for_each_measure([&](auto m) {
                    if constexpr (has_statistics<std::tuple_element_t<m, measure_list>>)
                        call_of(std::get<m>(measures_), given, result).gather(result.outputs, terms[m]);
                });
            });
        });
        const std::size_t first = state_.replicas.host_shard(state_.micro_batches()).begin();
        attempt(error, [&] {
            for_each_part(replica, [&](const context& given, const auto& result) {
                for_each_measure([&](auto m) {
                    add(std::get<m>(totals)[given.part.index() - first], std::get<m>(measures_), terms[m],
                        given, result);
                });
            });
        });
    }

    void for_each_part(const communicator& replica,
                       function_ref<void(const context&, const result_type&)> visit) const {
        for (const batch_step step : data_.single_pass()) {
            const step_contexts contexts = state_.contexts(mode::eval, step);
            for (const batch_part part : step.micro_batches(replica, state_.micro_batches())) {
                if (!part.empty())
                    visit(contexts.for_model(part), result_type(model_, data_, contexts, part));
            }
        }
    }

    template <class Term>
    auto call_of(const Term& term, const context& given, const result_type& result) const {
        return term_call<Term, batch_of<Load>, outputs_of<Model, batch_of<Load>>>(
            term, given, state_.variables, result.batch);
    }

    template <class Measure>
    void add(auto& total, const Measure& measure, const term_state& term, const context& given,
             const result_type& result) const {
        if constexpr (is_term<Measure>) {
            const partial_loss loss = call_of(measure, given, result).value(term, result.outputs);
            total.sum += loss.sum;
            total.counted.add(loss.counted);
        } else if constexpr (is_row_metric<Measure>) {
            total.add(scored_rows(measure.inputs, given.part, result.batch, result.outputs));
        } else {
            for (std::size_t entry = 0; entry < given.part.size() - given.part.padding(); ++entry)
                total.add(result.batch, result.outputs, entry);
        }
    }

    training_state& state_;
    const Model& model_;
    const dataset<Load>& data_;
    measure_list measures_;
    named_values values_;
    double& loss_;
    std::vector<std::pair<const phase_scope*, loss_reporter>> phases_;
    std::vector<metric_reporter> metrics_;
};

}  // namespace xloss::detail::XLOSS_ISA
