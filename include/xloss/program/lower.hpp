#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <string_view>
#include <type_traits>
#include <utility>

#include <xloss/formula/define.hpp>
#include <xloss/formula/traits.hpp>
#include <xloss/program/assumptions.hpp>
#include <xloss/program/differentiate.hpp>
#include <xloss/program/graph.hpp>

// Lowering walks a formula's type, and builds a graph of instructions and a tape of derivatives. Both are
// plain constexpr values, so the later phases are ordinary functions.

namespace xloss::detail {

struct spelling;

/// A subformula that has been lowered.
struct subformula {
    int value = none;       ///< its instruction
    int tape_index = none;  ///< its place on the tape, if a wanted gradient flows through it
    bool per_element = false;
    const spelling* spelled = nullptr;  ///< if it is a function that the rewrites know
    bool overridden = false;            ///< whether a primitive has replaced the derivative of that function

    constexpr bool operator==(const subformula&) const = default;
};

/// How a subformula was written, for the rewrites. They see the body of a `let`, a cast or a primitive.
struct spelling {
    function is = function::other;
    subformula args[3];
    std::uint32_t contains = 0;  ///< this function, and those that lie under its arithmetic
    const spelling* older = nullptr;
};

/// What lowering records on the tape.
enum class taping : std::uint8_t {
    off,
    once,   ///< each primitive's partial derivatives
    twice,  ///< those, and how they vary
    inner,  ///< as `once`, within a partial derivative
};

/// What a formula asks of the arrays that it runs on.
struct demands {
    bool classes = false;
    bool two_classes = false;
    bool example_axes = false;
    std::size_t least_width = 0, most_width = SIZE_MAX;
    bool unit_interval[max_inputs]{};
};

/// All that lowering builds, and the state of the rewrites.
struct lowering {
    graph instructions;
    tape derivatives;
    demands needs;
    assumptions assumed;
    struct {
        std::string_view name;
        kind holds = kind::real;
        subformula lowered;
    } inputs[max_inputs]{};

    subformula (*rewrites)(lowering&, const subformula&) = nullptr;
    subformula (*rewrites_twice)(lowering&, const subformula&) = nullptr;
    bool in_derivative = false;
    bool has_rewrites = false;  ///< not every compiler can test that pointer at compile time
    bool verbatim = false;      ///< whether they are suspended
    bool saw_override = false;  ///< whether this rewrite has looked inside a primitive with a derivative

    int rewrite_budget = 400;  ///< the operations that they may still add; those in derivatives are free

    lowering() = default;
    lowering(const lowering&) = delete;
    lowering& operator=(const lowering&) = delete;
    constexpr ~lowering() {
        while (newest_ != nullptr) delete std::exchange(newest_, newest_->older);
    }

    constexpr void enable(subformula (*table)(lowering&, const subformula&)) {
        rewrites = table;
        has_rewrites = true;
    }

    /// Records that `result` was written as `is(args...)`.
    constexpr subformula spell(subformula result, function is, const subformula* args) {
        std::uint32_t contains = set_of(is);
        for (int i = 0; i < 3 && is_arithmetic(is); ++i)
            contains |= args[i].spelled ? args[i].spelled->contains : 0;
        result.spelled = newest_ = new spelling{is, {args[0], args[1], args[2]}, contains, newest_};
        result.overridden = is == function::stop_gradient;
        return result;
    }

    /// Puts a node on the tape whose edges lead to `args`.
    constexpr int record(tape_node next, const subformula* args) {
        for (int i = 0; i < 3; ++i) next.edges[i].to = args[i].tape_index;
        next.in_derivative = in_derivative;
        return derivatives.record(next);
    }

    /// The same for a function whose derivatives are unknown.
    constexpr int record_opaque(const subformula& result, const subformula* args) {
        const edge unknown{none, instructions.literal(1)};
        return record({result.value, result.per_element, {unknown, unknown, unknown}, true, true}, args);
    }

