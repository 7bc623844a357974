#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <xloss/program/program.hpp>
#include <xloss/support/inline.hpp>

// Code generation. Each step of a schedule becomes a list of statements: straight-line code in static single
// assignment (SSA) form, with its loads and stores. The list is a type that names no formula, so a compiler
// instantiates a statement, or a whole step, once for all the formulas that have it.

namespace xloss::detail {

template <int N>
using index = std::integral_constant<int, N>;

template <int... N>
using indices = std::integer_sequence<int, N...>;

/// Calls `f(index<N>{})` for each N, in order.
template <int... N, class F>
XLOSS_PORTABLE void each(indices<N...> /*list*/, [[maybe_unused]] F&& f) {
    (f(index<N>{}), ...);
}

/// The parts of a program that a kernel asks for. A schedule's steps are the first two, in turn.
enum class section : std::uint8_t {
    row_step,  ///< the row instructions of a stage
    pass,      ///< a pass over the elements
    width_1,   ///< the whole program as one step, for rows of one element

    // These are lists that a kernel acts on itself. Each statement's `index` is the place of a row value.
    gathers,     ///< to fill first, with the element of the input `a` in the column that the input `b` names
    shifts,      ///< the maxima that must be finite for a pass's unrolled loop
    conditions,  ///< the sums of a stage that may be skipped, each with the place `a` of its condition
};

/// What a statement does. Its `index` is the number of an input or a parameter, or the place of a spill.
enum class action : std::uint8_t {
    compute,
    divide_by_width,  ///< once a row, where a kernel may skip it at width 1
    read_leaf,
    read_row_value,
    read_uniform_value,  ///< a spilled row value that depends neither on the seed nor on a reduction
    read_scratch,
    spill_row_value,
    spill_to_scratch,
    reduce,
    write_gradient,
    write_row_gradient,
    write_range_check,
    write_value,
};

/// Whether a kernel needs a statement's index as a constant: an input has its own types, and a place in the
/// scratch its own kind of memory. Statements that differ in any other index share their code.
constexpr bool has_typed_index(action does, op code) {
    return code == op::element_input || code == op::row_input || does == action::read_scratch ||
           does == action::spill_to_scratch || does == action::write_gradient ||
           does == action::write_row_gradient;
}

template <op Code, std::uint64_t Literal, double (*Function)(double, double, double)>
struct arithmetic_statement;

template <action Does, op Code, int Index>
struct io_statement;

/// `Result = Code(A, B, C)`, or a load or a store. A register is numbered as twice the position of the
/// statement that fills it, plus one if it holds a condition.
template <action Does, op Code, int Index, int Result, int A, int B, int C, std::uint64_t Literal,
          double (*Function)(double, double, double)>
struct statement {
    static constexpr action does = Does;
    static constexpr op code = Code;
    // An operand that the statement lacks is another of its registers, which it ignores.
    enum : int { index = Index, result = Result, a = A == none ? Result : A };
    enum : int { b = B == none ? int{a} : B, c = C == none ? int{a} : C };

    /// What runs it. If the maximum is known to be finite, a max shift is a plain subtraction.
    template <bool FiniteShifts>
    using runner = std::conditional_t<
        Does == action::compute,
        arithmetic_statement<FiniteShifts && Code == op::max_shift ? op::subtract : Code, Literal, Function>,
        io_statement<Does, Code, has_typed_index(Does, Code) ? Index : 0>>;
};

/// A `statement` as a plain value.
struct statement_fields {
    action does;
    op code;
    int index, result, a, b, c;
    std::uint64_t literal;
    double (*function)(double, double, double);
};

/// Writes the statements of one section to a list.
class code_generator {
public:
    statement_fields* list;
    int size = 0;

    constexpr code_generator(const program& p, section which, int number, statement_fields* to) : list(to) {
        switch (which) {
            case section::row_step: generate_row_step(p, number); break;
            case section::pass: generate_pass(p, number); break;
            case section::width_1: generate_width_1(p); break;
            default: list_row_values(p, which, number);
        }
    }

private:
    /// A step that neither spills nor writes anything comes out empty.
    constexpr void generate_row_step(const program& p, int stage) {
        const program_schedule& schedule = p.schedule;
        bool has_effect = stage == schedule.stages;
        for (int id = 0; id < p.code.size; ++id) {
            const program_schedule::use& use = schedule.uses[id];
            if (!use.needed || p.code[id].per_element) continue;
            const instruction& inst = p.code[id];
            const bool in_memory = inst.code == op::gather || is_reduction(inst.code);
            const bool is_new = inst.stage == stage && !in_memory;
            if (is_new && use.spilled) {
                define(p, id);
                store(action::spill_row_value, use.place, id);
                has_effect = true;
            } else if (schedule.read_in(id, stage)) {
                const bool was_spilled = in_memory || (!is_new && !is_leaf(inst.code));
                was_spilled ? load(p, action::read_row_value, id) : define(p, id);
            }
        }
        if (stage == schedule.stages) write_results(p);
        if (!has_effect) size = 0;
    }

