#pragma once

#include <algorithm>
#include <concepts>
#include <exception>
#include <span>
#include <utility>
#include <vector>

#include <xloss/call/statistics.hpp>
#include <xloss/estimator/run/replicas.hpp>
#include <xloss/estimator/variables.hpp>

namespace xloss::detail::XLOSS_ISA {

/// One loss or metric, over one replica's micro-batches.
struct term_state {
    row_count count;
    normaliser divisor;  ///< of the whole step
    partial_loss loss;

    statistics_counter statistics;
    bool gathers = false;  ///< whether its statistics need another pass

    /// The last micro-batch's gradients of the scalars that are bound to variables.
    std::vector<std::pair<const variable*, double>> of_variables;
};

/// Finds the statistics of the terms that gather any. `pass()` adds this replica's micro-batches to those
/// terms, and is called once for each round of sums that the longest of them needs. It is a collective, which
/// keeps any exception in `error` and goes on with the others.
void gather_statistics(const communicator& replica, std::span<term_state> terms, std::exception_ptr& error,
                       std::invocable auto pass) {
    while (std::any_of(terms.begin(), terms.end(), [](const term_state& each) { return each.gathers; })) {
        for (term_state& each : terms) {
            if (each.gathers) each.count = {};
        }
        attempt(error, pass);
        for (term_state& each : terms) {
            if (!std::exchange(each.gathers, false)) continue;
            // A replica that has failed passes on fewer rows, so they are not compared between passes.
            std::exception_ptr of_all;
            attempt(of_all, [&] { each.gathers = each.statistics.finish_pass(replica, 0); });
            if (!error) error = of_all;
        }
    }
}

}  // namespace xloss::detail::XLOSS_ISA
