#pragma once

#include <cstddef>
#include <utility>

#include <xloss/kernel/across.hpp>
#include <xloss/kernel/along.hpp>
#include <xloss/kernel/row_stages.hpp>

namespace xloss::detail::XLOSS_ISA {

/// Runs a program on a chunk, a block of rows at a time. The layout makes the passes over the elements. Each
/// stage and each pass covers the whole block before the next begins, so the processor always has rows that
/// do not wait for each other.
template <class Frame, class Layout>
[[gnu::noinline]] offence run_blocks(const chunk<typename Frame::real>& rows) {
    const Frame call(rows);
    typename Layout::memory buffers;
    Layout layout(call, rows, buffers);
    offence found;
    const row_stages<Frame, Layout> stages(rows, found);

    for (std::size_t first = 0, size = 0, count = rows.rows; first < count && found.input == none;
         first += size) {
        size = layout.begin(call, first, count - first);
        typename row_stages<Frame, Layout>::waiting_values waiting;
        each(std::make_integer_sequence<int, Frame::passes>{},
             [&]<int Pass>(index<Pass>) XLOSS_INLINE_LAMBDA {
                 stages.template run<Pass>(call, layout, first, size, waiting);
                 layout.template sweep<Pass>(call, first, size, waiting);
             });
        stages.template run<Frame::passes>(call, layout, first, size, waiting);
    }
    if (found.input == none || !layout.mixes_rows()) return found;
    auto again = rows;  // to find the row
    again.unweighted = false;
    return run_blocks<Frame, Layout>(again);
}

/// The fused kernel of a program. The width alone picks the layout, so a row's result does not depend on
/// the rows around it.
template <class Program, class T, class... Ports>
offence run_kernel(const chunk<T>& rows) {
#if defined(__CUDA_ARCH__)  // nvcc's pass for the device refuses the host's vector types
    return {};
#else
    using typed = frame<Program, T, Ports...>;
    if (rows.width >= narrow_limit) return run_blocks<typed, along_rows<typed>>(rows);
    if constexpr (!Program::value.needs.two_classes) {
        if (rows.width == 1) return run_blocks<typed, across_rows<typed, true>>(rows);
    }
    return run_blocks<typed, across_rows<typed, false>>(rows);
#endif
}

}  // namespace xloss::detail::XLOSS_ISA
