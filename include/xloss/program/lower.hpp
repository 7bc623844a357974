#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <string_view>
#include <type_traits>
#include <utility>

#include <xloss/formula/define.hpp>
#include <xloss/program/graph.hpp>
#include <xloss/program/tape.hpp>

// From a formula's type to instructions. Everything after this file works on plain values.

namespace xloss::detail {

inline constexpr int max_inputs = 32;

/// Not constexpr, so that reaching it ends the compilation with this name in the message.
inline void derivative_must_return_partials_with_one_for_each_argument() {}

/// A lowered formula: its instruction, and its tape entry if a wanted gradient flows through it.
struct term {
    int value = none;
    int entry = none;
};

/// What a formula asks of the arrays that it runs on.
struct demands {
    bool classes = false;
    bool two_classes = false;
    bool example_axes = false;
    bool unit_interval[max_inputs]{};
};

/// What lowering reads and builds.
struct lowering {
    graph instructions;
    tape derivatives;
    demands needs;
    struct {
        std::string_view name;
        kind holds = kind::real;
        term lowered;
    } inputs[max_inputs]{};

    constexpr void note(demand asked, int operand) {
        if (asked == demand::classes) needs.classes = true;
        if (asked == demand::two_classes) needs.two_classes = true;
        if (asked == demand::example_axes) needs.example_axes = true;
        const op source = instructions[operand].code;
        if (asked == demand::unit_interval && (source == op::element_input || source == op::row_input)) {
            needs.unit_interval[instructions[operand].index] = true;
        }
    }
};

/// What the leaves mean. In the user's formula a number is the next run-time parameter. In an op's own
/// formulas it is a literal, and a slot is one of the op's arguments.
struct scope {
    const double* literals = nullptr;
    const term* slots = nullptr;
    bool top = false;
    int numbers_read = 0;
};

/// One function of a primitive written on doubles: its value, or the derivative by argument `Partial`.
/// It is never inlined, so that every element goes through the same machine code. It also meets the
/// numbers in spare lanes and masked rows, so an exception becomes NaN, which only a row that counts shows.
template <class Op, std::size_t Arity, int Partial>
[[gnu::noinline]] double call_primitive(double a, double b, double c) try {
    const double x[] = {a, b, c};
    return [&]<std::size_t... I>(std::index_sequence<I...>)->double {
        if constexpr (Partial == none) {
            return Op::value(x[I]...);
        } else {
            return lift(Op::derivative(x[I]...)).numbers[Partial];
        }
    }
    (std::make_index_sequence<Arity>{});
} catch (const std::exception&) {
    return std::numeric_limits<double>::quiet_NaN();
}

/// Lowers the formula `F`. With `Taped`, it also records the derivatives on the way.
template <class F, bool Taped>
struct lowered;

/// Lowers an op's own formula on the op's arguments.
template <bool Taped, class Body>
constexpr term expand(lowering& state, const Body& body, const term* args) {
    scope inside{body.numbers.data(), args};
    return lowered<Body, Taped>::in(state, inside);
}

template <class Body>
constexpr void expand_partials(lowering& state, const Body& body, const term* args, edge* edges) {
    expand_partials(state, partials(body), args, edges);
}

template <class... Partials>
constexpr void expand_partials(lowering& state, const node<partial_list, Partials...>& body, const term* args,
                               edge* edges) {
    scope inside{body.numbers.data(), args};
    ((edges++->partial = state.instructions.number(lowered<Partials, false>::in(state, inside).value)), ...);
}

/// Lowers `Op` on arguments that are lowered already. `args` has room for three at least.
template <class Op, bool Taped, class... Slots>
constexpr term apply(lowering& state, const term* args, mp::mp_list<Slots...> slots) {
    constexpr std::size_t arity = sizeof...(Slots);
    constexpr bool on_doubles = !has_code<Op> && !has_formula<Op, Slots...>;
    graph& code = state.instructions;
    const int a = args[0].value, b = args[1].value, c = args[2].value;
    if constexpr (requires { Op::demands; }) state.note(Op::demands, a);

    constexpr bool own_derivative = [] {
        if constexpr (Taped) return on_doubles || has_derivative<Op, Slots...>;
        return false;
    }();
    term result;
    if constexpr (has_code<Op>) {
        result.value = code.emit(Op::code, a, b, c);
    } else if constexpr (on_doubles) {
        result.value = code.call(call_primitive<Op, arity, none>, a, b, c);
    } else {
        result = expand<(Taped && !own_derivative)>(state, lift(Op::value(Slots{}...)), args);
    }

    if constexpr (own_derivative) {
        if (args[0].entry == none && args[1].entry == none && args[2].entry == none) return result;
        tape::entry entry{result.value, result_form<Op>(slots).per_element()};
        if constexpr (on_doubles) {
            [&]<int... I>(std::integer_sequence<int, I...>) {
                ((entry.edges[I].partial = code.call(call_primitive<Op, arity, I>, a, b, c)), ...);
            }
            (std::make_integer_sequence<int, static_cast<int>(arity)>{});
        } else {
            expand_partials(state, lift(Op::derivative(Slots{}...)), args, entry.edges);
        }
        for (std::size_t i = 0; i < arity; ++i) {
            if (entry.edges[i].partial == none) derivative_must_return_partials_with_one_for_each_argument();
            entry.edges[i].to = args[i].entry;
        }
        result.entry = state.derivatives.record(entry);
    }
    return result;
}

template <class Op, class... Args, bool Taped>
struct lowered<node<Op, Args...>, Taped> {
    static constexpr term in(lowering& state, [[maybe_unused]] scope& where) {
        const term args[] = {lowered<Args, Taped>::in(state, where)..., term{}, term{}, term{}};
        return apply<Op, Taped>(state, args, slots_for<Args...>{});
    }
};

template <bool Taped>
struct lowered<numeral, Taped> {
    static constexpr term in(lowering& state, scope& where) {
        const int index = where.numbers_read++;
        graph& code = state.instructions;
        return {where.top ? code.leaf(op::parameter, index) : code.literal(where.literals[index])};
    }
};

template <named_leaf Named, bool Taped>
struct lowered<node<Named>, Taped> {
    static constexpr term in(lowering& state, scope& /*where*/) {
        const auto* found = state.inputs;
        while (found->name != Named::text || found->holds != Named::holds) ++found;
        return found->lowered;
    }
};

template <std::size_t Index, level Varies, kind Holds, bool Taped>
struct lowered<node<slot<Index, Varies, Holds>>, Taped> {
    static constexpr term in(lowering& /*state*/, scope& where) {
        if (Varies == level::absent) return {};
        return {where.slots[Index].value, Taped ? where.slots[Index].entry : none};
    }
};

}  // namespace xloss::detail
