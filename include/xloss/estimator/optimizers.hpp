#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include <xloss/estimator/schedules.hpp>
#include <xloss/simd/lanes.hpp>
#include <xloss/support/fail.hpp>

namespace xloss {

/// A rule that updates each weight from its own gradient and its own state.
///
///     xl::schedule learning_rate;
///     static constexpr std::array slots{"mean_square"};         // names the state of each weight
///     template <class V> auto direction(std::uint64_t updates) const;
///
/// `V` is a SIMD vector of floats or doubles, and `updates` includes this one. `direction` returns a function
/// of `(V gradient, V* slots)`, which updates the slots and returns the step to subtract from the weights at
/// a learning rate of 1. Slots start at 0.
///
/// The estimator applies the fields `weight_decay`, `no_decay` and `clip_norm` if there are any. It calls any
/// `check()` before training, and keeps no slots if a `keeps_slots()` returns false.
template <class T, class V = simd::lanes<float, 4>>
concept optimizer = requires(const T& rule, V gradient, V* state) {
    schedule(rule.learning_rate);
    std::array<const char*, T::slots.size()>{T::slots};
    { rule.template direction<V>(std::uint64_t{1})(gradient, state) } -> std::same_as<V>;
};

/// A number in each lane of the vector that an optimizer's `direction` works on.
template <simd::any_lanes V>
V lanes_of(double number) {
    return V(static_cast<typename V::value_type>(number));
}

namespace detail {

inline void check_decay_rate(const char* name, double rate) {
    if (!(rate >= 0 && rate < 1)) fail(name, " is ", rate, ", but it must be in [0, 1)");
}

/// What the estimator does around an optimizer's direction: the fields that the optimizer has, or defaults.
struct update_options {
    double weight_decay = 0;
    std::vector<std::string> no_decay;
    double clip_norm = std::numeric_limits<double>::infinity();
    std::vector<std::string> slots;

    /// Throws if a field is out of range.
    explicit update_options(const optimizer auto& rule) : slots(rule.slots.begin(), rule.slots.end()) {
        if constexpr (requires { rule.check(); }) rule.check();
        if constexpr (requires { rule.keeps_slots(); }) slots.resize(rule.keeps_slots() ? slots.size() : 0);
        if constexpr (requires { rule.weight_decay; }) weight_decay = rule.weight_decay;
        if constexpr (requires { rule.no_decay; }) no_decay = rule.no_decay;
        if constexpr (requires { rule.clip_norm; }) clip_norm = rule.clip_norm;
        if (!(clip_norm > 0)) fail("clip_norm is ", clip_norm, ", but it must be positive");
        if (!(weight_decay >= 0 && std::isfinite(weight_decay)))
            fail("weight_decay is ", weight_decay, ", but it must be finite and not negative");
    }
};

}  // namespace detail

/// v = momentum · v + g, and w -= rate · v, as in PyTorch.
struct sgd {
    schedule learning_rate = 0.01;
    double momentum = 0;

    /// Each step first multiplies the weights by 1 - rate · weight_decay.
    double weight_decay = 0;

    /// Gradients whose norm over all the phase's variables is larger are scaled down to it.
    double clip_norm = std::numeric_limits<double>::infinity();

    /// The variables whose names start with one of these do not decay.
    std::vector<std::string> no_decay{};

    static constexpr std::array slots{"momentum"};
    bool keeps_slots() const { return momentum != 0; }
    void check() const { detail::check_decay_rate("momentum", momentum); }

    template <class V>
    auto direction(std::uint64_t /*updates*/) const {
        return [plain = momentum == 0, decay = lanes_of<V>(momentum)](V gradient, V* slot) {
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
    std::vector<std::string> no_decay{};

    static constexpr std::array slots{"first_moment", "second_moment"};

    void check() const {
        detail::check_decay_rate("beta1", beta1);
        detail::check_decay_rate("beta2", beta2);
        // A smaller one would be 0 in float, and a weight without a gradient would move by 0 / 0.
        if (!(epsilon >= 1e-30)) detail::fail("epsilon is ", epsilon, ", but it must be at least 1e-30");
    }

    /// `updates` includes this one. Both bias corrections are folded into two constants.
    template <class V>
    auto direction(std::uint64_t updates) const {
        const auto lanes = lanes_of<V>;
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

}  // namespace xloss
