#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <numbers>
#include <string>
#include <utility>

#include <xloss/batch/sizes.hpp>
#include <xloss/support/fail.hpp>

namespace xloss {

/// A learning rate or a loss's scalar: a number, or a function of the step, which is counted from 0.
class schedule {
public:
    schedule(double rate) : rate_at_([rate](std::uint64_t /*step*/) { return rate; }) {}

    template <std::invocable<std::uint64_t> Function>
    requires(!std::same_as<Function, schedule>) schedule(Function rate_at) : rate_at_(std::move(rate_at)) {}

    /// The number at a step, of either sign.
    double value_at(std::uint64_t step) const { return rate_at_(step); }

    /// The same as a learning rate. Throws unless it is finite and not negative.
    double operator()(std::uint64_t step) const {
        const double rate = rate_at_(step);
        if (!(rate >= 0 && std::isfinite(rate))) {
            detail::fail("the learning rate after ", step, " steps is ", rate,
                         ", but it must be finite and not negative");
        }
        return rate;
    }

private:
    std::function<double(std::uint64_t)> rate_at_;
};

/// From `first` down half a cosine to `last`, where it stays from step `steps` on.
inline schedule cosine_decay(double first, std::integral auto steps, double last = 0) {
    return [=, length = static_cast<double>(detail::positive_count("the steps of cosine_decay", steps))](
               std::uint64_t step) {
        const double done = std::min(1.0, static_cast<double>(step) / length);
        return last + (first - last) * (1 + std::cos(std::numbers::pi * done)) / 2;
    };
}

/// first · factor^(step / steps), with a real quotient.
inline schedule exponential_decay(double first, std::integral auto steps, double factor) {
    return [=, length = static_cast<double>(detail::positive_count("the steps of exponential_decay", steps))](
               std::uint64_t step) { return first * std::pow(factor, static_cast<double>(step) / length); };
}

/// `first`, and then each rate of `changes` from its step on: `piecewise_constant(0.1, {{1000, 0.01}})`.
inline schedule piecewise_constant(double first, std::map<std::uint64_t, double> changes) {
    changes.emplace(0, first);
    return [rates = std::move(changes)](std::uint64_t step) {
        return std::prev(rates.upper_bound(step))->second;
    };
}

/// Rises in `steps` equal steps to the first rate of `then`, which it then follows from its start.
inline schedule warmup(std::integral auto steps, const schedule& then) {
    return [then, length = detail::positive_count("the steps of warmup", steps)](std::uint64_t step) {
        if (step >= length) return then.value_at(step - length);
        return then.value_at(0) * static_cast<double>(step + 1) / static_cast<double>(length);
    };
}

namespace detail {

/// A phase's learning rate: its optimizer's schedule, as the hooks have changed it.
struct phase_rate {
    std::string phase;
    xloss::schedule planned;
    double fixed = 0, scale = 1;

    double operator()(std::uint64_t step) const { return scale == 0 ? fixed : scale * planned(step); }
};

}  // namespace detail
}  // namespace xloss
