#pragma once

#include <cstddef>
#include <limits>

#include <xloss/formula/opcode.hpp>
#include <xloss/support/inline.hpp>

// The opcodes on any vector type, whose operations are found by argument-dependent lookup.

namespace xloss::detail {

template <op Code, class A>
XLOSS_PORTABLE auto execute(const A& a) {
    // clang-format off
    if constexpr (Code == op::negate) return -a;
    else if constexpr (Code == op::invert) return !a;
    else if constexpr (Code == op::abs) return abs(a);
    else if constexpr (Code == op::round) return round(a);
    else if constexpr (Code == op::sqrt) return sqrt(a);
    else if constexpr (Code == op::exp) return exp(a);
    else if constexpr (Code == op::exp_nonpositive) return exp_nonpositive(a);
    else if constexpr (Code == op::expm1_small) return expm1_small(a);
    else if constexpr (Code == op::log) return log(a);
    else if constexpr (Code == op::log1p) return log1p(a);
    else if constexpr (Code == op::log1p_unit) return log1p_unit(a);
    // clang-format on
}

/// For a reduction, `a` is the total so far and `b` what it takes in.
template <op Code, class A>
XLOSS_PORTABLE auto execute(const A& a, const A& b) {
    // clang-format off
    if constexpr (Code == op::add || Code == op::sum) return a + b;
    else if constexpr (Code == op::subtract) return a - b;
    else if constexpr (Code == op::max_shift) return drop(a == b, a - b);
    else if constexpr (Code == op::multiply) return a * b;
    else if constexpr (Code == op::divide) return a / b;
    else if constexpr (Code == op::copysign) return copysign(a, b);
    else if constexpr (Code == op::log_sum) return log_sum(a, b);
    else if constexpr (Code == op::larger) return larger(a, b);
    else if constexpr (Code == op::smaller) return smaller(a, b);
    else if constexpr (Code == op::less) return a < b;
    else if constexpr (Code == op::less_equal) return a <= b;
    else if constexpr (Code == op::equal) return a == b;
    else if constexpr (Code == op::not_equal) return a != b;
    else if constexpr (Code == op::both) return a & b;
    else if constexpr (Code == op::either) return a | b;
    else if constexpr (Code == op::nanmax) return larger(b, a);
    else if constexpr (Code == op::max) return select(b != b, b, larger(b, a));  // NOLINT(misc-redundant-expression)
    // clang-format on
}

/// The total of a reduction over no elements.
template <op Code, class T>
inline constexpr T identity_of = Code == op::sum ? T{0} : -std::numeric_limits<T>::infinity();

template <class V>
XLOSS_INLINE V each_lane(double (*function)(double, double, double), const V& a, const V& b, const V& c) {
    using T = typename V::value_type;
    T x[V::size], y[V::size], z[V::size];
    a.store(x);
    b.store(y);
    c.store(z);
    for (std::size_t lane = 0; lane < V::size; ++lane)
        x[lane] = static_cast<T>(function(x[lane], y[lane], z[lane]));
    return V::load(x);
}

}  // namespace xloss::detail
