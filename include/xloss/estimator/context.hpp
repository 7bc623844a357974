#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string_view>

#include <xloss/batch/plan.hpp>
#include <xloss/support/draw.hpp>

namespace xloss {

enum class mode { train, eval, predict };

/// A counter-based generator (SplitMix64) for the distributions of <random>. Its key alone sets its numbers.
class keyed_random {
public:
    using result_type = std::uint64_t;

    constexpr keyed_random(std::initializer_list<std::uint64_t> key) {
        for (const std::uint64_t word : key) state_ = detail::draw(state_, word);
    }

    static constexpr result_type min() { return 0; }
    static constexpr result_type max() { return std::numeric_limits<result_type>::max(); }
    constexpr result_type operator()() { return detail::draw(state_, drawn_++); }

private:
    std::uint64_t state_ = 0, drawn_ = 0;
};

/// What a model or an input function is told about one micro-batch. None of it depends on the replica.
struct context {
    xloss::mode mode;
    std::string_view phase;  ///< empty, except in a named phase of a training step
    std::uint64_t step;      ///< the training steps that the weights have had
    const batch_part& part;

    /// Keyed by the seed, the mode, the batch's number and the micro-batch. Each phase, and the input
    /// function, has a stream of its own.
    keyed_random random;
};

namespace detail {

/// Throws unless the first axis of the array that `source` returned has a micro-batch's `entries`.
inline void check_entries(const char* source, const char* array_name, const shape& lengths,
                          std::size_t entries) {
    if (lengths.rank() != 0 && lengths[0] == entries) return;
    fail(source, " gave ", array_name, " the shape ", lengths, " for a part of ", entries,
         " examples. The first axis must have part.size() entries");
}

/// Makes the contexts of one step.
struct step_contexts {
    xloss::mode mode;
    std::uint64_t seed, batch;
    std::uint64_t step = batch;  ///< of the weights, which outside training is not the number of the batch

    context for_input(const batch_part& part) const { return make(part, 0, {}); }

    context for_model(const batch_part& part, std::size_t phase = 0, std::string_view name = {}) const {
        return make(part, 1 + phase, name);
    }

private:
    context make(const batch_part& part, std::uint64_t stream, std::string_view phase) const {
        return {
            mode, phase, step, part, {seed, static_cast<std::uint64_t>(mode), batch, part.index(), stream}};
    }
};

}  // namespace detail
}  // namespace xloss
