#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include <xloss/reduction/exact_accumulator.hpp>
#include <xloss/strategy/communicator.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/float_environment.hpp>

// The statistics of a batch: the results of a formula's `batch_` reductions, and their adjoints.

namespace xloss::detail {

/// The largest of some numbers, or NaN if one is. Its bits do not depend on their order.
struct running_max {
    double value;

    XLOSS_PER_ISA explicit running_max(double x = -std::numeric_limits<double>::infinity()) : value(x) {}

    XLOSS_PER_ISA void operator+=(const running_max& other) {
        value = std::isunordered(value, other.value) ? std::numeric_limits<double>::quiet_NaN()
                                                     : std::max(value, other.value) + 0.0;  // never -0
    }
};

/// A collective, which ends a phase: joins the replicas' sums and maxima, and writes the `results` in that
/// order.
template <class Sum, class Max>
XLOSS_PER_ISA void join_statistics(const communicator& replica, std::span<Sum> sums, std::span<Max> maxima,
                                   double* results) {
    if (replica.count() > 1 && !sums.empty()) replica.sum_exactly(sums);
    if (replica.count() > 1 && !maxima.empty()) replica.sum_each(maxima, "a batch's maximum");
    for (const exact_accumulator& sum : sums) *results++ = sum.value();
    for (const running_max& largest : maxima) *results++ = largest.value;
}

/// What a step knows of its batch.
struct step_statistics {
    std::uint64_t fingerprint = 0;  ///< of the formula, the width and the precision that they are for
    std::vector<double> values;
};

/// Finds a step's statistics, one phase on each pass through its micro-batches. It is a template so that a
/// file which counts nothing does not compile it.
template <class Sum, class Max>
struct basic_statistics_counter {
    step_statistics known;
    int phase = 0;
    std::uint64_t rows_in_pass = 0;

    /// The sizes of this pass's statistics. A replica that has no micro-batch learns them from the others.
    struct pass {
        std::uint64_t fingerprint = 0, sums = 0, maxima = 0;
        bool has_next = false, differs = false;

        void operator+=(const pass& other) {
            const bool conflict =
                differs || other.differs ||
                (fingerprint != 0 && other.fingerprint != 0 && fingerprint != other.fingerprint);
            if (fingerprint == 0) *this = other;
            differs = conflict;
        }
    } current;

    std::vector<Sum> sums;
    std::vector<Max> maxima;

    /// Makes room for a micro-batch's terms.
    XLOSS_PER_ISA void expect(const pass& next) {
        current += next;
        if (current.differs)
            fail("the micro-batches of a step must have one width and one precision, on all replicas");
        sums.resize(current.sums);
        maxima.resize(current.maxima);
    }

    /// A collective, after this replica has passed on `rows` rows. Returns whether another pass must follow.
    XLOSS_PER_ISA [[gnu::noinline]] bool finish_pass(const communicator& replica, std::uint64_t rows) {
        const default_environment environment;
        if (const std::uint64_t before = std::exchange(rows_in_pass, rows); phase != 0 && rows != before) {
            fail(
                "count calls its function once for each phase of this formula, and each time needs the same "
                "micro-batches. They had ",
                before, " examples, and then ", rows);
        }
        expect(replica.sum(current, "a loss's count of its statistics"));
        const std::size_t found = known.values.size();
        known.values.resize(found + sums.size() + maxima.size());
        known.fingerprint = current.fingerprint;
        join_statistics(replica, std::span(sums), std::span(maxima), known.values.data() + found);
        sums.clear();
        maxima.clear();
        ++phase;
        return std::exchange(current, {}).has_next;
    }
};

using statistics_counter = basic_statistics_counter<exact_accumulator, running_max>;

/// What counting a step finds.
struct step_count {
    normaliser found;
    step_statistics statistics;
};

/// A collective. `pass(counter)` goes through this replica's micro-batches, and returns their `row_count`. It
/// is called once for each phase of the statistics.
template <class Counter = statistics_counter>
XLOSS_PER_ISA step_count count_step(const communicator& counters, divisor by, bool has_statistics,
                                    auto pass) {
    row_count local;
    Counter statistics;
    do {
        local = pass(statistics);
    } while (has_statistics && statistics.finish_pass(counters, local.rows));

    // A loss that does not divide needs no count.
    if (by == divisor::one && !has_statistics) return {{.is_uncounted = true}, {}};
    return {normaliser::of(counters.sum(local), by), std::move(statistics.known)};
}

}  // namespace xloss::detail
