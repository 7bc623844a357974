#pragma once

#include <cstddef>

#include "problem.hpp"
#include "replicas.hpp"
#include "subjects.hpp"

// The ways to call a subject on elements of type T. Each returns the seconds that a call takes.

namespace peers {

namespace mp = boost::mp11;

template <class Input>
inline constexpr bool is_label = Input::holds == xl::kind::label;

template <class Input, class... Scores>
inline constexpr std::size_t score_index = mp::mp_find<mp::mp_list<Scores...>, Input>::value;

/// A view of the rows, in their groups if they have any, with the `further` axis.
template <class T>
xl::view<T> by_row(const problem& p, T* data, auto... further) {
    if (p.groups == 0) return {data, {p.rows, further...}};
    return {data, {p.groups, p.rows / p.groups, further...}};
}

/// `data` in the form that an input, or its gradient, is bound to.
template <class T, class Input>
decltype(auto) shaped(const problem& p, void* data) {
    T* const numbers = static_cast<T*>(data);
    if constexpr (Input::holds == xl::kind::scalar) {
        return *numbers;
    } else if constexpr (Input::holds == xl::kind::column || Input::holds == xl::kind::group) {
        return xl::view<T>{numbers, {Input::holds == xl::kind::group ? p.groups : p.width}};
    } else if constexpr (Input::holds == xl::kind::row) {
        return by_row(p, numbers);
    } else {
        const xl::view<T> dense = by_row(p, numbers, p.width);
        return p.strides[2] == 0 ? dense : xl::view<T>{numbers, dense.shape(), p.strides};
    }
}

template <class T, class Input, class... Scores>
decltype(auto) array_of(const problem& p) {
    if constexpr (is_label<Input>) {
        return by_row(p, p.labels);
    } else if constexpr (score_index<Input, Scores...> < sizeof...(Scores)) {
        return shaped<T, Input>(p, p.scores[score_index<Input, Scores...>]);
    } else if constexpr (mp::mp_contains<subjects::extras, Input>::value) {
        return shaped<T, Input>(p, p.extras[mp::mp_find<subjects::extras, Input>::value]);
    } else {
        return shaped<T, Input>(p, p.target);
    }
}

/// Calls `loss` with the arguments `first` and the subject's inputs.
template <class T, class F, class... Scores>
auto with_inputs(const subject<F, Scores...>& /*of*/, const problem& p, const auto& loss, auto&&... first) {
    return [&]<class... Inputs>(mp::mp_list<Inputs...>) {
        return loss(first..., xl::node<Inputs>{} = array_of<T, Inputs, Scores...>(p)...);
    }(xl::detail::inputs_of<F>{});
}

template <class T, class F, class... Scores>
auto with_gradients(const subject<F, Scores...>& of, const problem& p, const auto& loss, auto&&... first) {
    return with_inputs<T>(
        of, p, loss, first...,
        xl::grad(xl::node<Scores>{}) = shaped<T, Scores>(p, p.gradients[score_index<Scores, Scores...>])...);
}

namespace modes {

template <class T>
double mean(const auto& of, problem& p) {
    const auto loss = xl::make_loss(of.formula);
    return time_calls(p, [&] { return with_gradients<T>(of, p, loss); });
}

template <class T>
double sharded(const auto& of, problem& p) {
    const auto loss = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, xl::strategy::mirrored>(of.formula);
    return time_calls(p, [&] { return with_gradients<T>(of, p, loss, two_replicas()); });
}

template <class T>
double value(const auto& of, problem& p) {
    const auto loss = xl::make_loss(of.formula);
    return time_calls(p, [&] { return with_inputs<T>(of, p, loss); });
}

template <class T>
double none(const auto& of, problem& p) {
    const auto loss = xl::make_loss<xl::reduction::NONE>(of.formula);
    return time_calls(p, [&] {
        with_gradients<T>(of, p, loss, xl::out = by_row(p, p.row_values));
        return 0.0;
    });
}

template <class T>
double weighted(const auto& of, problem& p) {
    const auto loss = xl::make_loss(of.formula);
    return time_calls(p, [&] {
        return with_gradients<T>(of, p, loss, xl::weight = by_row(p, p.weights),
                                 xl::mask = by_row(p, p.mask));
    });
}

}  // namespace modes
}  // namespace peers
