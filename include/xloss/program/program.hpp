#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <xloss/program/differentiate.hpp>
#include <xloss/program/hessian.hpp>
#include <xloss/program/lower.hpp>
#include <xloss/program/rewrite.hpp>
#include <xloss/program/schedule.hpp>

namespace xloss::detail {

/// A formula's value, its gradients and its input checks, ready for a kernel.
struct program {
    graph code;
    program_schedule schedule;
    demands needs;
    assumptions assumed;
    bool plain = false;  ///< whether the value is a plain mean or sum of elements

    bool flat = false;  ///< whether it is plain and reads no number a row, so that rows may lie end to end
    bool has_long_value = false;  ///< whether the value takes an exponential or a logarithm of each element
    bool has_columns = true;      ///< if not, a kernel takes its rows to have width 1
    bool lacks_second_derivative = false;  ///< whether a Hessian that it has is therefore wrong

    int input_count = 0;
    bool per_element[max_inputs]{};  ///< by input

    int value = none;
    int gradients[max_inputs]{};  ///< by input; `none` where not wanted

    /// By input: 0, or an element of the row that is outside [0, 1]; `none` where any number will do. The
    /// schedule leaves them out, for a kernel may have a quicker way to check.
    int range_checks[max_inputs]{};

    /// Schedules the value, the gradients, and whatever else is marked as needed.
    constexpr void build_schedule() {
        if (value != none) schedule.need(value);
        for (int i = 0; i < input_count; ++i) {
            if (range_checks[i] != none && per_element[i]) schedule.stages = std::max(schedule.stages, 1);
            if (gradients[i] != none) schedule.need(gradients[i], per_element[i]);
        }
        schedule.build(code);
    }
};

/// Whether the row instruction `id` is a linear function of sums over independent elements. What is shared by
/// rows may be any function of those.
constexpr bool is_plain(const graph& code, int id) {
    const instruction& inst = code[id];
    const auto [a, b, c] = inst.operands;
    if (crosses_rows(inst.code) || (inst.rows < grain::row && inst.phase + inst.round != 0))
        return std::all_of(inst.operands, inst.operands + 3,
                           [&](int x) { return x == none || is_plain(code, x); });
    if (inst.stage == 0) return true;
    switch (inst.code) {
        case op::sum: return inst.stage == 1;
        case op::negate: return is_plain(code, a);
        case op::add:
        case op::subtract: return is_plain(code, a) && is_plain(code, b);
        case op::multiply:
            return (code[a].stage == 0 && is_plain(code, b)) || (code[b].stage == 0 && is_plain(code, a));
        case op::divide: return code[b].stage == 0 && is_plain(code, a);
        default: return false;
    }
}

/// Whether the instruction `id` depends on a long one that has a result for each element.
constexpr bool needs_long_instruction(const graph& code, int id) {
    bool needed[max_instructions]{};
    for (needed[id] = true; id >= 0; --id) {
        if (!needed[id]) continue;
        if (is_long(code[id].code) && code[id].per_element) return true;
        for (const int operand : code[id].operands) {
            if (operand != none) needed[operand] = true;
        }
    }
    return false;
}

/// 0 if the row of `x` lies in [0, 1], and otherwise an element that does not.
constexpr int outside_unit_interval(graph& code, int x) {
    const int highest = code.emit(op::nanmax, x);
    const int lowest = code.emit(op::negate, code.emit(op::nanmax, code.emit(op::negate, x)));
    return code.emit(op::select, code.emit(op::less, code.literal(1), highest), highest,
                     code.emit(op::smaller, lowest, code.literal(0)));
}

/// An input. To a kernel a Hessian is the gradient of one more input, which it does not read.
struct input_role {
    const char* name = nullptr;
    kind holds = kind::real;
    bool per_element = false;
    bool wanted = false;
    bool is_taped = wanted;  ///< whether its gradient or its Hessian is wanted
    int hessian_of = none;
};

using lowering_function = subformula (*)(lowering&, scope&);

/// A formula's program, but for its schedule. Instruction i is input i.
///
/// Where examples depend on each other, one of weight 0 is still live. So the weight is then part of the
/// program, and a kernel's seed only scales the gradients at the very end.
constexpr program differentiate(lowering_function lower, form whole, const input_role* inputs, int count,
                                bool specialised) {
    program result;
    lowering state;
    state.assumed.allowed = specialised;
    graph& code = state.instructions;
    for (int i = 0; i < count; ++i) {
        const input_role& role = inputs[i];
        const int value =
            code.leaf(role.per_element ? op::element_input : op::row_input, i, grain_of(role.holds));
        const tape_node leaf{value, role.per_element};
        const int tape_index = role.is_taped ? state.derivatives.record(leaf) : none;
        state.inputs[i] = {role.name, role.holds, {value, tape_index, role.per_element}};
        if (role.holds == kind::label) code.labels |= std::uint64_t{1} << i;
    }
    scope top{.top = true};
    const subformula root = lower(state, top);
    const bool coupled = whole.couples_examples();
    const int seed = code.leaf(coupled ? op::weight : op::seed, 0, whole.example());
    differentiator backward(code, state.derivatives, root.tape_index, seed);

    result.needs = state.needs;
    result.assumed = state.assumed;
    result.value = code.number(root.value);
    result.flat = result.plain = !state.needs.classes && code.labels == 0 && is_plain(code, result.value);
    result.has_long_value = needs_long_instruction(code, result.value);
    if (coupled)
        result.value =
            code.emit(op::select, seed, code.emit(op::multiply, seed, result.value), code.literal(0));
    result.input_count = count;
    for (int i = 0; i < count; ++i) {
        const subformula& input = state.inputs[i].lowered;
        const int scale = coupled ? code.leaf(op::seed, 0, grain::batch) : none;
        result.gradients[i] = inputs[i].wanted ? backward.gradient(input.tape_index, scale) : none;
        result.per_element[i] = inputs[i].per_element;
        result.flat &= inputs[i].per_element || inputs[i].holds == kind::scalar;

        const bool checked = inputs[i].holds == kind::probs || state.needs.unit_interval[i];
        result.range_checks[i] = checked ? outside_unit_interval(code, input.value) : none;
    }
    for (int i = 0; i < count; ++i) {
        if (inputs[i].hessian_of == none) continue;
        hessian_diagonal second(code, state.derivatives, backward,
                                state.inputs[inputs[i].hessian_of].lowered.tape_index);
        result.gradients[i] = second.instruction();
        result.lacks_second_derivative |= second.is_incomplete();
    }
    result.flat &= !whole.reduces_groups && !whole.reduces_batch;
    result.code = code;
    return result;
}

constexpr program scheduled(program code) {
    code.build_schedule();
    return code;
}

/// The inputs of a kernel: those of its formula, and then one for each Hessian.
template <class F, class Wanted>
using kernel_inputs = mp::mp_append<inputs_of<F>, mp::mp_copy_if<Wanted, is_hessian>>;

template <class F>
constexpr subformula lower_twice(lowering& state, scope& top) {
    state.rewrites_twice = rewrite<mp::mp_first<mp::mp_list<lowering, F>>, taping::twice>;
    return lowered<F, taping::twice>::in(state, top);
}

/// What lowers `F` for the derivatives in a list.
template <class F, class Wanted>
constexpr lowering_function lowering_for() {
    if constexpr (mp::mp_any_of<Wanted, is_hessian>::value) {
        return lower_twice<F>;
    } else {
        return lowered<F, (mp::mp_empty<Wanted>::value ? taping::off : taping::once)>::in;
    }
}

template <class Inputs, class Wanted>
struct input_roles;

template <class... Inputs, class Wanted>
struct input_roles<mp::mp_list<Inputs...>, Wanted> {
    static_assert(sizeof...(Inputs) <= max_inputs,
                  "a formula reads at most 32 inputs: split it into several losses");

