#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>

#include <xloss/batch/numbered.hpp>
#include <xloss/batch/position.hpp>
#include <xloss/batch/sizes.hpp>
#include <xloss/batch/step.hpp>
#include <xloss/batch/timeline.hpp>
#include <xloss/support/fail.hpp>

namespace xloss {

/// A number of epochs that no run reaches.
inline constexpr std::size_t endless = detail::max_count;

struct plan_options {
    xloss::remainder remainder = xloss::remainder::keep;
    std::size_t epochs = 1;

    /// With a seed, each epoch has its own order, which depends on nothing but seed, epoch and example count.
    std::optional<std::uint64_t> shuffle_seed = std::nullopt;
};

/// Which examples each step takes: a range of `batch_step`. A plan never changes and knows no topology, so
/// replicas may share one or each build their own, and all take the same steps.
class batch_plan {
public:
    constexpr batch_plan(std::integral auto example_count, global_batch_size batch,
                         const plan_options& options = {})
        : line_{detail::positive_count("the number of examples", example_count), batch.entries(),
                options.remainder, options.shuffle_seed} {
        if (line_.period() == 0) {
            detail::fail("remainder::drop leaves no step: ", examples(), " examples do not fill a batch of ",
                         batch.entries(), ". Use a smaller batch, or remainder::keep or pad");
        }
        epochs_ = std::min(detail::positive_count("the number of epochs", options.epochs),
                           2 * detail::max_count / line_.period());  // slots must not overflow
    }

    constexpr global_batch_size batch_size() const { return global_batch_size(line_.batch); }

    /// The examples in the data set, however often it repeats.
    constexpr std::size_t examples() const { return line_.examples; }

    /// The examples that each epoch leaves out: none but under `remainder::drop`.
    constexpr std::size_t dropped() const { return examples() - std::min(examples(), line_.period()); }

    /// The steps it takes to get through an epoch. Under `remainder::repeat` two epochs may share a step, so
    /// `epoch(e).size()` may be one less.
    constexpr std::size_t steps_per_epoch() const { return line_.first_step(1); }

    /// The steps of all epochs. Under `remainder::repeat` the last is full too, and may reach into one more.
    constexpr std::size_t steps() const { return line_.first_step(epochs_); }

    constexpr batch_step operator[](std::size_t step) const {
        if (step >= steps()) {
            detail::fail<std::out_of_range>("there is no step ", step, " in a plan of ", steps(), " steps");
        }
        return {line_, step};
    }

    constexpr auto begin() const { return detail::number_iterator(*this, 0); }
    constexpr auto end() const { return detail::number_iterator(*this, steps()); }

    /// The steps that start in one epoch.
    constexpr auto epoch(std::size_t number) const {
        if (number >= epochs_) {
            detail::fail<std::out_of_range>("there is no epoch ", number, " in a plan of ", epochs_,
                                            " epochs");
        }
        return detail::numbered(*this, line_.first_step(number), line_.first_step(number + 1));
    }

    constexpr plan_position position(std::size_t steps_done = 0) const {
        return detail::position_on(line_, steps_done);
    }

    /// The steps after a saved position: none if it is at or past the end. Throws if it is from a plan with
    /// another example count, batch size, remainder or seed.
    constexpr auto resume(const plan_position& saved) const {
        detail::check_same_plan(line_, saved);
        return detail::numbered(*this, std::min<std::uint64_t>(saved.steps_done, steps()), steps());
    }

private:
    detail::timeline line_;
    std::size_t epochs_ = 0;
};

}  // namespace xloss
