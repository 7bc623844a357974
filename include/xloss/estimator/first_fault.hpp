#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <optional>

#include <xloss/array/array.hpp>
#include <xloss/estimator/bundle.hpp>

// Finds the example that made a step's loss or gradient infinite or NaN.

namespace xloss::detail {

template <class A>
concept floating_array = array<A> && std::floating_point<element_t<A>>;

/// The first of `entries` in which an array of the batch is not finite, or else `entries`.
template <any_bundle Batch>
std::size_t first_non_finite_input(const Batch& batch, std::size_t entries) {
    std::size_t first = entries;
    mp::mp_for_each<typename Batch::keys>([&]<class Key>(Key) {
        if constexpr (floating_array<held<Batch, Key>>) {
            auto input = stage_input(batch[keyword<Key>{}]);
            if (input.shape().rank() == 0 || input.shape()[0] != entries) return;
            const auto elements = input.as_matrix(0);
            const std::size_t width = input.shape().count() / entries;
            for (std::size_t i = 0; i < first * width; ++i) {
                if (!std::isfinite(*elements.row(i))) first = i / width;
            }
        }
    });
    return first;
}

/// The entry at fault in a micro-batch that fails, by bisection: `fails(n)` masks all but the first n
/// entries. A mask does not stop a NaN input from reaching the other entries through batch statistics, or the
/// gradient through 0 · NaN. So if it fails from the start, the inputs decide.
std::optional<std::size_t> first_entry_at_fault(const any_bundle auto& batch, std::size_t entries,
                                                std::predicate<std::size_t> auto fails) {
    std::size_t low = 0, high = entries;
    while (low < high) {
        const std::size_t middle = (low + high) / 2;
        if (fails(middle)) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    if (high > 1) return high - 1;
    if (const std::size_t input = first_non_finite_input(batch, entries); input != entries) return input;
    return high == 1 ? std::optional<std::size_t>(0) : std::nullopt;
}

}  // namespace xloss::detail