    constexpr void generate_pass(const program& p, int pass) {
        const program_schedule& schedule = p.schedule;
        for (int id = 0; id < p.code.size; ++id) {
            if (!schedule.in_pass(id, pass)) continue;
            const instruction& inst = p.code[id];
            if (!inst.per_element && inst.code != op::literal) {
                load(p, inst.seeded || inst.stage != 0 ? action::read_row_value : action::read_uniform_value,
                     id);
            } else {
                schedule.is_reloaded(id, pass) ? load(p, action::read_scratch, id) : define(p, id);
            }
        }
        // Stores come last, since the scratch and the gradients may lie where the pass reads.
        for (int id = 0; id < p.code.size; ++id) {
            if (!schedule.uses[id].needed) continue;
            if (schedule.is_spilled_in(p.code, id, pass))
                store(action::spill_to_scratch, schedule.uses[id].place, id);
            if (schedule.reduces(p.code, id, pass))
                append(action::reduce, p.code[id].code, schedule.uses[id].place,
                       register_of_[p.code[id].operands[0]]);
        }
        if (pass == schedule.passes - 1) write_gradients(p, true);
    }

    /// With one element a row, the whole program is one step and needs no spills.
    constexpr void generate_width_1(const program& p) {
        for (int id = 0; id < p.code.size; ++id) {
            if (!p.schedule.uses[id].needed) continue;
            const instruction& inst = p.code[id];
            if (inst.code == op::gather) {
                register_of_[id] = append(action::read_leaf, op::element_input, inst.index);
            } else if (inst.code == op::width || inst.code == op::column) {
                register_of_[id] = literal(inst.code == op::width ? 1 : 0);
            } else if (inst.code == op::divide && p.code[inst.operands[1]].code == op::width) {
                register_of_[id] = register_of_[inst.operands[0]];
            } else if (is_reduction(inst.code)) {
                const int start = literal(inst.code == op::sum ? 0 : -infinity);
                register_of_[id] =
                    append(action::compute, inst.code, 0, start, register_of_[inst.operands[0]]);
            } else {
                define(p, id);
            }
        }
        write_gradients(p, true);
        write_results(p);
    }

    constexpr void list_row_values(const program& p, section which, int number) {
        const graph& code = p.code;
        const program_schedule& schedule = p.schedule;
        if (which == section::conditions && !schedule.is_conditional(code, number)) return;
        for (int id = 0; id < code.size; ++id) {
            if (!schedule.uses[id].needed) continue;
            const instruction& inst = code[id];
            const int place = schedule.uses[id].place, operand = inst.operands[0];
            if (which == section::gathers && inst.code == op::gather)
                append(action::spill_row_value, inst.code, place, inst.index, code[operand].index);
            if (which == section::shifts && (inst.code == op::nanmax || inst.code == op::row_input) &&
                schedule.is_shift_for(code, id, number))
                append(action::read_row_value, inst.code, place);
            if (which == section::conditions && inst.code == op::sum && inst.stage == number + 1)
                append(action::spill_row_value, inst.code, place,
                       schedule.uses[code[operand].operands[0]].place);
        }
    }

    /// Computes an instruction from the registers of its operands, or reads a leaf.
    constexpr void define(const program& p, int id) {
        const instruction& inst = p.code[id];
        int &result = register_of_[id], a = inst.operands[0], b = inst.operands[1], c = inst.operands[2];
        if (is_leaf(inst.code)) {
            result = inst.code == op::literal ? literal(inst.value)
                                              : append(action::read_leaf, inst.code, inst.index);
            return;
        }
        if (inst.code == op::divide && !inst.per_element && p.code[b].code == op::width) {
            result = append(action::divide_by_width, op::divide, 0, register_of_[a]);
            return;
        }
        // A choice between a value and 0 is a single bitwise instruction.
        const bool keeps = inst.code == op::select && p.code.is_literal(c, 0);
        const bool drops = inst.code == op::select && !keeps && p.code.is_literal(b, 0);
        const auto reg = [&](int operand) { return operand == none ? none : register_of_[operand]; };
        result = append(action::compute,
                        keeps   ? op::keep
                        : drops ? op::drop
                                : inst.code,
                        0, reg(a), reg(drops ? c : b), reg(c));
        list[size - 1].function = inst.function;
    }

