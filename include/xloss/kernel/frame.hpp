#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include <xloss/kernel/chunk.hpp>
#include <xloss/program/statements.hpp>

namespace xloss::detail {

/// How a kernel sees one input: its element type, its gradient's (`void` if there is none), and whether the
/// gradient is added to what its buffer holds.
template <class Element, class Gradient = void, bool Adds = false>
struct port {
    using element = Element;
    using gradient = Gradient;
    static constexpr bool adds = Adds;
};

/// The per-element arrays of a chunk, with their types. An input with one number a row has `port<void>`. A
/// kernel works on a local copy of this, which its own stores cannot alias.
template <class T, class... Ports>
struct frame {
    using real = T;
    static constexpr std::size_t size = sizeof...(Ports);

    template <int Input>
    using port_of = mp::mp_at_c<mp::mp_list<Ports...>, Input>;

private:
    template <class... Types>
    struct is_present {
        template <class Index>
        using fn = mp::mp_not<std::is_void<mp::mp_at<mp::mp_list<Types...>, Index>>>;
    };
    template <class... Index>
    static indices<static_cast<int>(Index::value)...> as_indices(mp::mp_list<Index...>);
    template <class... Types>
    using present = decltype(as_indices(mp::mp_filter_q<is_present<Types...>, mp::mp_iota_c<size>>{}));

public:
    /// The numbers of the per-element inputs, and of the per-element gradients.
    using dense_inputs = present<typename Ports::element...>;
    using dense_gradients = present<typename Ports::gradient...>;

    /// Whether there are gradients, and each replaces what its buffer holds with numbers of type `T`.
    static constexpr bool stores_as_computed =
        dense_gradients::size() != 0 && ((std::is_void_v<typename Ports::gradient> ||
                                          (std::is_same_v<typename Ports::gradient, T> && !Ports::adds)) &&
                                         ...);

    XLOSS_INLINE explicit frame(const chunk<T>& rows) : frame(rows, std::index_sequence_for<Ports...>{}) {}

    template <int Input>
    XLOSS_INLINE auto* input(std::size_t row = 0) const {
        return row_of<const typename port_of<Input>::element>(inputs[Input], row);
    }

    template <int Input>
    XLOSS_INLINE auto* gradient(std::size_t row = 0) const {
        return row_of<typename port_of<Input>::gradient>(gradients[Input], row);
    }

    /// Makes the arrays and the weights start at this row and column.
    XLOSS_INLINE void advance(std::size_t row, std::ptrdiff_t column = 0) {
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
    operand inputs[size];
    operand gradients[size];

private:
    // The caller has just stored these one by one, and a wider load would stall on those stores.
    template <std::size_t... Input>
    XLOSS_INLINE frame(const chunk<T>& rows, std::index_sequence<Input...> /*all*/)
        : width(rows.width),
          weights(rows.weights),
          inputs{{rows.inputs[Input].data, rows.inputs[Input].stride, rows.inputs[Input].column_stride}...},
          gradients{{rows.gradients[Input].data, rows.gradients[Input].stride,
                     rows.gradients[Input].column_stride}...} {}

    template <class Element>
    static XLOSS_INLINE Element* row_of(operand rows, std::size_t row) {
        return static_cast<Element*>(rows.data) + static_cast<std::ptrdiff_t>(row) * rows.stride;
    }
};

}  // namespace xloss::detail
