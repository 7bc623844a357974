#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include <xloss/batch/plan.hpp>
#include <xloss/estimator/bundle.hpp>
#include <xloss/estimator/context.hpp>

namespace xloss {

struct dataset_options {
    /// Evaluation and prediction take each example once, so for them `drop` and `repeat` mean `keep`.
    xloss::remainder remainder = xloss::remainder::keep;

    /// Whether training takes each epoch in another order, drawn from the estimator's seed.
    bool shuffle = true;
};

namespace detail {

template <class Load>
concept loads_with_context = any_bundle<std::invoke_result_t<const Load&, const batch_part&, context&>>;

template <class Load>
concept input_function =
    loads_with_context<Load> || any_bundle<std::invoke_result_t<const Load&, const batch_part&>>;

/// What stands for an input function after its compile error.
struct refused_load {};

}  // namespace detail

/// Numbered examples, their batch size, and an input function: `load(part)` or `load(part, context)` returns
/// a bundle with the entries of one micro-batch. Replicas call it at the same time, never with an empty part.
template <class Load>
class dataset {
public:
    static constexpr bool loads = detail::input_function<Load> || std::is_same_v<Load, detail::refused_load>;
    static_assert(
        loads,
        "an input function takes a const xl::batch_part&, and optionally an xl::context&, and returns "
        "xl::bundle(xl::features = x, xl::label = y). Replicas share it, so it cannot be mutable");

    dataset(std::integral auto examples, global_batch_size batch, Load load,
            const dataset_options& options = {})
        : examples_(detail::positive_count("the number of examples", examples)),
          batch_(batch),
          load_(std::move(load)),
          options_(options) {}

    std::size_t examples() const { return examples_; }

    batch_plan training_plan(std::uint64_t seed, std::size_t epochs) const {
        const auto order = options_.shuffle ? std::optional(seed) : std::nullopt;
        return {
            examples_, batch_, {.remainder = options_.remainder, .epochs = epochs, .shuffle_seed = order}};
    }

    /// Each example once, in order.
    batch_plan single_pass() const {
        const bool pads = options_.remainder == remainder::pad;
        return {examples_, batch_, {.remainder = pads ? remainder::pad : remainder::keep}};
    }

    auto load(context given) const {
        if constexpr (detail::loads_with_context<Load>) {
            return load_(given.part, given);
        } else {
            return load_(given.part);
        }
    }

private:
    std::size_t examples_;
    global_batch_size batch_;
    Load load_;
    dataset_options options_;
};

namespace detail {

template <class Load>
using batch_of = decltype(std::declval<const dataset<Load>&>().load(std::declval<context>()));

}  // namespace detail
}  // namespace xloss
