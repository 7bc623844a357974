#pragma once

#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

#include <xloss/kernel/chunk.hpp>
#include <xloss/program/evaluate.hpp>

namespace xloss::detail {

/// `n` in every lane.
template <class V>
XLOSS_INLINE V count_in(std::size_t n) {
    return V(static_cast<typename V::value_type>(static_cast<std::ptrdiff_t>(n)));
}

/// How a kernel sees one input: its element type, its gradient's (`void` if there is none), and whether the
/// gradient is added to what its buffer holds.
template <class Element, class Gradient = void, bool Adds = false>
struct port {
    using element = Element;
    using gradient = Gradient;
    static constexpr bool adds = Adds;
};

/// A chunk with its types. A kernel works on this local copy, which its own stores cannot alias.
template <class Program, class T, class... Ports>
struct frame {
    using program = Program;
    using real = T;

    static constexpr int passes = Program::value.plan.passes;
    static constexpr auto kept = static_cast<std::size_t>(Program::value.plan.kept);

    /// Whether there are gradients, and each replaces what its buffer holds with numbers of type `T`.
    static constexpr bool stores_as_computed =
        (std::is_same_v<typename Ports::gradient, T> || ...) &&
        ((std::is_void_v<typename Ports::gradient> ||
          (std::is_same_v<typename Ports::gradient, T> && !Ports::adds)) &&
         ...);

    template <int Input>
    using port_of = mp::mp_at_c<mp::mp_list<Ports...>, Input>;

    template <int Input>
    static constexpr int gradient_id = Program::value.gradients[Input];

    using all_inputs = std::make_integer_sequence<int, Program::input_count>;

    template <int Input>
    static constexpr bool per_element = Program::inputs[Input].per_element;

    /// Calls `f(index<Input>{})` for each per-element input.
    template <class F>
    static XLOSS_INLINE void each_dense_input(F&& f) {
        each(all_inputs{}, [&]<int Input>(index<Input> input) XLOSS_INLINE_LAMBDA {
            if constexpr (per_element<Input>) f(input);
        });
    }

    /// Calls `f(index<Input>{})` for each input that has a gradient for each element.
    template <class F>
    static XLOSS_INLINE void each_dense_gradient(F&& f) {
        each(all_inputs{}, [&]<int Input>(index<Input> input) XLOSS_INLINE_LAMBDA {
            if constexpr (per_element<Input> && gradient_id<Input> != none) f(input);
        });
    }

    XLOSS_INLINE explicit frame(const chunk<T>& call) : width(call.width), weights(call.weights) {
        each(all_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            inputs[Input] = call.inputs[Input];
            gradients[Input] = call.gradients[Input];
        });
    }

    template <int Input>
    XLOSS_INLINE auto* input(std::size_t row) const {
        return row_of<const typename port_of<Input>::element>(inputs[Input], row);
    }

    template <int Input>
    XLOSS_INLINE auto* gradient(std::size_t row) const {
        return row_of<typename port_of<Input>::gradient>(gradients[Input], row);
    }

    /// Makes the row `rows` further on the first.
    XLOSS_INLINE void advance(std::size_t rows) {
        each(all_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            inputs[Input].data = const_cast<typename port_of<Input>::element*>(input<Input>(rows));
        });
        each_dense_gradient([&]<int Input>(index<Input>)
                                XLOSS_INLINE_LAMBDA { gradients[Input].data = gradient<Input>(rows); });
    }

    std::size_t width;
    const T* weights;
    operand inputs[sizeof...(Ports)];
    operand gradients[sizeof...(Ports)];

private:
    template <class Element>
    static XLOSS_INLINE Element* row_of(operand rows, std::size_t row) {
        return static_cast<Element*>(rows.data) + static_cast<std::ptrdiff_t>(row) * rows.stride;
    }
};

}  // namespace xloss::detail
