#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include <xloss/kernel/across.hpp>
#include <xloss/kernel/along.hpp>

namespace xloss::detail::XLOSS_ISA {

/// The first lane of `values` that is not 0.
template <class V>
[[gnu::cold, gnu::noinline]] offence first_offence(int input, std::size_t first, V values) {
    typename V::value_type found[V::size];
    values.store(found);
    std::size_t lane = 0;
    while (found[lane] == 0) ++lane;
    return {input, first + lane, found[lane]};
}

/// Runs a program on a chunk, a block of rows at a time. What happens once a row happens here, across the
/// lanes; the layout makes the passes over the elements.
template <class Frame, template <class> class Layout>
[[gnu::noinline]] offence run_blocks(const chunk<typename Frame::real>& rows) {
    using P = typename Frame::program;
    using T = typename Frame::real;
    using V = typename Layout<Frame>::vector;
    static_assert(V::size <= max_block_rows);

    const Frame call(rows);
    const std::size_t count = rows.rows;
    const T scale = rows.scale;
    T* const values = rows.values;
    T parameters[P::parameter_count + 1];
    std::transform(rows.parameters, rows.parameters + P::parameter_count, parameters,
                   [](double parameter) { return static_cast<T>(parameter); });
    typename Layout<Frame>::memory buffers;
    Layout<Frame> layout(call, rows, buffers);

    for (std::size_t first = 0; first < count; first += layout.block_rows()) {
        const std::size_t size = std::min(layout.block_rows(), count - first);
        V weight = V::load(call.weights + first);
        if (size < V::size) weight = keep(V::iota() < count_in<V>(size), weight);
        registers<P, V, members<P, group::row>> row;
        layout.begin(call, first, size);

        const auto fetch = [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            constexpr instruction step = step_of<P, Id>;
            if constexpr (step.code == op::parameter) {
                return V(parameters[step.index]);
            } else if constexpr (step.code == op::width) {
                return count_in<V>(call.width);
            } else if constexpr (step.code == op::seed) {
                return weight * V(scale);
            } else if constexpr (step.code == op::row_input) {
                return V::load(call.template input<step.index>(first));
            } else {
                return layout.template gather<step.index>(call, first, size, get<step.operands[0]>(row));
            }
        };
        each(std::make_integer_sequence<int, Frame::passes + 1>{},
             [&]<int Stage>(index<Stage>) XLOSS_INLINE_LAMBDA {
                 evaluate<P, V, between_passes>(members<P, group::row_stage, Stage>{}, row, fetch);
                 if constexpr (Stage < Frame::passes) layout.template sweep<Stage>(call, first, size, row);
             });

        const auto dead = weight == V(0);
        // Adding 0 turns a loss of -0 into 0.
        drop(dead, fma(weight, get<P::value.value>(row), V(0))).store(values + first);
        offence found;
        each(typename Frame::all_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            if constexpr (!Frame::template per_element<Input> && Frame::template gradient_id<Input> != none) {
                drop(dead, get<Frame::template gradient_id<Input>>(row))
                    .store(call.template gradient<Input>(first));
            }
            if constexpr (P::value.offences[Input] != none) {
                const V outside = drop(dead, get<P::value.offences[Input]>(row));
                if (any(abs(outside) > V(0))) found = first_offence(Input, first, outside);
            }
        });
        if (found.input != none) return found;
    }
    return {};
}

/// The fused kernel of a program. The width alone picks the layout, so a row's result does not depend on
/// the rows around it.
template <class Program, class T, class... Ports>
offence run_kernel(const chunk<T>& rows) {
#if defined(__CUDA_ARCH__)  // nvcc's pass for the device refuses the host's vector types
    return {};
#else
    using typed = frame<Program, T, Ports...>;
    return rows.width < narrow_limit ? run_blocks<typed, across_rows>(rows)
                                     : run_blocks<typed, along_rows>(rows);
#endif
}

}  // namespace xloss::detail::XLOSS_ISA
