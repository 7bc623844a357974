#pragma once

#include <concepts>
#include <cstdint>

namespace xloss::detail {

/// The functions that the rewrites of `program/rewrite.hpp` know by name. An op names its own as `is`.
enum class function : std::uint8_t {
    other,

    // Arithmetic, through which a rewrite looks
    add,
    subtract,
    multiply,
    divide,
    negate,
    square,
    pow,
    where,
    stop_gradient,
    sum,
    max,
    at,

    sqrt,

    // Every rewrite involves one of these, or a square root
    exp,
    expm1,
    sigmoid,
    softplus,
    tanh,
    softmax,
    log_softmax,
    logsumexp,
    log,
    log1p,
    xlogy,
    has_stable_log,
};

constexpr bool is_arithmetic(function f) { return f <= function::sqrt; }
constexpr bool calls_for_rewrites(function f) { return f >= function::sqrt; }

/// A set of functions.
constexpr std::uint32_t set_of(std::same_as<function> auto... members) {
    return ((1U << static_cast<unsigned>(members)) | ...);
}

}  // namespace xloss::detail
