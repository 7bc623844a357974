#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>
#include <utility>

#include <xloss/kernel/columnar.hpp>
#include <xloss/kernel/flat.hpp>
#include <xloss/kernel/wide.hpp>

// A kernel picks a layout by the width and the strides, and takes a chunk through the program's steps, a
// block of rows at a time. Each step covers the whole block before the next begins, so the processor always
// has independent rows to overlap. Only the functions of this file name the formula.

namespace xloss::detail::XLOSS_ISA {

/// The inputs that must lie in [0, 1], among those with a number for each element or among the others.
constexpr input_set checked_inputs(const program& p, bool per_element) {
    input_set set = 0;
    for (int input = 0; input < p.input_count; ++input) {
        if (p.range_checks[input] != none && p.per_element[input] == per_element)
            set |= input_set{1} << input;
    }
    return set;
}

constexpr bool reads_row_inputs(const program& p) {
    for (int id = 0; id < p.code.size; ++id) {
        if (p.code[id].code == op::row_input) return true;
    }
    return false;
}

/// The bytes of stack that a kernel's buffers may take: what is left if every instruction spills a register.
constexpr std::size_t stack_budget(const program& p) {
    const std::size_t spills = p.schedule.instructions * sizeof(simd::lanes<float>);
    return std::max(spills, stack_bytes::blocks_and_spills) - spills;
}

/// The loop over the blocks of a chunk, in one layout.
template <class P, class T, class Layout, class Gathers = statements<P, section::gathers>,
          class Stages = std::make_integer_sequence<int, P::value.schedule.stages>,
          class Passes = passes_of<P, T>>
struct block_loop;

template <class P, class T, class Layout, class... Gathers, int... Stages, class... Passes>
struct block_loop<P, T, Layout, mp::mp_list<Gathers...>, indices<Stages...>, mp::mp_list<Passes...>> {
    [[gnu::noinline]] static bad_element run(const chunk<T>& rows) {
        constexpr const program& p = P::value;
        static constexpr kernel_shape shape{p.schedule.stages,
                                            p.schedule.passes,
                                            std::size_t{p.schedule.scratch_size},
                                            std::size_t{p.schedule.reduction_places},
                                            narrow_limit(p),
                                            p.flat};
        using row_spills = row_spill<T>[std::max(p.schedule.row_places, 1)];
        constexpr std::size_t budget = stack_budget(p),
                              left = sizeof(row_spills) <= budget ? budget - sizeof(row_spills) : budget;
        simd::local<row_spills, budget> row_storage;
        simd::local<typename Layout::template memory<shape.scratch_size, Passes...>, left> block_storage;
        row_spill<T>* const spills = *row_storage;
        Layout layout(rows, shape, *block_storage, spills);

        // Without row inputs or weights, the first row step gives every row the same values. No block is
        // larger than the first, so it runs for that one alone.
        constexpr bool may_start_alike = !reads_row_inputs(p) && sizeof...(Stages) != 0;
        for (std::size_t first = 0, size = 0; first < rows.rows && layout.found.input == none;
             first += size) {
            size = layout.open(first, rows.rows - first);
            (layout.template gather<Gathers::a>(static_cast<const T*>(rows.inputs[Gathers::b].data) + first,
                                                spills[Gathers::index].data),
             ...);
            if (!may_start_alike || !rows.unweighted || first == 0)
                row_step<statements<P, section::row_step, 0>>(rows, first, layout.padded_rows(), spills);
            (run_stage<Stages>(layout, rows, first, size, spills), ...);
            layout.close();
        }
        if (rows.is_past_cache()) simd::non_temporal_fence();
        return layout.found;
    }

private:
    /// A stage's passes, and the row step after them.
    template <int Stage>
    static XLOSS_INLINE void run_stage(Layout& layout, const chunk<T>& rows, std::size_t first,
                                       [[maybe_unused]] std::size_t size, row_spill<T>* spills) {
        bool skipped = false;
        using sums = statements<P, section::conditions, Stage>;
        if constexpr (!mp::mp_empty<sums>::value)
            skipped = skip_stage(sums{}, rows.weights + first, size, spills);
        if (!skipped)
            layout.run_stage(passes_of<P, T, P::value.schedule.first_pass[Stage],
                                       P::value.schedule.first_pass[Stage + 1]>{});
        row_step<statements<P, section::row_step, Stage + 1>>(rows, first, layout.padded_rows(), spills);
    }

