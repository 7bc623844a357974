#pragma once

#include <xloss/formula/scores.hpp>

// Reductions across rows: over the live rows of a group, or over the whole batch on all replicas. They keep
// the columns of their argument. Weights take no part in them.

namespace xloss {

namespace detail::ops {

/// The opcodes that reduce along one axis.
template <op Sum, op Max>
struct axis {
    static constexpr op sum = Sum, max = Max;
    static constexpr bool is_group = reduces_group(Sum);
};

using rows_of_group = axis<op::group_sum, op::group_max>;
using rows_of_batch = axis<op::batch_sum, op::batch_max>;
using groups_of_batch = axis<op::sum_of_groups, op::max_of_groups>;

template <class Axis>
struct sum_across : machine<Axis::sum> {
    static constexpr const char* text = Axis::is_group ? "group_sum" : "batch_sum";
    static constexpr auto derivative(auto /*x*/) { return 1; }
};

template <class Axis>
struct mean_across {
    static constexpr const char* text = Axis::is_group ? "group_mean" : "batch_mean";
    static constexpr auto value(auto x) {
        if constexpr (Axis::is_group) {
            return make<sum_across<Axis>>(x) / raw<op::group_size>();
        } else {
            return make<sum_across<Axis>>(x) / raw<Axis::sum>(1);
        }
    }
    static constexpr kind kind_of(form x) { return x.scores(); }
};

template <class Axis>
struct max_across : machine<Axis::max> {
    static constexpr const char* text = Axis::is_group ? "group_max" : "batch_max";
    static constexpr auto derivative(auto x) {
        const auto is_largest = x == raw<Axis::max>(x);
        return where(is_largest, 1 / raw<Axis::sum>(is_largest), 0);
    }
    static constexpr kind kind_of(form x) { return x.scores(); }
};

/// As `max_shift_op`, for the maximum across rows.
template <class Axis>
struct max_shift_across {
    static constexpr auto value(auto x) { return where(x == raw<Axis::max>(x), 0, x - raw<Axis::max>(x)); }
    static constexpr auto derivative(auto /*x*/) { return absorbing(1); }
};

template <class Axis>
struct logsumexp_across {
    static constexpr const char* text = Axis::is_group ? "group_logsumexp" : "batch_logsumexp";
    static constexpr auto value(auto x) {
        const auto terms = make<exp_nonpositive_op>(make<max_shift_across<Axis>>(x));
        return raw<Axis::max>(x) + make<bare_log_op>(make<sum_across<Axis>>(terms));
    }
};

}  // namespace detail::ops

namespace detail {

template <class Op, class X, class... Rest>
constexpr auto over_group(const X& x, const Rest&... rest) {
    constexpr bool has_rows = form_of<X>.rows == grain::row && !any_rejected<X>;
    static_assert(
        has_rows || any_rejected<X>,
        "this formula reduces twice: its argument is already one value for a group, or for the batch. "
        "Drop the outer group_ reduction. To average over the groups, give make_loss a reduction");
    if constexpr (has_rows) {
        return make<Op>(x, rest...);
    } else {
        return rejected{};
    }
}

template <template <class> class Op, class X>
constexpr auto over_batch(const X& x) {
    constexpr grain rows = form_of<X>.rows;
    static_assert(
        rows >= grain::group || any_rejected<X>,
        "this formula reduces twice: its argument is already one value for the whole batch. Drop the "
        "outer batch_ reduction");
    if constexpr (rows >= grain::group && !any_rejected<X>) {
        return make<Op<mp::mp_if_c<rows == grain::row, ops::rows_of_batch, ops::groups_of_batch>>>(x);
    } else {
        return rejected{};
    }
}

}  // namespace detail

/// The sum of x over a group's live rows. It is added in double, in an order that the group alone decides.
constexpr auto group_sum(const formula auto& x) {
    return detail::over_group<detail::ops::sum_across<detail::ops::rows_of_group>>(x);
}

constexpr auto group_mean(const formula auto& x) {
    return detail::over_group<detail::ops::mean_across<detail::ops::rows_of_group>>(x);
}

/// NaN if a live row is. Ties share the gradient equally.
constexpr auto group_max(const formula auto& x) {
    return detail::over_group<detail::ops::max_across<detail::ops::rows_of_group>>(x);
}

constexpr auto group_logsumexp(const formula auto& x) {
    return detail::over_group<detail::ops::logsumexp_across<detail::ops::rows_of_group>>(x);
}

/// The exact sum of x over the live rows of all replicas, or over their live groups if x is a group's value.
constexpr auto batch_sum(const formula auto& x) { return detail::over_batch<detail::ops::sum_across>(x); }

constexpr auto batch_mean(const formula auto& x) { return detail::over_batch<detail::ops::mean_across>(x); }

/// NaN if a live row is. Ties share the gradient equally.
constexpr auto batch_max(const formula auto& x) { return detail::over_batch<detail::ops::max_across>(x); }

constexpr auto batch_logsumexp(const formula auto& x) {
    return detail::over_batch<detail::ops::logsumexp_across>(x);
}

}  // namespace xloss
