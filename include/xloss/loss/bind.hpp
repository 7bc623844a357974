#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <type_traits>

#include <xloss/kernel/kernel.hpp>
#include <xloss/loss/arguments.hpp>
#include <xloss/loss/job.hpp>

// From staged arguments in host memory to a job.

namespace xloss::detail::XLOSS_ISA {

template <class Input>
using is_label = mp::mp_bool<label_key<Input>>;

template <class Inputs>
using labels_among = mp::mp_copy_if<Inputs, is_label>;

/// The reader of an optional argument that covers `rows` rows.
template <class T, class Key, class... Staged>
column_reader<T> optional_column([[maybe_unused]] std::size_t rows, Staged&... args) {
    if constexpr (given<Key, Staged...>) {
        auto& array = value_of<Key>(args...);
        return column_reader<T>(array.as_matrix(0), rows == 0 ? 1 : rows / array.shape().count());
    }
    return {};
}

/// Reads as `T` what decides the rows' weights, for a kernel that computes in `Kernel`.
template <class T, class Kernel, class... Labels, class... Staged>
weighing<T, sizeof...(Labels)> bind_weighing(const geometry& batch, mp::mp_list<Labels...> /*labels*/,
                                             Staged&... args) {
    [[maybe_unused]] const auto ignore = optional_value<key::ignore_label, std::int64_t>(args...);
    return {batch,
            {label_reader<T>(Labels::text, value_of<Labels>(args...).as_matrix(0), ignore)...},
            optional_column<T, key::weight>(batch.rows, args...),
            optional_column<T, key::mask>(batch.rows, args...),
            optional_column<T, key::class_weight>(batch.classes, args...),
            std::numeric_limits<Kernel>::max()};
}

template <class Types, class Input, class... Staged>
bound_input<typename Types::real> bind_input([[maybe_unused]] const geometry& batch,
                                             [[maybe_unused]] Staged&... args) {
    using T = typename Types::real;
    using gradient_key = typename Types::template gradient_key<Input>;
    constexpr bool wanted = given<gradient_key, Staged...>;

    bound_input<T> bound{.name = Input::text, .per_element = Input::per_element};
    if constexpr (Input::per_element) {
        const auto bind = [&](auto& array, operand& rows, std::size_t& size) {
            // [N] may stand for [N, 1], and so have fewer axes than count the rows.
            const std::size_t rank = array.shape().rank();
            const auto typed = array.as_matrix(rank - std::min(rank, batch.leading.rank()));
            rows = erase(typed);
            size = sizeof *typed.data;
        };
        bind(value_of<Input>(args...), bound.elements, bound.element_size);
        if constexpr (wanted) bind(value_of<gradient_key>(args...), bound.gradient, bound.gradient_size);
    } else if constexpr (!label_key<Input>) {
        bound.numbers = column_reader<T>(value_of<Input>(args...).as_matrix(0));
        if constexpr (wanted) {
            bound.row_gradient = {value_of<gradient_key>(args...).as_matrix(0),
                                  std::bool_constant<Types::template adds<Input>>{}};
        }
    }
    return bound;
}

template <class Types, class Input, class T = typename Types::real,
          class Gradient = typename Types::template element<typename Types::template gradient_key<Input>>>
using port_for =
    std::conditional_t<Input::per_element,
                       port<typename Types::template element<Input>, Gradient, Types::template adds<Input>>,
                       port<T, T>>;

template <class Types, class... Inputs, class... Staged>
auto bind_job(const geometry& batch, const double* parameters, mp::mp_list<Inputs...> inputs,
              Staged&... args) {
    using T = typename Types::real;
    using labels = labels_among<decltype(inputs)>;
    constexpr std::size_t numbers = (0 + ... + (!Inputs::per_element && !label_key<Inputs>));
    return job<T, sizeof...(Inputs), mp::mp_size<labels>::value, numbers>{
        bind_weighing<T, T>(batch, labels{}, args...),
        {bind_input<Types, Inputs>(batch, args...)...},
        parameters,
        run_kernel<typename Types::program, T, port_for<Types, Inputs>...>};
}

}  // namespace xloss::detail::XLOSS_ISA
