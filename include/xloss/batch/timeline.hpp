#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include <xloss/batch/permutation.hpp>

namespace xloss {

/// What becomes of the examples at the end of an epoch that do not fill a batch. Positions store the numbers.
enum class remainder {
    keep = 0,    ///< They make a shorter step.
    drop = 1,    ///< They are left out.
    pad = 2,     ///< They are padded to a full batch, and the padding is masked.
    repeat = 3,  ///< The next epoch's first examples fill the batch.
};

namespace detail {

constexpr std::size_t divide_up(std::size_t a, std::size_t b) { return (a + b - 1) / b; }

/// A plan's arithmetic. The epochs lie end to end on a line of slots, and step s starts at slot s * batch.
struct timeline {
    std::size_t examples;
    std::size_t batch;
    xloss::remainder policy;
    std::optional<std::uint64_t> seed;

    /// The slots in an epoch. Under `keep` and `pad` the last few hold no example.
    constexpr std::size_t period() const {
        switch (policy) {
            case remainder::repeat: return examples;
            case remainder::drop: return examples / batch * batch;
            default: return divide_up(examples, batch) * batch;
        }
    }

    constexpr std::size_t first_slot(std::size_t step) const { return step * batch; }
    constexpr std::size_t epoch_of(std::size_t slot) const { return slot / period(); }

    /// The first step that does not start before this epoch.
    constexpr std::size_t first_step(std::size_t epoch) const { return divide_up(epoch * period(), batch); }

    constexpr std::size_t examples_in(std::size_t step) const {
        return policy == remainder::repeat ? batch : std::min(batch, examples - first_slot(step) % period());
    }

    constexpr std::size_t example_at(std::size_t slot) const {
        const std::size_t length = period(), place = slot % length;
        return seed ? permutation(examples, *seed, slot / length)(place) : place;
    }
};

}  // namespace detail
}  // namespace xloss