    template <class Statements>
    static XLOSS_INLINE void row_step(const chunk<T>& rows, std::size_t first, std::size_t size,
                                      row_spill<T>* spills) {
        if constexpr (!mp::mp_empty<Statements>::value)
            run_row_step<Statements, P::parameter_count>(rows, first, size, spills);
    }
};

/// The block loop at width 1, where `step` is the whole program. All formulas with the same arrays share it.
template <class Layout, class T, class Block = decltype(Layout::block)>
[[gnu::noinline]] bad_element width_1_loop(const chunk<T>& rows,
                                           void (*step)(const chunk<T>&, const Block&)) {
    simd::local<typename Layout::template memory<0>, stack_bytes::blocks_and_spills / 2> storage;
    Layout layout(rows, {}, *storage, nullptr);
    for (std::size_t first = 0, size = 0; first < rows.rows && layout.found.input == none; first += size) {
        size = layout.open(first, rows.rows - first);
        step(rows, layout.block);
        layout.close();
    }
    return layout.found;
}

template <class P, class T, class... Ports, int... Input>
auto frame_for(indices<Input...>)
    -> frame<T, std::conditional_t<P::value.per_element[Input], Ports, port<void>>...>;

/// The fused kernel of a program. The formula and the width alone decide the order of a row's sums, so its
/// result depends neither on the rows around it, nor on the strides, nor on which gradients are wanted.
template <class Program, class T, class... Ports>
bad_element run_kernel(const chunk<T>& rows) {
#if defined(__CUDA_ARCH__)  // nvcc's pass for the device refuses the host's vector types
    return {};
#else
    constexpr const program& p = Program::value;
    if constexpr (p.assumed.wanted) {
        if (Program::picks_specialised(rows.parameters))
            return run_kernel<typename Program::specialised, T, Ports...>(rows);
    }
    if constexpr (constexpr input_set numbers = checked_inputs(p, false); numbers != 0) {
        if (const bad_element found = check_row_inputs(rows, numbers); found.input != none) return found;
    }
    using arrays =
        decltype(frame_for<Program, T, Ports...>(std::make_integer_sequence<int, sizeof...(Ports)>{}));
    constexpr input_set checked = checked_inputs(p, true);
    // One loop for the whole program is the quicker, unless it would be a long one.
    if constexpr (!p.needs.two_classes && !(p.flat && p.schedule.passes > 1)) {
        using V = simd::lanes<T, (p.schedule.passes > 1 ? 2 : unroll_of<Program, T, 0>)>;
        if (!p.has_columns || rows.width == 1) {
            return width_1_loop<flat_layout<arrays, checked>>(
                rows,
                run_width_1<statements<Program, section::width_1>, V, Program::parameter_count, arrays, T>);
        }
    }
    if constexpr (p.has_columns) {
        using wide = wide_layout<arrays, checked, p.schedule.cross_stage, p.schedule.costly_passes == 0>;
        if (!rows.columnar && rows.width >= narrow_limit(p)) return block_loop<Program, T, wide>::run(rows);
        if constexpr (p.flat) {
            if (!rows.columnar) return block_loop<Program, T, flat_layout<arrays, checked>>::run(rows);
        }
        return block_loop<Program, T, columnar_layout<arrays, checked, p.schedule.cross_stage>>::run(rows);
    }
    __builtin_unreachable();
#endif
}

}  // namespace xloss::detail::XLOSS_ISA
