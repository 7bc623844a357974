#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>
#include <utility>

#include <xloss/kernel/across.hpp>
#include <xloss/kernel/along.hpp>
#include <xloss/kernel/check.hpp>
#include <xloss/kernel/conditional_stage.hpp>
#include <xloss/kernel/flat.hpp>
#include <xloss/kernel/row_stages.hpp>

namespace xloss::detail::XLOSS_ISA {

/// Puts the elements that labels pick from a block among its row values.
template <int... Ids, class Frame, class Layout>
XLOSS_INLINE void gather(indices<Ids...> /*list*/, [[maybe_unused]] const Frame& call,
                         [[maybe_unused]] const Layout& layout, [[maybe_unused]] std::size_t first,
                         [[maybe_unused]] std::size_t rows,
                         [[maybe_unused]] typename Layout::spilled_values& spilled) {
    using P = typename Frame::program;
    static_assert(((instruction_of<P, instruction_of<P, Ids>.operands[0]>.code == op::row_input) && ...));
    (layout.template gather<instruction_of<P, Ids>.index>(
         call, first, rows,
         call.template input<instruction_of<P, instruction_of<P, Ids>.operands[0]>.index>(first),
         get<Ids>(spilled)),
     ...);
}

/// The bytes of stack that a kernel's buffers may take. They get what is left if every instruction spills a
/// register. The row values of a single loop count as spills, since a compiler keeps them in registers.
template <class P, class Layout>
struct stack_budget {
    static constexpr std::size_t spills = P::value.schedule.instructions * sizeof(simd::lanes<float>);
    static constexpr std::size_t left = std::max(spills, stack_bytes::blocks_and_spills) - spills;
    static constexpr std::size_t needed = sizeof(typename Layout::spilled_values);

    static constexpr std::size_t spilled = Layout::is_one_loop ? stack_bytes::registers : left;
    static constexpr std::size_t memory = needed <= left ? left - needed : left;
};

/// Runs a program on a chunk, a block of rows at a time. The layout makes the passes over the elements. Each
/// stage and each pass covers the whole block before the next begins, so the processor always has rows that
/// do not wait for each other.
template <class Frame, class Layout>
[[gnu::noinline]] bad_element run_blocks(const chunk<typename Frame::real>& rows) {
    using P = typename Frame::program;
    const Frame call(rows);
    simd::local<typename Layout::spilled_values, stack_budget<P, Layout>::spilled> row_storage;
    simd::local<typename Layout::memory, stack_budget<P, Layout>::memory> block_storage;
    auto& spilled = *row_storage;
    bad_element found{};
    Layout layout(call, rows, *block_storage, found);
    [[maybe_unused]] const row_stages<Frame> at_width_1(rows, 1);
    // No block is larger than the first, so what is the same for all rows is computed for that one alone.
    const bool rows_start_alike = Frame::reads_elements_alone && Frame::stages != 0 && rows.unweighted;

    each(typename Frame::all_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
        if constexpr (!Frame::template per_element<Input> && Frame::template is_checked<Input>) {
            check_input<Input>(found, call, 0, rows.rows, 0, 1);
        }
    });
    for (std::size_t first = 0, size = 0, count = rows.rows; first < count && found.input == none;
         first += size) {
        size = layout.begin(call, first, count - first);
        gather(members<P, group::gathers>{}, call, layout, first, size, spilled);
        each(std::make_integer_sequence<int, Frame::stages + 1>{},
             [&]<int Stage>(index<Stage>) XLOSS_INLINE_LAMBDA {
                 if constexpr (Layout::is_one_loop) {
                     at_width_1.template step<Stage, typename Layout::tile>(first, 0, spilled);
                 } else if (Stage != 0 || first == 0 || !rows_start_alike) {
                     row_stages<Frame>::template run<Stage>(rows, first, Layout::padded(size), spilled);
                 }
                 if constexpr (Stage != Frame::stages) {
                     if (!skip_stage<P, Stage>(call.weights + first, size, spilled))
                         layout.template sweep<Stage>(call, first, size, spilled);
                 }
             });
    }
    if (rows.past_cache) simd::non_temporal_fence();
    return found;
}

/// The fused kernel of a program. The formula and the width alone decide the order of a row's sums, so its
/// result depends neither on the rows around it nor on which gradients are wanted.
template <class Program, class T, class... Ports>
bad_element run_kernel(const chunk<T>& rows) {
#if defined(__CUDA_ARCH__)  // nvcc's pass for the device refuses the host's vector types
    return {};
#else
    if constexpr (Program::value.assumed.wanted) {
        using specialised = typename Program::specialised;
        if (specialised::value.assumed.hold_for(rows.parameters))
            return run_kernel<specialised, T, Ports...>(rows);
    }
    using typed = frame<Program, T, Ports...>;
    if (rows.width >= narrow_limit) return run_blocks<typed, along_rows<typed>>(rows);
    constexpr bool is_flat = Program::value.plain && typed::reads_elements_alone;
    // One loop for all stages is the quicker, unless it would be a long one.
    if constexpr (!Program::value.needs.two_classes && !(is_flat && typed::passes > 1)) {
        if (rows.width == 1) return run_blocks<typed, across_rows<typed, true>>(rows);
    }
    return run_blocks<typed, std::conditional_t<is_flat, flat_rows<typed>, across_rows<typed, false>>>(rows);
#endif
}

}  // namespace xloss::detail::XLOSS_ISA