    static constexpr int input_count = sizeof...(Inputs);

    template <class Input>
    static constexpr input_role role_of() {
        if constexpr (is_hessian<Input>::value) {
            using of = typename Input::of;
            return {of::text, kind::real, of::per_element,
                    false,    false,      mp::mp_find<mp::mp_list<Inputs...>, of>::value};
        } else {
            constexpr bool wanted = mp::mp_contains<Wanted, Input>::value;
            return {Input::text, Input::holds, Input::per_element, wanted,
                    wanted || mp::mp_contains<Wanted, hessian_of<Input>>::value};
        }
    }

    static constexpr input_role inputs[] = {role_of<Inputs>()...};
};

/// The program of formula `F` with the gradients of the inputs in the list `Wanted`. Inputs are numbered
/// in the order of `inputs_of<F>`, and parameters in the order of `F::numbers`. It is right for any
/// parameters, unless it is `Specialised`: then it is quicker, and right for those that meet its assumptions.
template <formula F, class Wanted, bool Specialised = false>
struct compiled : input_roles<kernel_inputs<F, Wanted>, Wanted> {
    static constexpr std::size_t parameter_count = F::count;

    // These are two constants, because clang limits the statements that each may take.
    static constexpr program unscheduled =
        differentiate(lowering_for<F, Wanted>(), {}, compiled::inputs, compiled::input_count, Specialised);
    static constexpr program value = scheduled(unscheduled);

    /// The specialised program if a rewrite asked for one, and otherwise this one.
    using specialised = compiled<F, Wanted, Specialised || value.assumed.wanted>;

    /// Whether a call with these parameters runs `specialised`.
    static bool picks_specialised(const double* parameters) {
        return value.assumed.wanted && specialised::value.assumed.hold_for(parameters);
    }
};

}  // namespace xloss::detail
