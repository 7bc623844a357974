#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <xloss/cuda/device/scalar.hpp>
#include <xloss/kernel/frame.hpp>

// A call's arrays, as a kernel sees them. Nothing here depends on the formula.

namespace xloss::detail::gpu {

template <int Input, class T>
XLOSS_PORTABLE T& get(cell<Input, T>& held) {
    return held.value;
}

template <int Input, class T>
XLOSS_PORTABLE const T& get(const cell<Input, T>& held) {
    return held.value;
}

/// An array as rows that lie `stride` elements apart.
template <class S>
struct strided {
    static constexpr bool given = true;

    S* data = nullptr;
    std::ptrdiff_t stride = 0;

    XLOSS_DEVICE S* operator[](unsigned row) const { return data + row * stride; }
};

/// An argument that was not given.
template <class S>
requires std::is_void_v<S>
struct strided<S> {
    static constexpr bool given = false;
};

/// A weight or a mask, each entry of which serves `repeat` consecutive rows.
template <class S>
struct repeated : strided<S> {
    unsigned repeat = 1;

    XLOSS_DEVICE auto of_row(unsigned row) const { return *(*this)[repeat == 1 ? row : row / repeat]; }
};

/// An input of the formula, and its gradient.
template <kind Holds, class Element, class Gradient, bool Adds>
struct bound_port : port<Element, Gradient, Adds> {
    static constexpr bool is_label = Holds == kind::label;
    static constexpr bool per_element = !is_label && Holds != kind::row;
    static constexpr bool wanted = !std::is_void_v<Gradient>;
    static constexpr unsigned tile_size = per_element ? sizeof(Element) : 0;

    strided<const Element> values;
    strided<Gradient> gradients;

    XLOSS_DEVICE void write(unsigned row, unsigned column, scalar value) const {
        Gradient* const target = gradients[row] + column;
        *target = narrow<Gradient>((Adds ? scalar(widen(*target)) + value : value).value);
    }
};

/// The rows [begin, end) of a call whose shapes have been checked.
template <class Weight, class Mask, class ClassWeight, class Out, class... Ports>
struct operands {
    static constexpr int input_count = sizeof...(Ports);
    using all_inputs = std::make_integer_sequence<int, input_count>;

    static constexpr unsigned tile_sizes[input_count] = {Ports::tile_size...};
    static constexpr unsigned column_bytes = (Ports::tile_size + ...);

    template <int Input>
    using port_at = mp::mp_at_c<mp::mp_list<Ports...>, Input>;

    template <class Inputs>
    struct port_cells;
    template <int... Input>
    struct port_cells<indices<Input...>> : cell<Input, Ports>... {};

    port_cells<all_inputs> ports;
    repeated<const Weight> weights;
    repeated<const Mask> mask;
    strided<const ClassWeight> class_weights;
    strided<Out> losses;  ///< takes the rows' losses, which are otherwise added up

    std::int64_t ignored_label;
    bool ignores;
    bool in_place;  ///< whether a gradient overwrites its input
    std::size_t classes;
    unsigned width;
    unsigned begin, end;

    /// Calls `f(index<Input>{}, port)` for each input.
    template <class F>
    XLOSS_DEVICE void each_port(F&& f) const {
        each(all_inputs{}, [&]<int Input>(index<Input> input) { f(input, get<Input>(ports)); });
    }
};

}  // namespace xloss::detail::gpu
