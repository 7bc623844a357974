#pragma once

#include <algorithm>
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

template <class... Index>
indices<static_cast<int>(Index::value)...> as_indices(mp::mp_list<Index...>);

template <class Flags>
struct is_set {
    template <class Index>
    using fn = mp::mp_at<Flags, Index>;
};

/// The places, from 0, of the flags that are set.
template <bool... Flags>
using indices_where = decltype(as_indices(
    mp::mp_copy_if_q<mp::mp_iota_c<sizeof...(Flags)>, is_set<mp::mp_list_c<bool, Flags...>>>{}));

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

    static constexpr int stages = Program::value.schedule.stages, passes = Program::value.schedule.passes;
    static constexpr auto cross_stage = static_cast<std::size_t>(Program::value.schedule.cross_stage);
    static constexpr auto scratch_size = static_cast<std::size_t>(Program::value.schedule.scratch_size);

    static constexpr bool reads_elements_alone =
        std::all_of(Program::inputs, Program::inputs + Program::input_count,
                    [](const input_role& role) { return role.per_element; });

    template <int Input>
    using port_of = mp::mp_at_c<mp::mp_list<Ports...>, Input>;

    template <int Input>
    static constexpr int gradient_id = Program::value.gradients[Input];

    using all_inputs = std::make_integer_sequence<int, Program::input_count>;

    template <int Input>
    static constexpr bool per_element = Program::inputs[Input].per_element;

    template <int Input>
    static constexpr bool is_checked = Program::value.range_checks[Input] != none;

    template <bool PerElement, bool Wanted, int... Input>
    static auto inputs_where(indices<Input...>)
        -> indices_where<(per_element<Input> == PerElement && (!Wanted || gradient_id<Input> != none))...>;
    template <int First, int... N>
    static auto counting_from(indices<N...>) -> indices<First + N...>;

    /// The per-element inputs, those of them that have a gradient, and the other inputs that have one.
    using dense_inputs = decltype(inputs_where<true, false>(all_inputs{}));
    using dense_gradients = decltype(inputs_where<true, true>(all_inputs{}));
    using row_gradients = decltype(inputs_where<false, true>(all_inputs{}));

    /// Whether a pass writes per-element gradients.
    template <int Pass>
    static constexpr bool writes_gradients = Pass == passes - 1 && dense_gradients::size() != 0;

    /// Whether there are per-element gradients, and each replaces what its buffer holds with numbers of type
    /// `T`.
    static constexpr bool stores_as_computed =
        dense_gradients::size() != 0 && ((std::is_void_v<typename Ports::gradient> ||
                                          (std::is_same_v<typename Ports::gradient, T> && !Ports::adds)) &&
                                         ...);

    /// The passes that follow the row instructions of a stage.
    template <int Stage, int First = Program::value.schedule.first_pass[Stage]>
    using passes_of = decltype(counting_from<First>(
        std::make_integer_sequence<int, Program::value.schedule.first_pass[Stage + 1] - First>{}));

    XLOSS_INLINE explicit frame(const chunk<T>& call) : frame(call, all_inputs{}) {}

    template <int Input>
    XLOSS_INLINE auto* input(std::size_t row) const {
        return row_of<const typename port_of<Input>::element>(inputs[Input], row);
    }

    template <int Input>
    XLOSS_INLINE auto* gradient(std::size_t row) const {
        return row_of<typename port_of<Input>::gradient>(gradients[Input], row);
    }

    /// Makes the per-element arrays and the weights start at this row and column.
    XLOSS_INLINE void advance(std::size_t row, std::size_t column = 0) {
        weights += row;
        each(dense_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            inputs[Input].data = const_cast<typename port_of<Input>::element*>(input<Input>(row) + column);
        });
        each(dense_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            gradients[Input].data = gradient<Input>(row) + column;
        });
    }

    std::size_t width;
    const T* weights;
    operand inputs[sizeof...(Ports)];
    operand gradients[sizeof...(Ports)];

private:
    template <int... Input>
    XLOSS_INLINE frame(const chunk<T>& call, indices<Input...> /*all*/)
        : width(call.width),
          weights(call.weights),
          inputs{{call.inputs[Input].data, call.inputs[Input].stride}...},
          gradients{{call.gradients[Input].data, call.gradients[Input].stride}...} {}

    template <class Element>
    static XLOSS_INLINE Element* row_of(operand rows, std::size_t row) {
        return static_cast<Element*>(rows.data) + static_cast<std::ptrdiff_t>(row) * rows.stride;
    }
};

}  // namespace xloss::detail
