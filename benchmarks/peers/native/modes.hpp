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

template <class T>
xl::view<T> matrix(const problem& p, void* data) {
    return {static_cast<T*>(data), {p.rows, p.width}};
}

template <class T>
xl::view<T> column(const problem& p, T* data) {
    return {data, {p.rows}};
}

template <class T, class Input, class... Scores>
auto array_of(const problem& p) {
    if constexpr (is_label<Input>) {
        return column(p, p.labels);
    } else if constexpr (score_index<Input, Scores...> < sizeof...(Scores)) {
        return matrix<T>(p, p.scores[score_index<Input, Scores...>]);
    } else {
        return matrix<T>(p, p.target);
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
        xl::grad(xl::node<Scores>{}) = matrix<T>(p, p.gradients[score_index<Scores, Scores...>])...);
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
        with_gradients<T>(of, p, loss, xl::out = column(p, p.row_values));
        return 0.0;
    });
}

template <class T>
double weighted(const auto& of, problem& p) {
    const auto loss = xl::make_loss(of.formula);
    return time_calls(p, [&] {
        return with_gradients<T>(of, p, loss, xl::weight = column(p, p.weights),
                                 xl::mask = column(p, p.mask));
    });
}

}  // namespace modes
}  // namespace peers
