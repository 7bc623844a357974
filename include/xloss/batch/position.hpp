#pragma once

#include <cstddef>
#include <cstdint>

#include <xloss/batch/timeline.hpp>
#include <xloss/support/fail.hpp>

namespace xloss {

/// How far a plan has come, as plain numbers to store in any format. It holds no topology and no number of
/// epochs, so a run may resume on other replicas, or go on for longer.
struct plan_position {
    std::uint64_t steps_done = 0;

    // Which plan this is.
    std::uint64_t examples = 0;
    std::uint64_t batch_size = 0;
    std::uint64_t remainder = 0;
    std::uint64_t shuffled = 0;
    std::uint64_t seed = 0;

    friend constexpr bool operator==(const plan_position&, const plan_position&) = default;
};

namespace detail {

constexpr plan_position position_on(const timeline& line, std::size_t steps_done) {
    return {.steps_done = steps_done,
            .examples = line.examples,
            .batch_size = line.batch,
            .remainder = static_cast<std::uint64_t>(line.policy),
            .shuffled = line.seed.has_value(),
            .seed = line.seed.value_or(0)};
}

constexpr void check_same_plan(const timeline& line, const plan_position& saved) {
    const plan_position ours = position_on(line, 0);
    const auto compare = [&](const char* what, std::uint64_t plan_position::*field) {
        if (saved.*field == ours.*field) return;
        fail("the position was saved from a different plan: ", what, " was ", saved.*field, " and is now ",
             ours.*field, ". Resuming would skip some examples and repeat others");
    };
    compare("the number of examples", &plan_position::examples);
    compare("the global batch size", &plan_position::batch_size);
    compare("the remainder (0 keep, 1 drop, 2 pad, 3 repeat)", &plan_position::remainder);
    compare("shuffling (0 off, 1 on)", &plan_position::shuffled);
    compare("the shuffle seed", &plan_position::seed);
}

}  // namespace detail
}  // namespace xloss
