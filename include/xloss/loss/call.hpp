#pragma once

#include <cstddef>
#include <type_traits>

#include <xloss/array/array.hpp>
#include <xloss/kernel/kernel.hpp>
#include <xloss/loss/arguments.hpp>
#include <xloss/loss/worker.hpp>
#include <xloss/strategy/context.hpp>
#include <xloss/strategy/replica.hpp>

// A call on arrays in host memory: from staged arguments to a job, and from the job to the result.

namespace xloss::detail {

/// The replica of `one_device`: there is nobody to add with.
struct alone {
    static const exact_sum& sum(const exact_sum& local) { return local; }
};

template <class Types, class Input, class T = typename Types::real,
          class Gradient = typename Types::template element<typename Types::template gradient_key<Input>>>
using port_for =
    std::conditional_t<Input::per_element,
                       port<typename Types::template element<Input>, Gradient, Types::template adds<Input>>,
                       port<T, T>>;

template <class Types, class Input, class... Staged>
bound_input<typename Types::real> bind_input(const geometry& batch, Staged&... args) {
    using T = typename Types::real;
    using gradient_key = typename Types::template gradient_key<Input>;
    const auto rows_of = [&](auto& array) {
        return array.as_matrix(array.shape().rank() - batch.leading.rank());
    };

    bound_input<T> bound;
    bound.name = Input::text;
    const auto rows = rows_of(value_of<Input>(args...));
    if constexpr (Input::per_element) {
        bound.elements = erase(rows);
        bound.element_size = sizeof *rows.data;
    } else if constexpr (label_key<Input>) {
        bound.labels = {rows, optional_value<key::ignore_label, std::int64_t>(args...)};
    } else {
        bound.numbers = column_reader<T>(rows);
    }
    if constexpr (given<gradient_key, Staged...>) {
        const auto gradient = rows_of(value_of<gradient_key>(args...));
        if constexpr (Input::per_element) {
            bound.gradient = erase(gradient);
            bound.gradient_size = sizeof *gradient.data;
        } else {
            bound.row_gradient = {gradient, std::bool_constant<Types::template adds<Input>>{}};
        }
    }
    return bound;
}

/// The reader of an optional argument that covers `rows` rows.
template <class T, class Key, class... Staged>
column_reader<T> optional_column([[maybe_unused]] std::size_t rows, Staged&... args) {
    if constexpr (given<Key, Staged...>) {
        auto& array = value_of<Key>(args...);
        return column_reader<T>(array.as_matrix(0), rows == 0 ? 1 : rows / array.shape().count());
    }
    return {};
}

/// Runs a job on `where`: the whole of it here, or a shard on each replica of a strategy.
template <std::size_t Inputs, class T, class Where>
auto run_job(job<T>& call, divisor by, Where& where) {
    const geometry& batch = call.batch;
    if constexpr (one_of<Where, alone>) {
        const share whole = share_of<Inputs>(call, by, where, 0, batch.rows);
        return quotient(whole.sum(), whole.divisor());
    } else if constexpr (replica_of_any<Where>) {
        call.replica = where.index();
        return share_of<Inputs>(call, by, where, 0, batch.rows);
    } else {
        double result = 0;
        where.run([&](auto& replica) {
            const auto mine = replica.shard(batch.leading[0]);
            const std::size_t step = batch.rows_per_entry();
            const double total =
                replica.reduce(share_of<Inputs>(call, by, replica, mine.begin() * step, mine.end() * step));
            if (replica.index() == 0) result = total;
        });
        return result;
    }
}

template <class Reduction, class F, class Where, class... Inputs, class... Staged>
auto call_on_host(const F& formula, Where& where, mp::mp_list<Inputs...> /*inputs*/, Staged... args) {
    using types = call_types<F, Staged...>;
    using T = typename types::real;
    simd::require_strict_math();
    const geometry batch = check_arguments<types>(args...);

    const bound_input<T> inputs[] = {bind_input<types, Inputs>(batch, args...)...};
    job<T> call{.batch = batch,
                .inputs = inputs,
                .parameters = formula.numbers.data(),
                .kernel = run_kernel<typename types::program, T, port_for<types, Inputs>...>,
                .weight = optional_column<T, key::weight>(batch.rows, args...),
                .mask = optional_column<T, key::mask>(batch.rows, args...),
                .class_weight = optional_column<T, key::class_weight>(batch.width, args...),
                .global_batch = optional_value<key::global_batch, std::int64_t>(args...),
                .grad_scale = optional_value<key::grad_scale, double>(args...).value_or(1)};
    const auto run = [&] {
        auto result = run_job<sizeof...(Inputs)>(call, Reduction::divides_by, where);
        const auto commit = []<class Key, class Value>(argument<Key, Value>& arg) {
            if constexpr (output_key<Key>) arg.value.commit();
        };
        (commit(args), ...);
        return result;
    };

    if constexpr (!one_of<Reduction, reduction::NONE>) {
        return run();
    } else if constexpr (given<key::out, Staged...>) {
        call.out = {value_of<key::out>(args...).as_matrix(0), std::false_type{}};
        static_cast<void>(run());
    } else {
        tensor<T> values = make_tensor<T>(batch.leading);
        call.out = {matrix<T>{values.data(), 1}, std::false_type{}};
        static_cast<void>(run());
        return values;
    }
}

}  // namespace xloss::detail
