#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include <xloss/cuda/device/operands.hpp>
#include <xloss/loss/arguments.hpp>

// From staged arguments to a job. Only their addresses are used: the host never reads an element.

namespace xloss::detail::gpu {

/// Rows and columns are numbered in 32 bits, with room to step past the last.
inline constexpr std::size_t max_extent = std::size_t{1} << 31U;

/// The types of a call, which on a device is always computed in float.
template <class F, class... Staged>
struct device_types : call_types<F, Staged...> {
    using base = call_types<F, Staged...>;
    using real = float;
    static constexpr std::size_t max_width = base::template max_width_in<real>;
};

/// Points `rows` at an array whose first `leading` axes count its rows.
template <class S>
void bind_rows(strided<S>& rows, std::size_t leading, const array_argument& array) {
    const layout& where = array.memory->layout;
    const std::size_t rank = where.shape.rank();
    const auto stride = where.merged_stride(0, std::min(leading, rank), 0);
    if (array.memory->empty()) return;
    if (!stride || where.merged_stride(std::min(leading, rank), rank, 1) != 1) {
        fail(array,
             " has gaps within its rows, or rows that are unevenly spaced. A GPU reads arrays in place: "
             "copy it first");
    }
    rows.data = static_cast<S*>(const_cast<void*>(array.memory->origin));
    rows.stride = *stride;
}

/// The same for the array bound to `Key`, if there is one.
template <class Key, class S, class... Staged>
void bind([[maybe_unused]] strided<S>& rows, [[maybe_unused]] std::size_t leading, const Staged&... args) {
    if constexpr (given<Key, Staged...>) {
        constexpr std::size_t place = mp::mp_find<mp::mp_list<key_of<Staged>...>, Key>::value;
        bind_rows(rows, leading, describe(std::get<place>(std::tie(args...))));
    }
}

/// How many rows each entry of a weight or a mask serves.
template <class Key, class... Staged>
unsigned repeat_of([[maybe_unused]] const geometry& batch, const Staged&... args) {
    if constexpr (given<Key, Staged...>) {
        if (batch.rows != 0)
            return static_cast<unsigned>(batch.rows / value_of<Key>(args...).shape().count());
    }
    return 1;
}

template <class Types, class Input>
using port_for = port<Input::holds, typename Types::template element<Input>,
                      typename Types::template element<typename Types::template gradient_key<Input>>,
                      Types::template adds<Input>>;

template <class Types, class... Inputs, class... Staged>
auto make_job(const geometry& batch, mp::mp_list<Inputs...> /*inputs*/, const Staged&... args) {
    if (std::max(batch.rows, batch.width) > max_extent) {
        fail("a call on a GPU takes at most ", max_extent, " rows or columns, and this has ", batch.rows,
             " rows of ", batch.width);
    }
    operands<staged_element<key::weight, Staged...>, staged_element<key::mask, Staged...>,
             staged_element<key::class_weight, Staged...>, staged_element<key::out, Staged...>,
             port_for<Types, Inputs>...>
        call{};
    const std::size_t leading = batch.leading.rank();
    const auto bind_port = [&]<class Input>(std::type_identity<Input>) {
        auto& input = get<static_cast<int>(mp::mp_find<mp::mp_list<Inputs...>, Input>::value)>(call.ports);
        bind<Input>(input.values, leading, args...);
        bind<typename Types::template gradient_key<Input>>(input.gradients, leading, args...);
        if constexpr (decltype(input.gradients)::given)
            call.in_place |= static_cast<const void*>(input.values.data) == input.gradients.data;
    };
    (bind_port(std::type_identity<Inputs>{}), ...);
    bind<key::weight>(call.weights, leading, args...);
    bind<key::mask>(call.mask, leading, args...);
    bind<key::class_weight>(call.class_weights, 1, args...);
    bind<key::out>(call.losses, leading, args...);
    call.weights.repeat = repeat_of<key::weight>(batch, args...);
    call.mask.repeat = repeat_of<key::mask>(batch, args...);

    const auto ignored = optional_value<key::ignore_label, std::int64_t>(args...);
    call.ignores = ignored.has_value();
    call.ignored_label = ignored.value_or(0);
    call.width = static_cast<unsigned>(batch.width);
    call.classes = batch.classes;
    call.end = static_cast<unsigned>(batch.rows);
    return call;
}

}  // namespace xloss::detail::gpu