    constexpr int literal(double value) {
        const int result = append(action::compute, op::literal, 0);
        list[size - 1].literal = std::bit_cast<std::uint64_t>(value);
        return result;
    }

    constexpr void load(const program& p, action how, int id) {
        register_of_[id] = append(how, op::literal, p.schedule.uses[id].place);
        if (is_condition(p.code[id].code)) list[size - 1].result = ++register_of_[id];
    }

    constexpr void store(action how, int place, int id) { append(how, op::literal, place, register_of_[id]); }

    constexpr void write_gradients(const program& p, bool per_element) {
        for (int input = 0; input < p.input_count; ++input) {
            if (p.gradients[input] != none && p.per_element[input] == per_element)
                store(per_element ? action::write_gradient : action::write_row_gradient, input,
                      p.gradients[input]);
        }
    }

    constexpr void write_results(const program& p) {
        if (p.value != none) store(action::write_value, 0, p.value);
        write_gradients(p, false);
        for (int input = 0; input < p.input_count; ++input) {
            if (const int check = p.range_checks[input]; check != none && p.schedule.uses[check].needed)
                store(action::write_range_check, input, check);
        }
    }

    /// Adds a statement, and returns its register.
    constexpr int append(action does, op code, int number, int a = none, int b = none, int c = none) {
        const int result = 2 * size + (is_condition(code) ? 1 : 0);
        list[size++] = {does, code, number, result, a, b, c, 0, nullptr};
        return result;
    }

    int register_of_[max_instructions]{};
};

/// The first `Size` elements of a constant array. Each template argument is a constant expression of its own,
/// for which nvcc copies the whole of any constant that it reads, and keeps the copy. So those read this.
template <class T, int Size>
struct first_elements {
    T at[static_cast<std::size_t>(Size) + 1]{};

    constexpr explicit first_elements(const T* all) {
        for (int i = 0; i < Size; ++i) at[i] = all[i];
    }
};

/// A section's statements, of which there are at most `Capacity`. Room for the largest program would cost
/// nvcc 20 MB a section.
template <std::size_t Capacity>
struct section_code {
    statement_fields list[Capacity]{};
    int size;

    constexpr section_code(const program& p, section which, int number)
        : size(code_generator(p, which, number, list).size) {}
};

/// An instruction gives at most three statements, and so does an input.
template <class P>
inline constexpr std::size_t most_statements =
    std::bit_ceil(3U * static_cast<unsigned>(P::value.code.size + P::value.input_count + 1));

template <class P, section Which, int Number>
struct step_code {
    static constexpr section_code<most_statements<P>> code{P::value, Which, Number};
    static constexpr first_elements<statement_fields, code.size> list{code.list};

    template <int... I>
    static auto spell(indices<I...>) -> mp::mp_list<
        statement<list.at[I].does, list.at[I].code, list.at[I].index, list.at[I].result, list.at[I].a,
                  list.at[I].b, list.at[I].c, list.at[I].literal, list.at[I].function>...>;
    using type = decltype(spell(std::make_integer_sequence<int, code.size>{}));
};

/// The statements of one section of the program `P`, as an `mp_list`.
template <class P, section Which, int Number = 0>
using statements = typename step_code<P, Which, Number>::type;

// This compiles much faster than `mp_filter`.
template <class Statements, action A, action B>
struct filter_by_action;
template <class... S, action A, action B>
struct filter_by_action<mp::mp_list<S...>, A, B> {
    using type =
        mp::mp_append<std::conditional_t<S::does == A || S::does == B, mp::mp_list<S>, mp::mp_list<>>...>;
};

/// Those of the `Statements` that do `A` or `B`.
template <class Statements, action A, action B = A>
using those_that = typename filter_by_action<Statements, A, B>::type;

template <class Statements>
using reductions_in = those_that<Statements, action::reduce>;

template <class Statements>
using broadcasts_in = those_that<Statements, action::read_row_value, action::read_uniform_value>;

/// The size of an array that has room for the places of these statements.
template <class... S>
inline constexpr auto places_in = static_cast<std::size_t>(std::max({0, int{S::index}...}) + 1);

}  // namespace xloss::detail