    constexpr void note(demand asked, int operand) {
        if (verbatim) return;
        if (asked == demand::classes) needs.classes = true;
        if (asked == demand::two_classes) needs.two_classes = true;
        if (asked == demand::example_axes) needs.example_axes = true;
        if (asked != demand::unit_interval) return;
        if (const op source = instructions[operand].code;
            source == op::element_input || source == op::row_input) {
            needs.unit_interval[instructions[operand].index] = true;
        }
    }

private:
    const spelling* newest_ = nullptr;
};

/// Not constexpr, so that reaching it ends the compilation with this name in the message.
inline void derivative_must_return_partials_with_one_for_each_argument() {}

/// What the leaves mean. In the user's formula a number is the next run-time parameter. In an op's own
/// formulas it is a literal, and a slot is one of the op's arguments.
struct scope {
    const double* literals = nullptr;
    const subformula* slots = nullptr;
    bool top = false;
    int numbers_read = 0;
};

/// One function of a primitive written on doubles: its value, or the derivative by argument `Partial`.
/// It is never inlined, so that every element goes through the same machine code. It is called for padding
/// lanes and masked rows too. So an exception becomes NaN, which shows only in a row that counts.
template <class Op, std::size_t Arity, int Partial>
[[gnu::noinline]] double call_primitive(double a, double b, double c) try {
    const double x[] = {a, b, c};
    return [&]<std::size_t... I>(std::index_sequence<I...>)->double {
        if constexpr (Partial == none) {
            return Op::value(x[I]...);
        } else {
            return detail::lift(Op::derivative(x[I]...)).numbers[Partial];
        }
    }
    (std::make_index_sequence<Arity>{});
} catch (const std::exception&) {
    return std::numeric_limits<double>::quiet_NaN();
}

/// Lowers the formula `F`, and records its derivatives on the way.
template <class F, taping Mode>
struct lowered;

// An op's own formulas. As constants they are built once, and not at each use, where they would count towards
// clang's limit on the statements that one constant may take.
template <class Op, class... Slots>
inline constexpr auto value_formula = detail::lift(Op::value(Slots{}...));
template <class Op, class... Slots>
inline constexpr auto derivative_formula = detail::lift(Op::derivative(Slots{}...));

/// Lowers an op's own formula on the op's arguments.
template <taping Mode, class Body>
constexpr subformula expand(lowering& state, const Body& body, const subformula* args) {
    scope inside{body.numbers.data(), args};
    return lowered<Body, Mode>::in(state, inside);
}

template <taping Mode, class Body>
constexpr void expand_partials(lowering& state, const Body& body, const subformula* args,
                               subformula* results) {
    expand_partials<Mode>(state, partials(body), args, results);
}

template <taping Mode, class... Partials>
constexpr void expand_partials(lowering& state, const node<partial_list, Partials...>& body,
                               const subformula* args, subformula* results) {
    const bool outer = std::exchange(state.assumed.closed, true);
    scope inside{body.numbers.data(), args};
    ((*results++ = lowered<Partials, Mode>::in(state, inside)), ...);
    state.assumed.closed = outer;
}

/// Puts an op's partial derivatives on the tape, so that a Hessian can differentiate them.
template <class Op, class... Slots>
constexpr void record_slopes(lowering& state, tape_node& recorded, const subformula* args) {
    const bool outer = std::exchange(state.in_derivative, true);
    subformula slopes[3];
    if constexpr (requires { Op::closed_derivative(Slots{}...); }) {
        expand_partials<taping::inner>(state, lift(Op::closed_derivative(Slots{}...)), args, slopes);
    } else if constexpr (has_code<Op> || has_formula<Op, Slots...>) {
        expand_partials<taping::inner>(state, derivative_formula<Op, Slots...>, args, slopes);
    } else {
        const subformula unknown{none,
                                 state.record_opaque({recorded.value, none, recorded.per_element}, args)};
        std::fill_n(slopes, sizeof...(Slots), unknown);
    }
    for (int i = 0; i < 3; ++i) recorded.edges[i].slope = slopes[i].tape_index;
    state.in_derivative = outer;
}

/// Whether a bare opcode loses a derivative that its arguments have. A condition has none, and nothing
/// depends on the shift of a softmax.
constexpr bool loses_derivative(op code, const subformula* args) {
    if (is_leaf(code) || is_condition(code) || code == op::round || code == op::nanmax) return false;
    return args[0].tape_index != none ||
           (code != op::copysign && (args[1].tape_index != none || args[2].tape_index != none));
}

/// Lowers `Op` as it is written, on arguments that are lowered already. `args` has room for three at least.
template <class Op, taping Mode, class... Slots>
constexpr subformula as_written(lowering& state, const subformula* args, mp::mp_list<Slots...> /*slots*/) {
    constexpr std::size_t arity = sizeof...(Slots);
    constexpr bool on_doubles = !has_code<Op> && !has_formula<Op, Slots...>;
    graph& code = state.instructions;
    const int a = args[0].value, b = args[1].value, c = args[2].value;

    constexpr bool own_derivative = [] {
        if constexpr (Mode != taping::off) return on_doubles || has_derivative<Op, Slots...>;
        return false;
    }();
    subformula result{.per_element = args[0].per_element || args[1].per_element || args[2].per_element};
    if constexpr (has_code<Op>) {
        result.value = code.emit(Op::code, a, b, c);
        result.per_element = varies_along_row(Op::code, result.per_element);
    } else if constexpr (on_doubles) {
        result.value = code.call(call_primitive<Op, arity, none>, a, b, c);
    } else {
        result = expand<(own_derivative ? taping::off : Mode)>(state, value_formula<Op, Slots...>, args);
    }

    if constexpr (own_derivative) {
        result.overridden = true;
        if (args[0].tape_index == none && args[1].tape_index == none && args[2].tape_index == none)
            return result;
        tape_node recorded{result.value, result.per_element};
        if constexpr (on_doubles) {
            [&]<int... I>(std::integer_sequence<int, I...>) {
                ((recorded.edges[I].partial = code.call(call_primitive<Op, arity, I>, a, b, c)), ...);
            }
            (std::make_integer_sequence<int, static_cast<int>(arity)>{});
        } else {
            subformula slopes[3];
            expand_partials<taping::off>(state, derivative_formula<Op, Slots...>, args, slopes);
            for (std::size_t i = 0; i < arity; ++i) {
                if (slopes[i].value == none) derivative_must_return_partials_with_one_for_each_argument();
                recorded.edges[i].partial = code.number(slopes[i].value);
            }
        }
        if constexpr (Mode == taping::twice) record_slopes<Op, Slots...>(state, recorded, args);
        result.tape_index = state.record(recorded, args);
    } else if constexpr (Mode == taping::inner && has_code<Op>) {
        if (Op::code == op::absorbing) return args[0];
        if (loses_derivative(Op::code, args)) result.tape_index = state.record_opaque(result, args);
    }
    return result;
}

/// Slots for an op whose formulas do not depend on its arguments' forms, so that one expansion serves all.
template <std::size_t Count>
using element_slots =
    mp::mp_apply<slots_for, mp::mp_repeat_c<mp::mp_list<node<slot<0, level::element, kind::real>>>, Count>>;

/// The stable form of a subformula. It is defined in `rewrite.hpp`, and compiled only if a formula calls for
/// it.
template <class State, taping Mode = taping::once>
constexpr subformula rewrite(State& state, const subformula& written);

/// Lowers `Op`, in its stable form if the rewrites know one.
template <class Op, taping Mode, class Slots>
constexpr subformula apply(lowering& state, const subformula* args, Slots slots) {
    if constexpr (requires { Op::demands; }) state.note(Op::demands, args[0].value);
    if constexpr (requires { Op::least_width; })
        state.needs.least_width = std::max(state.needs.least_width, Op::least_width);
    if constexpr (requires { Op::most_width; })
        state.needs.most_width = std::min(state.needs.most_width, Op::most_width);
    if constexpr (requires { Op::is; }) {
        // Naming `Op` keeps clang from instantiating the rewrites in every program.
        if constexpr (calls_for_rewrites(Op::is) && Mode != taping::inner)
            state.enable(rewrite<mp::mp_first<mp::mp_list<lowering, Op>>>);
        // Neither the op's own formulas nor those of a rewrite are rewritten.
        const bool nested = std::exchange(state.verbatim, true);
        subformula result = state.spell(as_written<Op, Mode>(state, args, slots), Op::is, args);
        if (!nested && state.has_rewrites)
            result = (Mode == taping::twice ? state.rewrites_twice : state.rewrites)(state, result);
        state.verbatim = nested;
        return result;
    } else {
        return as_written<Op, Mode>(state, args, slots);
    }
}

template <class Op, class... Args, taping Mode>
struct lowered<node<Op, Args...>, Mode> {
    static constexpr subformula in(lowering& state, [[maybe_unused]] scope& where) {
        const subformula args[] = {lowered<Args, Mode>::in(state, where)..., subformula{}, subformula{},
                                   subformula{}};
        if constexpr (has_code<Op>) {
            return apply<Op, Mode>(state, args, element_slots<sizeof...(Args)>{});
        } else {
            return apply<Op, Mode>(state, args, slots_for<Args...>{});
        }
    }
};

template <taping Mode>
struct lowered<numeral, Mode> {
    static constexpr subformula in(lowering& state, scope& where) {
        const int index = where.numbers_read++;
        graph& code = state.instructions;
        return {where.top ? code.leaf(op::parameter, index) : code.literal(where.literals[index])};
    }
};

template <named_leaf Named, taping Mode>
struct lowered<node<Named>, Mode> {
    static constexpr subformula in(lowering& state, scope& /*where*/) {
        const auto* found = state.inputs;
        while (found->name != Named::text || found->holds != Named::holds) ++found;
        return found->lowered;
    }
};

template <std::size_t Index, level Varies, kind Holds, grain Rows, taping Mode>
struct lowered<node<slot<Index, Varies, Holds, Rows>>, Mode> {
    static constexpr subformula in(lowering& /*state*/, scope& where) {
        if (Varies == level::absent) return {};
        subformula argument = where.slots[Index];
        if (Mode == taping::off) argument.tape_index = none;
        return argument;
    }
};

}  // namespace xloss::detail
