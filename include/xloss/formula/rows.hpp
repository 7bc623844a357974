#pragma once

#include <xloss/formula/operators.hpp>

// Functions of a whole row.

namespace xloss {

namespace detail {

/// `Op(x, rest...)` if x has elements for it to work on.
template <class Op, class X, class... Rest>
constexpr auto over_row(const X& x, const Rest&... rest) {
    static_assert(form_of<X>.varies != level::row,
                  "this formula reduces twice: its argument is already one number a row. A formula describes "
                  "ONE example; to average over the batch, give make_loss a reduction such as "
                  "SUM_OVER_GLOBAL_BATCH, and drop the outer mean or sum");
    if constexpr (form_of<X>.per_element()) {
        return make<Op>(x, rest...);
    } else {
        return rejected{};
    }
}

/// `y`, if it is a label.
template <class Label>
constexpr auto checked_label(const Label& y) {
    if constexpr (form_of<Label>.holds == kind::label || any_rejected<Label>) {
        return y;
    } else {
        static_assert(
            never<Label>,
            "a label is needed here: xl::label, or your own xl::input<\"name\", xl::kind::label>. Write "
            "at(x, label), one_hot(label) and sparse_categorical_crossentropy(label, logits)");
        return rejected{};
    }
}

constexpr auto is_column(auto y) { return raw<op::column>() == y; }

}  // namespace detail

namespace detail::ops {

struct sum_op : machine<op::sum> {
    static constexpr auto is = function::sum;
    static constexpr auto derivative(auto /*x*/) { return 1; }
};

struct mean_op {
    static constexpr auto value(auto x) { return sum(x) / width(x); }
};

struct max_op : machine<op::max> {
    static constexpr auto is = function::max;
    static constexpr auto derivative(auto x) { return where(x == max(x), 1 / sum(x == max(x)), 0); }
};

struct min_op {
    static constexpr auto value(auto x) { return -max(-x); }
};

struct at_op : machine<op::at> {
    static constexpr auto is = function::at;
    static constexpr auto derivative(auto /*x*/, auto y) { return partials(where(is_column(y), 1, 0), 0); }
};

/// It demands two classes. With one it would be 1 for the label 0, which inverts a binary target.
struct one_hot_op {
    static constexpr auto demands = demand::two_classes;
    static constexpr auto value(auto y) { return is_column(y); }
};

struct column_index_op : machine<op::column> {
    static constexpr auto demands = demand::classes;
};

template <std::size_t Index>
struct column_op {
    static constexpr auto demands = demand::classes;
    static constexpr std::size_t least_width = Index + 1, picks = Index;
    static constexpr auto value(auto x) { return sum(where(is_column(Index), x, 0)); }
};

}  // namespace detail::ops

/// Each element's column, from 0.
inline constexpr node<detail::ops::column_index_op> column_index{};

/// The element of x in a column, from 0. A call throws if its rows have no such column.
template <std::size_t Index, class Op, class... Args>
constexpr auto column(node<Op, Args...> x) {
    return detail::over_row<detail::ops::column_op<Index>>(x);
}

/// The number of elements in a row of x.
template <class Op, class... Args>
constexpr auto width(node<Op, Args...> x) {
    return detail::over_row<detail::machine<detail::op::width>>(x);
}

template <class Op, class... Args>
constexpr auto sum(node<Op, Args...> x) {
    return detail::over_row<detail::ops::sum_op>(x);
}

template <class Op, class... Args>
constexpr auto mean(node<Op, Args...> x) {
    return detail::over_row<detail::ops::mean_op>(x);
}

/// The largest element of the row, or NaN if it holds one. Ties share the gradient equally.
template <class Op, class... Args>
constexpr auto max(node<Op, Args...> x) {
    return detail::over_row<detail::ops::max_op>(x);
}

/// The smallest element of the row, or NaN if it holds one. Ties share the gradient equally.
template <class Op, class... Args>
constexpr auto min(node<Op, Args...> x) {
    return detail::over_row<detail::ops::min_op>(x);
}

template <class A, class B>
requires detail::any_formula<A, B>
constexpr auto max(A&& /*a*/, B&& /*b*/) {
    static_assert(detail::never<A>, "max(x) reduces a row. For the larger of two, write maximum(a, b)");
    return detail::rejected{};
}

template <class A, class B>
requires detail::any_formula<A, B>
constexpr auto min(A&& /*a*/, B&& /*b*/) {
    static_assert(detail::never<A>, "min(x) reduces a row. For the smaller of two, write minimum(a, b)");
    return detail::rejected{};
}

/// The condition that holds in the label's column alone: 1 there and 0 elsewhere. It needs two classes.
template <formula Label>
constexpr auto one_hot(const Label& y) {
    return detail::make<detail::ops::one_hot_op>(detail::checked_label(y));
}

/// The element of x in the label's column.
template <formula X, formula Label>
constexpr auto at(const X& x, const Label& y) {
    const auto column = detail::checked_label(y);
    if constexpr (detail::any_rejected<decltype(column)>) {
        return column;
    } else {
        return detail::over_row<detail::ops::at_op>(x, column);
    }
}

}  // namespace xloss
