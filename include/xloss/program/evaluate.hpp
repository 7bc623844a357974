#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include <xloss/program/execute.hpp>
#include <xloss/program/registers.hpp>

// Turns a program's instructions into straight-line C++ on any vector type. The loops around it belong to the
// kernel.

namespace xloss::detail {

/// What a kernel knows of the numbers in one step.
enum class hint : std::uint8_t {
    no,
    finite_shifts,   ///< no `max_shift` subtracts an infinity, which saves testing each element
    width_may_be_1,  ///< a division by the width is worth a test for 1
};

/// The cheaper ways to execute an instruction.
enum class shortcut : std::uint8_t {
    no,
    finite,     ///< a `max_shift` that is not on an infinity
    else_zero,  ///< a `select` of its second operand or 0
    then_zero,  ///< a `select` of 0 or its third operand
    by_width,   ///< a division that would be most of the work at width 1
};

constexpr shortcut shortcut_in(const graph& code, int id, hint known) {
    const auto [a, b, c] = code[id].operands;
    switch (code[id].code) {
        case op::max_shift: return known == hint::finite_shifts ? shortcut::finite : shortcut::no;
        case op::divide:
            return known == hint::width_may_be_1 && code[b].code == op::width ? shortcut::by_width
                                                                              : shortcut::no;
        case op::select:
            return code.is_literal(c, 0)   ? shortcut::else_zero
                   : code.is_literal(b, 0) ? shortcut::then_zero
                                           : shortcut::no;
        default: return shortcut::no;
    }
}

/// x as a `T`. Converting what is outside its range would be undefined, and makes nvcc warn.
template <class T>
constexpr T rounded_to(double x) {
    using limits = std::numeric_limits<T>;
    if (x != x) return limits::quiet_NaN();  // NOLINT(misc-redundant-expression): nvcc cannot order a NaN
    if (x > limits::max() || x < limits::lowest()) return x > 0 ? limits::infinity() : -limits::infinity();
    return x != 0 && -limits::denorm_min() < x && x < limits::denorm_min() ? 0 : static_cast<T>(x);
}

/// Fills a register from those of its operands. It names no program, so that all programs share its code.
template <op Code, int Arity, shortcut Way, std::uint64_t Literal, double (*Function)(double, double, double)>
struct computed_register {
    template <class V, class A, class B, class C>
    static XLOSS_PORTABLE void fill(V& result, [[maybe_unused]] A& a, [[maybe_unused]] B& b,
                                    [[maybe_unused]] C& c, int /*fetch*/) {
        // clang-format off
        if constexpr (Code == op::literal) result = V(literal<typename V::value_type>);
        else if constexpr (Code == op::call) result = each_lane(Function, a, b, c);
        else if constexpr (Way == shortcut::finite) result = a - b;
        else if constexpr (Way == shortcut::else_zero) result = keep(a, b);
        else if constexpr (Way == shortcut::then_zero) result = drop(a, c);
        else if constexpr (Way == shortcut::by_width) result = b.reg[0][0] == 1 ? a : a / b;
        else if constexpr (Code == op::select) result = select(a, b, c);
        else if constexpr (Code == op::multiply_add) result = fma(a, b, c);
        else if constexpr (Arity == 1) result = execute<Code>(a);
        else result = execute<Code>(a, b);
        // clang-format on
    }

    template <class T>
    static constexpr T literal = rounded_to<T>(std::bit_cast<double>(Literal));
};

template <int Id>
struct fetched_register {
    template <class V, class Fetch>
    static XLOSS_PORTABLE void fill(V& result, V& /*a*/, V& /*b*/, V& /*c*/, Fetch& fetch) {
        result = fetch(index<Id>{});
    }
};

/// How a pass fills the register of `Id`, and from which others. The first stands in for any that it lacks.
template <class P, int Id, schedule_step Step, hint Known>
struct recipe {
    static constexpr instruction inst = P::value.code[Id];
    static constexpr bool fetches = origin_of<P, Id, Step> != origin::computed;
    static constexpr int arity = fetches ? 0 : 3 - std::count(inst.operands, inst.operands + 3, none);
    static constexpr int a = arity > 0 ? inst.operands[0] : Id, b = arity > 1 ? inst.operands[1] : a,
                         c = arity > 2 ? inst.operands[2] : a;

    using type =
        std::conditional_t<fetches, fetched_register<Id>,
                           computed_register<inst.code, arity, shortcut_in(P::value.code, Id, Known),
                                             std::bit_cast<std::uint64_t>(inst.value), inst.function>>;
};

template <bool Wanted, class Fetch>
XLOSS_PORTABLE decltype(auto) only_if([[maybe_unused]] Fetch& fetch) {
    if constexpr (Wanted) {
        return fetch;
    } else {
        return 0;
    }
}

/// Fills the registers `Ids`. What is not computed from other registers comes from `fetch(index<Id>{})`.
template <schedule_step Step, hint Known = hint::no, int... Ids, class P, class V, class All, class Fetch>
XLOSS_PORTABLE void evaluate(indices<Ids...> /*list*/, [[maybe_unused]] registers<P, V, All>& r,
                             [[maybe_unused]] Fetch&& fetch) {
    // Casts compile much faster than `get`, which searches all the registers.
    // Clang would refuse a fold of more than 256 terms.
    [[maybe_unused]] const int in_order[] = {
        0, (recipe<P, Ids, Step, Known>::type::fill(
                static_cast<register_cell<P, V, Ids>&>(r).value,
                static_cast<register_cell<P, V, recipe<P, Ids, Step, Known>::a>&>(r).value,
                static_cast<register_cell<P, V, recipe<P, Ids, Step, Known>::b>&>(r).value,
                static_cast<register_cell<P, V, recipe<P, Ids, Step, Known>::c>&>(r).value,
                only_if<recipe<P, Ids, Step, Known>::fetches>(fetch)),
            0)...};
}

}  // namespace xloss::detail
