#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include <xloss/array/array.hpp>
#include <xloss/array/tensor.hpp>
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

/// Replaces an input function that has had its compile error, so that no second error follows.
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

    /// The plan of an evaluation or a prediction: each example once, in order.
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

/// An array whose first axis numbers the examples. `A` is a reference, or the type of a temporary to keep.
template <class Key, class A>
class example_array {
public:
    explicit example_array(A&& whole) : whole_(std::forward<A>(whole)), staged_(stage_input(whole_)) {
        if (staged_.shape().rank() == 0)
            fail(Key::text, " needs a first axis, with an entry for each example");
        rows_ = staged_.as_matrix(staged_.shape().rank() - 1);
    }

    std::size_t examples() const { return staged_.shape()[0]; }

    auto take(std::span<const std::size_t> chosen) const {
        shape lengths = staged_.shape();
        lengths[0] = chosen.size();
        tensor<element> taken = make_tensor<element>(lengths);
        const std::size_t width = lengths.count() / chosen.size();
        for (std::size_t entry = 0; width != 0 && entry < chosen.size(); ++entry) {
            std::memcpy(taken.data() + entry * width, rows_.row(chosen[entry]), width * sizeof(element));
        }
        return keyword<Key>{} = std::move(taken);
    }

private:
    using element = element_t<A>;

    A whole_;
    staged<const element> staged_;
    matrix<const element> rows_{};
};

/// A number, such as `ignore_label`, which is copied into each batch.
template <class Key, arithmetic A>
class example_array<Key, A> {
public:
    explicit example_array(A&& number) : number_(number) {}

    static std::size_t examples() { return 0; }
    auto take(std::span<const std::size_t> /*chosen*/) const { return keyword<Key>{} = number_; }

private:
    std::remove_cvref_t<A> number_;
};

template <class A>
concept array_or_number = array<A> || arithmetic<A>;

}  // namespace detail

/// The dataset of arrays that hold all examples along their first axis, such as `features = x, label = y`. It
/// refers to a variable and keeps a temporary. Its batches hold row-major `xt::xarray`s.
template <class... Keys, detail::array_or_number... Arrays>
requires(sizeof...(Keys) > 0) auto in_memory(global_batch_size batch, const dataset_options& options,
                                             argument<Keys, Arrays>... named) {
    const auto join = [&](auto... whole) {
        const std::size_t examples = std::max({whole->examples()...});
        const auto check = [&]<class Key, class A>(Key, const detail::example_array<Key, A>& each) {
            if constexpr (array<A>) {
                if (each.examples() == examples) return;
                detail::fail(Key::text, " has ", each.examples(),
                             " examples, but another array of the dataset has ", examples);
            }
        };
        (check(Keys{}, *whole), ...);
        const auto load = [whole...](const batch_part& part) {
            const std::vector<std::size_t> chosen = part.examples();
            return bundle(whole->take(chosen)...);
        };
        return dataset(examples, batch, load, options);
    };
    return join(
        std::make_shared<const detail::example_array<Keys, Arrays>>(std::forward<Arrays>(named.value))...);
}

template <class... Keys, class... Values>
requires(!(detail::array_or_number<Values> && ...)) auto in_memory(global_batch_size batch,
                                                                   const dataset_options& options,
                                                                   argument<Keys, Values>... /*named*/) {
    static_assert(
        detail::never<Values...>,
        "in_memory takes arrays with the examples along their first axis: xtensor expressions, vectors "
        "or spans of numbers, Eigen matrices or xl::views. Copy other data, such as a vector of "
        "vectors, into one, or write an input function for xl::dataset");
    return dataset(1, batch, detail::refused_load{}, options);
}

template <class... Keys, class... Arrays>
auto in_memory(global_batch_size batch, argument<Keys, Arrays>... named) {
    return in_memory(batch, dataset_options{}, std::move(named)...);
}

template <std::integral Size, class... Keys, class... Arrays>
auto in_memory(Size batch, argument<Keys, Arrays>... named) {
    static_assert(detail::never<Size>, "a batch size says what it counts: write xl::global_batch_size{n}");
    return in_memory(global_batch_size(batch), std::move(named)...);
}

}  // namespace xloss
