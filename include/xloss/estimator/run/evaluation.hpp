#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <span>
#include <tuple>
#include <vector>

#include <boost/mp11/tuple.hpp>

#include <xloss/estimator/metrics.hpp>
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

/// The value of the sum of all ranks' totals. They travel as bytes, as an accumulator may have any alignment.
template <class Total>
double value_over_ranks(const process_group& ranks, const Total& ours) {
    const auto all = ranks.all_gather(std::bit_cast<std::array<std::byte, sizeof(Total)>>(ours));
    auto sum = std::bit_cast<Total>(all[0]);
    for (std::size_t rank = 1; rank < all.size(); ++rank) sum += std::bit_cast<Total>(all[rank]);
    return static_cast<double>(sum.value());
}

/// What an evaluation measures: a tuple of the phases' terms, and then the metrics.
auto measures_of(const auto& phases, const auto& metrics) {
    return std::apply([&](const auto&... each) { return std::tuple_cat(each.terms..., metrics); }, phases);
}

/// Computes the losses of a tuple of phases, and a tuple of metrics, over each example of a dataset once.
template <class Model, class Load, class Phases, class Metrics>
class evaluator {
    using measure_list = decltype(measures_of(std::declval<Phases>(), std::declval<Metrics>()));

public:
    evaluator(training_state& state, const Model& model, const dataset<Load>& data, const Phases& phases,
              const Metrics& metrics)
        : state_(state),
          model_(model),
          data_(data),
          measures_(measures_of(phases, metrics)),
          loss_(add_value(values_, "loss")) {
        mp::tuple_for_each(phases, [&](const auto& phase) { phases_.emplace_back(values_, phase); });
        mp::tuple_for_each(metrics,
                           [&](const auto& each) { metrics_.push_back(&add_value(values_, each.name)); });
    }

    evaluator(const evaluator&) = delete;

    /// The names that it reports, with the values of the last evaluation.
    const named_values& values() const { return values_; }

    /// Evaluates the model, whose weights have had this many steps. It is a collective.
    const named_values& operator()(std::uint64_t trained_steps) {
        state_.trained_steps = trained_steps;
        const auto empty = mp::tuple_transform([](const auto& each) { return empty_total(each); }, measures_);
        std::vector totals(state_.replicas.local_count(), empty);
        std::vector<std::exception_ptr> errors(totals.size());
        state_.replicas.run([&](const communicator& replica) {
            attempt(errors[replica.local_index()],
                    [&] { totals[replica.local_index()] = measure(replica, empty); });
        });
        state_.replicas.rethrow(errors);

        std::vector<double> results;
        for_each_measure([&](auto m) {
            for (std::size_t r = 1; r < totals.size(); ++r) std::get<m>(totals[0]) += std::get<m>(totals[r]);
            results.push_back(value_over_ranks(state_.replicas.ranks(), std::get<m>(totals[0])));
        });
        std::span<const double> rest = results;
        loss_ = 0;
        for (const loss_reporter& phase : phases_) {
            loss_ += phase.set(rest);
            rest = rest.subspan(phase.size());
        }
        for (std::size_t m = 0; m < metrics_.size(); ++m) *metrics_[m] = rest[m];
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

    /// Adds a replica's micro-batches of all steps to a tuple of totals.
    template <class Totals>
    Totals measure(const communicator& replica, Totals totals) const {
        for (const batch_step step : data_.single_pass()) {
            for (const batch_part part : step.micro_batches(replica, state_.micro_batches())) {
                if (part.empty()) continue;
                const inference result(model_, data_, state_.contexts(mode::eval, step), part);
                for_each_measure([&](auto m) {
                    add(std::get<m>(totals), std::get<m>(measures_), part, result.batch, result.outputs);
                });
            }
        }
        return totals;
    }

    template <class Measure, class Batch, class Outputs>
    static void add(auto& total, const Measure& measure, const batch_part& part, const Batch& batch,
                    const Outputs& outputs) {
        if constexpr (is_term<Measure>) {
            const partial_loss loss = term_call<Measure, Batch, Outputs>(measure, part, batch).value(outputs);
            total.sum += loss.sum;
            total.counted.add(loss.counted);
        } else {
            for (std::size_t entry = 0; entry < part.size() - part.padding(); ++entry)
                total.add(batch, outputs, entry);
        }
    }

    training_state& state_;
    const Model& model_;
    const dataset<Load>& data_;
    measure_list measures_;
    named_values values_;
    double& loss_;
    std::vector<loss_reporter> phases_;
    std::vector<double*> metrics_;
};

}  // namespace xloss::detail::XLOSS_ISA
