#pragma once

#include <cmath>
#include <cstddef>
#include <vector>

#include "exact.hpp"

// The functions that references are written with. Argument-dependent lookup finds them.

namespace textbook {

// Each takes the elements `a` and `b`, and lists its value and its derivatives.
#define TEXTBOOK_BINARY(name, ...)                                                                     \
    inline exact name(exact x, exact y) {                                                              \
        return exact::apply(x, y, [](real a, [[maybe_unused]] real b) { return local{__VA_ARGS__}; }); \
    }
#define TEXTBOOK_UNARY(name, ...)                                                   \
    inline exact name(exact x) {                                                    \
        return exact::apply(x, x, [](real a, real) { return local{__VA_ARGS__}; }); \
    }

TEXTBOOK_BINARY(operator+, a + b, 1, 1)
TEXTBOOK_BINARY(operator-, a - b, 1, -1)
TEXTBOOK_BINARY(operator*, (a * b), b, a)
TEXTBOOK_BINARY(operator/, a / b, 1 / b, -a / b / b)
TEXTBOOK_BINARY(operator<, real(a < b))
TEXTBOOK_BINARY(operator==, real(a == b))
TEXTBOOK_BINARY(only_if, a != 0 ? b : 0, 0, real(a != 0))
TEXTBOOK_BINARY(maximum, std::max(a, b), a == b ? 0.5L : real(a > b), a == b ? 0.5L : real(b > a))
TEXTBOOK_BINARY(pow, std::pow(a, b), a == 0 ? real(b == 1) : std::pow(a, b - 1) * b,
                a == 0 ? 0 : std::pow(a, b) * std::log(std::abs(a)))
TEXTBOOK_BINARY(xlogy, a == 0 ? 0 : std::log(b) * a, std::log(b), a == 0 ? 0 : a / b)

TEXTBOOK_UNARY(operator-, -a, -1)
TEXTBOOK_UNARY(frozen, a)
TEXTBOOK_UNARY(abs, std::abs(a), real((a > 0) - (a < 0)))
TEXTBOOK_UNARY(relu, std::max(a, 0.0L), real(a > 0))
TEXTBOOK_UNARY(sqrt, std::sqrt(a), a == 0 ? 0 : 0.5L / std::sqrt(a))
TEXTBOOK_UNARY(exp, std::exp(a), std::exp(a))
TEXTBOOK_UNARY(expm1, std::expm1(a), std::exp(a))
TEXTBOOK_UNARY(log, std::log(a), 1 / a)
TEXTBOOK_UNARY(log1p, std::log1p(a), 1 / (1 + a))
TEXTBOOK_UNARY(sinh, std::sinh(a), std::cosh(a))
TEXTBOOK_UNARY(tanh, std::tanh(a), 1 / std::cosh(a) / std::cosh(a))
TEXTBOOK_UNARY(sigmoid, 1 / (1 + std::exp(-a)), 1 / (2 + 2 * std::cosh(a)))
TEXTBOOK_UNARY(softplus, a > 100 ? a : std::log1p(std::exp(a)), 1 / (1 + std::exp(-a)))

// The logarithms of a probability and of its complement, with the catalogue's floor.
TEXTBOOK_UNARY(floored_log, std::log(std::max(a, 1e-7L)), 1 / std::max(a, 1e-7L))
TEXTBOOK_UNARY(floored_log_of_rest, std::max(std::log1p(-a), std::log(1e-7L)), -1 / std::max(1 - a, 1e-7L))

#undef TEXTBOOK_BINARY
#undef TEXTBOOK_UNARY

inline exact operator>(exact a, exact b) { return b < a; }
inline exact where(exact condition, exact a, exact b) {
    return only_if(condition, a) + only_if(condition == 0, b);
}
inline exact minimum(exact a, exact b) { return -maximum(-a, -b); }
inline exact square(exact x) { return x * x; }
inline exact width(exact x) { return static_cast<real>(x.size()); }
inline exact mean(exact x) { return sum(x) / width(x); }
inline exact norm(exact x) { return sqrt(sum(square(x))); }

inline exact max(exact x) {
    real top = x[0];
    for (std::size_t i = 0; i < x.size(); ++i) top = std::max(top, x[i]);
    return top + sum(only_if(x == top, x - top)) / sum(x == top);
}

/// A row like `x`, with 1 in the label's column and 0 elsewhere.
inline exact one_hot(exact label, exact x) {
    std::vector<real> row(x.size());
    row[static_cast<std::size_t>(label[0])] = 1;
    return exact(row);
}
inline exact at(exact x, exact label) { return sum(only_if(one_hot(label, x), x)); }

inline exact centred(exact x) { return x - frozen(max(x)); }
inline exact log_softmax(exact x) { return centred(x) - log(sum(exp(centred(x)))); }
inline exact softmax(exact x) { return exp(log_softmax(x)); }
inline exact logsumexp(exact x) { return frozen(max(x)) + log(sum(exp(centred(x)))); }

}  // namespace textbook
