#pragma once

#include <xloss/reduction/partial_loss.hpp>
#include <xloss/support/float_environment.hpp>
#include <xloss/support/isa.hpp>

namespace xloss {

/// The mean loss over many steps, in which each row counts once: steps of [1, 1, 1, 1] and [11] give 3. It is
/// a mean over the unmasked rows, or under `SUM_OVER_GLOBAL_WEIGHT` over their weights.
///
/// Feed it with `replica.reduce(share, mean)`, `step.reduce(share, mean)`, or `running = mean` in a call that
/// returns a number. It always holds the rows of all replicas, so each replica keeps its own.
class running_mean {
public:
    /// 0 while no row has counted.
    XLOSS_PER_ISA [[gnu::noinline]] double value() const {
        const detail::default_environment environment;
        const double divisor = count();
        return environment.result(divisor == 0 ? 0 : sum_.value() / divisor);
    }

    /// The rows so far, or their weights.
    XLOSS_PER_ISA double count() const { return count_.value(); }

    XLOSS_PER_ISA void add(const detail::partial_loss& total) {
        sum_ += total.sum;
        // A whole step's count has the same bits on any split.
        count_.add(total.rows == total.step_rows ? total.most_divisor : total.counted);
    }

private:
    detail::exact_accumulator sum_, count_;
};

}  // namespace xloss
