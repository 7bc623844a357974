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
// assignment form, with its loads and stores. The list is a type that names no formula, so a compiler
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

/// The kinds of step. A schedule alternates between the first two, and the third is all of it at once.
enum class step_kind : std::uint8_t {
    row,      ///< the row instructions of a stage
    pass,     ///< a pass over the elements
    width_1,  ///< the whole program, for rows of one element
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
    reduce_product,  ///< a sum of `a`, which is `b` times `c`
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

/// A register is numbered as twice the position of the statement that fills it, plus one for a condition.
constexpr bool holds_condition(int reg) { return reg % 2 != 0; }

template <op Code, std::uint64_t Literal, double (*Function)(double, double, double)>
struct arithmetic_statement;

template <action Does, op Code, int Index>
struct io_statement;

/// `Result = Code(A, B, C)`, or a load or a store.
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

/// Generates the statements of one step as plain values.
class code_generator {
public:
    struct {
        action does;
        op code;
        int index, result, a, b, c;
        std::uint64_t literal;
        double (*function)(double, double, double);
    } list[3 * max_instructions]{};
    int size = 0;

    constexpr code_generator(const program& p, step_kind kind, int number) {
        switch (kind) {
            case step_kind::row: generate_row_step(p, number); break;
            case step_kind::pass: generate_pass(p, number); break;
            case step_kind::width_1: generate_width_1(p); break;
        }
    }

private:
    constexpr void generate_row_step(const program& p, int stage) {
        const program_schedule& schedule = p.schedule;
        const int last = schedule.stages;
        bool has_effect = stage == last;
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
                is_new || is_at_hand(inst.code) ? define(p, id) : load(p, action::read_row_value, id);
            }
        }
        if (stage == last) write_results(p);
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
            if (schedule.reduces(p.code, id, pass)) reduce(p, id);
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
        op code = inst.code;
        if (code == op::select && p.code.is_literal(c, 0)) {
            code = op::keep;
        } else if (code == op::select && p.code.is_literal(b, 0)) {
            code = op::drop;
            b = c;
        }
        result = append(action::compute, code, 0, register_of_[a], b == none ? none : register_of_[b],
                        c == none ? none : register_of_[c]);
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

    constexpr void reduce(const program& p, int id) {
        const op code = p.code[id].code;
        const int term = p.code[id].operands[0], place = p.schedule.uses[id].place;
        const int* const factors = p.code[term].operands;
        if (code == op::sum && p.code[term].code == op::multiply) {
            append(action::reduce_product, code, place, register_of_[term], register_of_[factors[0]],
                   register_of_[factors[1]]);
        } else {
            append(action::reduce, code, place, register_of_[term]);
        }
    }

    constexpr void write_gradients(const program& p, bool per_element) {
        for (int input = 0; input < p.input_count; ++input) {
            if (p.gradients[input] != none && p.per_element[input] == per_element)
                store(per_element ? action::write_gradient : action::write_row_gradient, input,
                      p.gradients[input]);
        }
    }

    constexpr void write_results(const program& p) {
        store(action::write_value, 0, p.value);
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

template <class P, step_kind Kind, int Number>
struct step_code {
    static constexpr code_generator code{P::value, Kind, Number};

    template <int... I>
    static auto spell(indices<I...>)
        -> mp::mp_list<statement<code.list[I].does, code.list[I].code, code.list[I].index,
                                 code.list[I].result, code.list[I].a, code.list[I].b, code.list[I].c,
                                 code.list[I].literal, code.list[I].function>...>;
    using type = decltype(spell(std::make_integer_sequence<int, code.size>{}));
};

/// The statements of one step of the program `P`, as an `mp_list`.
template <class P, step_kind Kind, int Number = 0>
using statements = typename step_code<P, Kind, Number>::type;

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
using reductions_in = those_that<Statements, action::reduce, action::reduce_product>;

template <class Statements>
using broadcasts_in = those_that<Statements, action::read_row_value, action::read_uniform_value>;

/// The size of an array that has room for the places of these statements.
template <class... S>
inline constexpr auto places_in = static_cast<std::size_t>(std::max({0, int{S::index}...}) + 1);

/// The instructions that a kernel must know of beside the statements.
enum class group : std::uint8_t {
    gathers,     ///< the elements that labels pick, which it spills before the first step
    shifts,      ///< the maxima that it tests for being finite before a pass
    reductions,  ///< the results of a pass
};

struct id_list {
    int ids[max_instructions]{};
    int size = 0;

    constexpr id_list(const program& p, group which, int pass) {
        for (int id = 0; id < p.code.size; ++id) {
            if (!p.schedule.uses[id].needed) continue;
            const op code = p.code[id].code;
            if (which == group::gathers  ? code == op::gather
                : which == group::shifts ? code == op::nanmax && p.schedule.is_shift_for(p.code, id, pass)
                                         : p.schedule.reduces(p.code, id, pass))
                ids[size++] = id;
        }
    }
};

template <class P, group Which, int Pass>
struct members_impl {
    static constexpr id_list list{P::value, Which, Pass};
    template <int... I>
    static indices<list.ids[I]...> ids(indices<I...>);
    template <int... I>
    static indices<P::value.schedule.uses[list.ids[I]].place...> places(indices<I...>);
    using all = std::make_integer_sequence<int, list.size>;
};

/// The ids of a group's instructions, and the places that they are spilled to.
template <class P, group Which, int Pass = 0, class Group = members_impl<P, Which, Pass>>
using members = decltype(Group::ids(typename Group::all{}));
template <class P, group Which, int Pass = 0, class Group = members_impl<P, Which, Pass>>
using places_of = decltype(Group::places(typename Group::all{}));

/// Spills the element of the input `Input` in the column that the input `Label` names.
template <int Input, int Label, int Place>
struct gather_statement {
    enum : int { input = Input, label = Label, place = Place };
};

template <class P, int... Ids>
auto gather_statements(indices<Ids...>) -> mp::mp_list<
    gather_statement<P::value.code[Ids].index, P::value.code[P::value.code[Ids].operands[0]].index,
                     P::value.schedule.uses[Ids].place>...>;

template <class P>
using gathers_of = decltype(gather_statements<P>(members<P, group::gathers>{}));

}  // namespace xloss::detail
