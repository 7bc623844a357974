#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include <xloss/support/draw.hpp>
#include <xloss/support/fail.hpp>

// The arithmetic of a plan: which example each entry of each step takes.

namespace xloss {

/// What becomes of the examples at the end of an epoch that do not fill a batch. Positions store the numbers.
enum class remainder {
    keep = 0,    ///< They make a shorter step.
    drop = 1,    ///< They are left out.
    pad = 2,     ///< They are padded to a full batch, and the padding is masked.
    repeat = 3,  ///< The next epoch's first examples fill the batch.
};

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

/// The value at `place` in a pseudo-random order of 0 .. size - 1, which takes no memory and depends only on
/// `size`, `seed` and `epoch`. Saved positions rely on it, so it must never change. It is not cryptographic.
///
/// It is a Feistel network on the next power of two, with cycle walking (Black and Rogaway, 2002): the
/// network is applied again until its result is below `size`.
constexpr std::uint64_t permute(std::uint64_t place, std::uint64_t size, std::uint64_t seed,
                                std::uint64_t epoch) {
    constexpr std::uint64_t rounds = 8;
    constexpr int min_bits = 8;  // Narrower halves would need many more rounds to mix.
    const std::uint64_t key = draw(draw(seed, 0), epoch);
    const int bits = std::max(min_bits, 64 - std::countl_zero(size - 1));
    const auto low_bits = [](std::uint64_t x, int count) { return x & ((std::uint64_t{1} << count) - 1); };
    do {
        int right_bits = bits / 2, left_bits = bits - right_bits;
        std::uint64_t left = place >> right_bits, right = low_bits(place, right_bits);
        for (std::uint64_t round = 0; round < rounds; ++round) {
            // Exclusive or, in place of the addition, would reach only the even permutations.
            left = low_bits(left + draw(key, right * rounds + round), left_bits);
            std::swap(left, right);
            std::swap(left_bits, right_bits);
        }
        place = (left << right_bits) | right;
    } while (place >= size);
    return place;
}

/// Maps steps to examples. It concatenates the epochs, so that step s starts at offset s * batch.
struct sampler {
    std::size_t examples;
    std::size_t batch;
    xloss::remainder policy;
    std::optional<std::uint64_t> seed;

    /// The offsets that an epoch takes up. Under `keep` and `pad` the last few hold no example.
    constexpr std::size_t period() const {
        if (policy == remainder::repeat) return examples;
        return (policy == remainder::drop ? examples : examples + batch - 1) / batch * batch;
    }

    constexpr std::size_t epoch_of(std::size_t offset) const { return offset / period(); }

    /// The first step that does not start before this epoch.
    constexpr std::size_t first_step(std::size_t epoch) const {
        return (epoch * period() + batch - 1) / batch;
    }

    constexpr std::size_t examples_in(std::size_t step) const {
        return policy == remainder::repeat ? batch : std::min(batch, examples - step * batch % period());
    }

    constexpr std::size_t example_at(std::size_t offset) const {
        const std::size_t length = period(), place = offset % length;
        return seed ? permute(place, examples, *seed, offset / length) : place;
    }

    constexpr plan_position position(std::size_t steps_done) const {
        return {steps_done,       examples,        batch, static_cast<std::uint64_t>(policy),
                seed.has_value(), seed.value_or(0)};
    }

    constexpr void check_same_plan(const plan_position& saved) const {
        const plan_position ours = position(0);
        const auto compare = [&](const char* what, std::uint64_t plan_position::*field) {
            if (saved.*field == ours.*field) return;
            fail("the position was saved from a different plan: ", what, " was ", saved.*field,
                 " and is now ", ours.*field, ". Resuming would skip some examples and repeat others");
        };
        compare("the number of examples", &plan_position::examples);
        compare("the global batch size", &plan_position::batch_size);
        compare("the remainder (0 keep, 1 drop, 2 pad, 3 repeat)", &plan_position::remainder);
        compare("shuffling (0 off, 1 on)", &plan_position::shuffled);
        compare("the shuffle seed", &plan_position::seed);
    }
};

}  // namespace detail
}  // namespace xloss
