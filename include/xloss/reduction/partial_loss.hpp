#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <stdexcept>

#include <xloss/reduction/exact_accumulator.hpp>
#include <xloss/reduction/row_count.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// The loss of some of a step's rows, with enough about them to check that the parts fit together.
/// It adds in any order, and adding never throws, so it can travel through any collective.
struct partial_loss {
    static constexpr std::uint64_t unknown = std::numeric_limits<std::uint64_t>::max();

    exact_accumulator sum;
    std::uint64_t rows = 0;
    double counted = 0;    ///< these rows' part of the divisor
    double slack = 1e-11;  ///< its relative error, from rounding weights part by part

    // The parts must agree on these, which their extremes show.
    double least_divisor = std::numeric_limits<double>::infinity();
    double most_divisor = 0;
    std::uint64_t step_rows = unknown;

    XLOSS_PER_ISA partial_loss() = default;

    XLOSS_PER_ISA bool empty() const { return least_divisor > most_divisor; }

    XLOSS_PER_ISA void set(const normaliser& step) {
        least_divisor = most_divisor = step.divisor;
        step_rows = step.rows.value_or(unknown);
    }

    XLOSS_PER_ISA partial_loss& operator+=(const partial_loss& other) {
        sum += other.sum;
        rows += other.rows;
        counted += other.counted;
        slack = std::max(slack, other.slack);
        least_divisor = std::min(least_divisor, other.least_divisor);
        most_divisor = std::max(most_divisor, other.most_divisor);
        step_rows = std::min(step_rows, other.step_rows);
        return *this;
    }

    /// These rows' part of the loss: 0 for a zero divisor. Throws if they do not fit in their step.
    XLOSS_PER_ISA [[gnu::noinline]] double value() const {
        if (empty()) return 0;
        if (least_divisor != most_divisor) {
            fail("reduce: one replica's share has the divisor ", least_divisor, " and another's has ",
                 most_divisor, ": all must come from the same step of a loss, with the same global_batch");
        }
        if (rows > step_rows || (rows == step_rows && miscounted())) fail_to_cover();
        return most_divisor == 0 ? 0 : sum.value() / most_divisor;
    }

    /// The loss of the whole step. It also throws if rows that count are missing.
    XLOSS_PER_ISA double whole_value() const {
        const double loss = value();
        if (step_rows != unknown && miscounted()) fail_to_cover();
        return loss;
    }

private:
    XLOSS_PER_ISA bool miscounted() const { return std::abs(counted - most_divisor) > slack * most_divisor; }

    [[noreturn, gnu::cold]] void fail_to_cover() const {
        fail<std::logic_error>(
            "reduce: the shares cover ", rows, " rows that count as ", counted, ", but their step has ",
            step_rows, " rows that count as ", most_divisor,
            ". Call the loss on every micro-batch, add each share once, and reduce their sum. Give count the "
            "labels, masks and weights that the calls get, and use one step for each loss");
    }
};

}  // namespace xloss::detail
