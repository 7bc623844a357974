#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <span>
#include <tuple>
#include <vector>

#include <boost/mp11/tuple.hpp>

#include <xloss/estimator/metrics.hpp>
#include <xloss/estimator/model.hpp>
#include <xloss/estimator/phase.hpp>
#include <xloss/estimator/run/term_call.hpp>
#include <xloss/estimator/run/training_state.hpp>

namespace xloss::detail::XLOSS_ISA {

/// A term over many micro-batches, as if they were one batch.
template <divisor By>
struct term_total {
    exact_accumulator sum, counted;

    void operator+=(const term_total& other) {
        sum += other.sum;
        counted += other.counted;
    }

    /// The mean of no rows is NaN, so that it is never the best.
    double value() const {
        if (By == divisor::one) return sum.value();
        return counted.value() == 0 ? std::numeric_limits<double>::quiet_NaN()
                                    : sum.value() / counted.value();
    }
};

/// A tuple of the phases' terms, and then the metrics.
auto measures_of(const auto& phases, const auto& metrics) {
    return std::apply([&](const auto&... each) { return std::tuple_cat(each.terms..., metrics); }, phases);
}

/// Measures the losses of a tuple of phases, and a tuple of metrics, on each example of a dataset once.
template <class Model, class Strategy, class Load, class Phases, class Metrics>
class evaluator {
    using batch_type = batch_of<Load>;
    using outputs_type = outputs_of<Model, batch_type>;
    using measure_list = decltype(measures_of(std::declval<Phases>(), std::declval<Metrics>()));

public:
    /// A collective.
    evaluator(training_state<Model, Strategy>& place, const dataset<Load>& data, const Phases& phases,
              const Metrics& metrics)
        : place_(place),
          data_(data),
          measures_(measures_of(phases, metrics)),
          loss_(add_value(values_, "loss")) {
        mp::tuple_for_each(phases, [&](const auto& phase) { phases_.emplace_back(values_, phase); });
        mp::tuple_for_each(metrics,
                           [&](const auto& each) { metrics_.push_back(&add_value(values_, each.name)); });
        place.check_shared([&](auto& all) {
            all.add_plan("the data to evaluate", data.single_pass());
            mp::tuple_for_each(measures_, [&](const auto& each) { all.add_measure(each); });
            all.add("the number of losses and metrics", std::tuple_size_v<measure_list>);
        });
    }

    evaluator(const evaluator&) = delete;

    /// The names that it reports, with the values of the last evaluation.
    const named_values& values() const { return values_; }

    /// A collective, on weights that have had this many steps.
    const named_values& operator()(std::uint64_t trained_steps) {
        place_.trained_steps = trained_steps;
        const auto empty = mp::tuple_transform([](const auto& each) { return start(each); }, measures_);
        std::vector totals(place_.crew.where().local_count(), empty);
        std::vector<std::exception_ptr> errors(totals.size());
        const auto measure = [&](const auto& replica) {
            auto mine = empty;
            for (const batch_step step : data_.single_pass()) {
                place_.load(data_, mode::eval, step, replica, [&](const loaded<batch_type>& piece) {
                    if (!piece.batch) return;
                    const auto outputs =
                        place_.forward(piece, place_.contexts(mode::eval, step).for_model(piece.part));
                    for_each_measure(
                        [&](auto m) { add(std::get<m>(mine), std::get<m>(measures_), piece, outputs); });
                });
            }
            totals[member_of(replica)] = mine;
        };
        place_.crew.run(
            [&](auto& replica) { attempt(errors[member_of(replica)], [&] { measure(replica); }); });
        place_.crew.rethrow(errors);

        std::vector<double> results;
        for_each_measure([&](auto m) {
            auto ours = std::get<m>(totals[0]);
            for (std::size_t member = 1; member < totals.size(); ++member)
                ours += std::get<m>(totals[member]);
            auto all = place_.crew.hosts().gather(ours);
            for (std::size_t host = 1; host < all.size(); ++host) all[0] += all[host];
            results.push_back(static_cast<double>(all[0].value()));
        });
        report(results);
        return values_;
    }

private:
    static void for_each_measure(auto visit) {
        mp::mp_for_each<mp::mp_iota<std::tuple_size<measure_list>>>(visit);
    }

    template <class Measure>
    static auto start(const Measure& measure) {
        if constexpr (is_term<Measure>) {
            return term_total<Measure::reduction_type::divides_by>{};
        } else {
            return measure.empty;
        }
    }

    template <class Measure>
    static void add(auto& total, const Measure& measure, const loaded<batch_type>& piece,
                    const outputs_type& outputs) {
        if constexpr (is_term<Measure>) {
            const partial_loss part =
                term_call<Measure, batch_type, outputs_type>(measure, piece.part, *piece.batch)
                    .value(outputs);
            total.sum += part.sum;
            total.counted.add(part.counted);
        } else {
            for (std::size_t entry = 0; entry < piece.part.size() - piece.part.padding(); ++entry) {
                total.add(*piece.batch, outputs, entry);
            }
        }
    }

    void report(std::span<const double> results) {
        loss_ = 0;
        for (const loss_values& phase : phases_) {
            loss_ += phase.set(results);
            results = results.subspan(phase.size());
        }
        for (std::size_t m = 0; m < metrics_.size(); ++m) *metrics_[m] = results[m];
    }

    training_state<Model, Strategy>& place_;
    const dataset<Load>& data_;
    measure_list measures_;
    named_values values_;
    double& loss_;
    std::vector<loss_values> phases_;
    std::vector<double*> metrics_;
};

}  // namespace xloss::detail::XLOSS_ISA
