#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <functional>
#include <iterator>
#include <limits>
#include <map>
#include <numbers>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <xloss/batch/sizes.hpp>
#include <xloss/support/fail.hpp>

namespace xloss {

/// A learning rate: a number, or a function of the step, which is counted from 0.
class schedule {
public:
    schedule(double rate) : rate_at_([rate](std::uint64_t /*step*/) { return rate; }) {}

    template <std::invocable<std::uint64_t> Function>
    requires(!std::same_as<Function, schedule>) schedule(Function rate_at) : rate_at_(std::move(rate_at)) {}

    /// Throws unless the rate is finite and not negative.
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
        if (step >= length) return then(step - length);
        return then(0) * static_cast<double>(step + 1) / static_cast<double>(length);
    };
}

// An optimizer has `slots()`, which checks its fields and names the state that it keeps for each variable,
// and `direction<V>(updates)`. That returns a function of a vector of gradients and their slots, which
// updates the slots and returns the step to subtract from the weights at a learning rate of 1.

namespace detail {

inline void check_decay_rate(const char* name, double rate) {
    if (!(rate >= 0 && rate < 1)) fail(name, " is ", rate, ", but it must be in [0, 1)");
}

template <class V>
V lanes_of(double number) {
    return V(static_cast<typename V::value_type>(number));
}

}  // namespace detail

/// v = momentum · v + g, and w -= rate · v, as in PyTorch.
struct sgd {
    schedule learning_rate = 0.01;
    double momentum = 0;

    /// Each step first multiplies the weights by 1 - rate · weight_decay.
    double weight_decay = 0;

    /// Gradients whose norm over all the phase's variables is larger are scaled down to it.
    double clip_norm = std::numeric_limits<double>::infinity();

    std::vector<std::string> slots() const {
        detail::check_decay_rate("momentum", momentum);
        return {momentum == 0 ? 0U : 1U, "momentum"};
    }

    template <class V>
    auto direction(std::uint64_t /*updates*/) const {
        return [plain = momentum == 0, decay = detail::lanes_of<V>(momentum)](V gradient, V* slot) {
            return plain ? gradient : slot[0] = fma(decay, slot[0], gradient);
        };
    }
};

/// Adam (Kingma and Ba, 2015) as in PyTorch: ε is added to the root of the corrected second moment. With
/// `weight_decay` it is AdamW (Loshchilov and Hutter, 2019).
struct adam {
    schedule learning_rate = 0.001;
    double beta1 = 0.9;
    double beta2 = 0.999;
    double epsilon = 1e-8;
    double weight_decay = 0;
    double clip_norm = std::numeric_limits<double>::infinity();

    std::vector<std::string> slots() const {
        detail::check_decay_rate("beta1", beta1);
        detail::check_decay_rate("beta2", beta2);
        // A smaller one would be 0 in float, and a weight without a gradient would move by 0 / 0.
        if (!(epsilon >= 1e-30)) detail::fail("epsilon is ", epsilon, ", but it must be at least 1e-30");
        return {"first_moment", "second_moment"};
    }

    /// `updates` includes this one. Both bias corrections are folded into two constants.
    template <class V>
    auto direction(std::uint64_t updates) const {
        const auto lanes = detail::lanes_of<V>;
        const double first_bias = 1 - std::pow(beta1, static_cast<double>(updates));
        const double second_bias = std::sqrt(1 - std::pow(beta2, static_cast<double>(updates)));
        return [b1 = lanes(beta1), one_minus_b1 = lanes(1 - beta1), b2 = lanes(beta2),
                one_minus_b2 = lanes(1 - beta2), eps = lanes(epsilon * second_bias),
                scale = lanes(second_bias / first_bias)](V gradient, V* slot) {
            slot[0] = fma(b1, slot[0], one_minus_b1 * gradient);
            slot[1] = fma(b2, slot[1], one_minus_b2 * gradient * gradient);
            return scale * slot[0] / (sqrt(slot[1]) + eps);
        };
    }
};

template <class T>
concept optimizer = std::same_as<T, sgd> || std::same_as<T, adam>;

}  // namespace xloss
