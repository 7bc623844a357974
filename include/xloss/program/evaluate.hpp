#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include <xloss/program/program.hpp>
#include <xloss/support/inline.hpp>

// Turns a program's instructions into straight-line C++ on any vector type `V`, whose operations are found
// by argument-dependent lookup. The loops around it belong to the kernel.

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

/// The groups of instructions that a kernel handles together.
enum class group : std::uint8_t {
    row,          ///< every value that a row has one of
    row_stage,    ///< those computed in the given stage
    stage,        ///< for a kernel that keeps row values in memory: all that a stage has in registers
    waiting,      ///< the row values that such a kernel keeps
    new_waiting,  ///< those of them that the given stage computes
    gathers,      ///< the elements that labels pick
    centres,      ///< the row values that the given pass, or its sums, must know to be finite
    pass,         ///< all that the pass has in registers
    broadcasts,   ///< the row values among them
    seeded,       ///< the broadcasts that depend on the seed
    keeps,        ///< those that it stores for later passes
    reductions,   ///< its results
};

/// Whether any stage can have a row value without keeping it.
constexpr bool is_at_hand(op code) { return is_leaf(code) && code != op::gather; }

/// Whether a row value waits in memory, for a pass or for a later stage.
constexpr bool waits(const program& p, int id) {
    const instruction& step = p.code[id];
    if (step.code == op::literal) return false;
    if (is_reduction(step.code) || step.code == op::gather || p.plan.uses[id].passes != 0) return true;
    for (int stage = step.stage + 1; stage <= p.plan.stages && !is_at_hand(step.code); ++stage) {
        if (p.plan.read_in(id, stage)) return true;
    }
    return false;
}

/// Whether a pass subtracts this row value by `centre`. That decides the order of its sums, so for a pass
/// with sums it includes the earlier passes, whose instructions a gradient could bring into this one.
constexpr bool is_centre_for(const program& p, int id, int pass) {
    bool subtracts = false, subtracted = false, sums = false;
    for (int user = 0; user < p.code.size; ++user) {
        const instruction& step = p.code[user];
        sums |= p.plan.reduces(p.code, user, pass);
        if (step.code != op::centre || !step.per_element || step.operands[1] != id) continue;
        subtracts |= p.plan.in_pass(user, pass);
        subtracted |= p.plan.seen_before(user, pass);
    }
    return subtracts || (subtracted && sums);
}

constexpr bool is_in(const program& p, int id, group which, int pass) {
    const instruction& step = p.code[id];
    const schedule::use& use = p.plan.uses[id];
    const bool row = use.needed && !step.per_element;
    switch (which) {
        case group::row: return row;
        case group::row_stage: return row && step.stage == pass && !is_reduction(step.code);
        case group::stage: return is_in(p, id, group::row_stage, pass) || (row && p.plan.read_in(id, pass));
        case group::waiting: return row && waits(p, id);
        case group::new_waiting:
            return is_in(p, id, group::row_stage, pass) && step.code != op::gather && waits(p, id);
        case group::gathers: return step.code == op::gather;
        case group::centres: return step.code == op::peak && is_centre_for(p, id, pass);
        case group::pass: return p.plan.in_pass(id, pass);
        case group::broadcasts: return p.plan.in_pass(id, pass) && row && step.code != op::literal;
        case group::seeded: return is_in(p, id, group::broadcasts, pass) && step.seeded;
        case group::keeps: return p.plan.in_pass(id, pass) && use.kept && !p.plan.seen_before(id, pass);
        case group::reductions: return p.plan.reduces(p.code, id, pass);
    }
    return false;
}

struct id_list {
    int ids[max_instructions]{};
    int size = 0;

    constexpr id_list(const program& p, group which, int pass) {
        for (int id = 0; id < p.code.size; ++id) {
            if (p.plan.uses[id].needed && is_in(p, id, which, pass)) ids[size++] = id;
        }
    }
};

template <class P, group Which, int Pass>
struct members_impl {
    static constexpr id_list list{P::value, Which, Pass};
    template <int... I>
    static indices<list.ids[I]...> pick(indices<I...>);
    using type = decltype(pick(std::make_integer_sequence<int, list.size>{}));
};

/// The ids of a group, in order of evaluation.
template <class P, group Which, int Pass = 0>
using members = typename members_impl<P, Which, Pass>::type;

template <class P, int Id>
inline constexpr instruction step_of = P::value.code[Id];

template <int Id, class T>
struct cell {
    T value;
};

template <int Id, class T>
XLOSS_PORTABLE T& get(cell<Id, T>& slot) {
    return slot.value;
}

template <int Id, class T>
XLOSS_PORTABLE const T& get(const cell<Id, T>& slot) {
    return slot.value;
}

/// One `T` for each id.
template <class T, class Ids>
struct cells;
template <class T, int... Ids>
struct cells<T, indices<Ids...>> : cell<Ids, T>... {};

template <class P, class V, int Id>
using register_cell = cell<Id, std::conditional_t<is_condition(step_of<P, Id>.code), typename V::mask, V>>;

/// One `V`, or its mask, for each instruction.
template <class P, class V, class Ids>
struct registers;
template <class P, class V, int... Ids>
struct registers<P, V, indices<Ids...>> : register_cell<P, V, Ids>... {};

template <op Code, class A>
XLOSS_PORTABLE auto execute(const A& a) {
    // clang-format off
    if constexpr (Code == op::negate) return -a;
    else if constexpr (Code == op::invert) return !a;
    else if constexpr (Code == op::abs) return abs(a);
    else if constexpr (Code == op::round) return round(a);
    else if constexpr (Code == op::sqrt) return sqrt(a);
    else if constexpr (Code == op::exp) return exp(a);
    else if constexpr (Code == op::exp_nonpositive) return exp_nonpositive(a);
    else if constexpr (Code == op::expm1_small) return expm1_small(a);
    else if constexpr (Code == op::log) return log(a);
    else if constexpr (Code == op::log1p) return log1p(a);
    else if constexpr (Code == op::log1p_unit) return log1p_unit(a);
    // clang-format on
}

/// For a reduction, `a` is the total so far and `b` what it takes in.
template <op Code, class A>
XLOSS_PORTABLE auto execute(const A& a, const A& b) {
    // clang-format off
    if constexpr (Code == op::add || Code == op::sum) return a + b;
    else if constexpr (Code == op::subtract) return a - b;
    else if constexpr (Code == op::centre) return drop(a == b, a - b);
    else if constexpr (Code == op::multiply) return a * b;
    else if constexpr (Code == op::divide) return a / b;
    else if constexpr (Code == op::copysign) return copysign(a, b);
    else if constexpr (Code == op::larger) return larger(a, b);
    else if constexpr (Code == op::smaller) return smaller(a, b);
    else if constexpr (Code == op::less) return a < b;
    else if constexpr (Code == op::less_equal) return a <= b;
    else if constexpr (Code == op::equal) return a == b;
    else if constexpr (Code == op::not_equal) return a != b;
    else if constexpr (Code == op::both) return a & b;
    else if constexpr (Code == op::either) return a | b;
    else if constexpr (Code == op::peak) return larger(b, a);
    else if constexpr (Code == op::max) return select(b != b, b, larger(b, a));  // NOLINT(misc-redundant-expression)
    // clang-format on
}

/// The total of a reduction over no elements.
template <op Code, class T>
inline constexpr T identity_of = Code == op::sum ? T{0} : -std::numeric_limits<T>::infinity();

template <class V>
XLOSS_INLINE V each_lane(double (*function)(double, double, double), const V& a, const V& b, const V& c) {
    using T = typename V::value_type;
    T x[V::size], y[V::size], z[V::size];
    a.store(x);
    b.store(y);
    c.store(z);
    for (std::size_t lane = 0; lane < V::size; ++lane)
        x[lane] = static_cast<T>(function(x[lane], y[lane], z[lane]));
    return V::load(x);
}

/// Where a value comes from.
enum class origin : std::uint8_t { computed, leaf, row, scratch };

/// In place of a pass: the row instructions of a kernel that has all row values in registers.
inline constexpr int between_passes = -1;

/// In place of a pass: those of one stage, in a kernel that keeps row values in memory.
constexpr int in_stage(int stage) { return between_passes - 1 - stage; }

constexpr origin origin_in(const program& p, int id, int pass) {
    const instruction& step = p.code[id];
    if (step.code == op::literal) return origin::computed;
    if (pass >= 0 && !step.per_element) return origin::row;
    if (is_leaf(step.code)) return origin::leaf;
    if (pass < between_passes && (in_stage(step.stage) != pass || is_reduction(step.code)))
        return origin::row;
    return p.plan.uses[id].kept && p.plan.seen_before(id, pass) ? origin::scratch : origin::computed;
}

template <class P, int Id, int Pass>
inline constexpr origin origin_of = origin_in(P::value, Id, Pass);

template <class P, int Id>
inline constexpr int scratch_place = P::value.plan.uses[Id].place;

/// The cheaper ways to execute an instruction.
enum class shortcut : std::uint8_t {
    no,
    finite,     ///< a `centre` that is not on an infinity
    else_zero,  ///< a `select` of its second operand or 0
    then_zero,  ///< a `select` of 0 or its third operand
    by_width,   ///< a division that would be most of the work at width 1
};

constexpr shortcut shortcut_in(const graph& code, int id, int pass, bool finite) {
    const auto [a, b, c] = code[id].operands;
    switch (code[id].code) {
        case op::centre: return finite ? shortcut::finite : shortcut::no;
        case op::divide:
            return pass < between_passes && code[b].code == op::width ? shortcut::by_width : shortcut::no;
        case op::select:
            return code.is_literal(c, 0)   ? shortcut::else_zero
                   : code.is_literal(b, 0) ? shortcut::then_zero
                                           : shortcut::no;
        default: return shortcut::no;
    }
}

/// Fills a register from those of its operands. It names no program, so that all programs share its code.
template <op Code, int Arity, shortcut Way, std::uint64_t Literal, double (*Function)(double, double, double)>
struct computed_register {
    template <class V, class A, class B, class C>
    static XLOSS_PORTABLE void fill(V& result, [[maybe_unused]] A& a, [[maybe_unused]] B& b,
                                    [[maybe_unused]] C& c, int /*fetch*/) {
        // clang-format off
        if constexpr (Code == op::literal) result = V(static_cast<typename V::value_type>(literal));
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

    static constexpr double literal = std::bit_cast<double>(Literal);
};

template <int Id>
struct fetched_register {
    template <class V, class Fetch>
    static XLOSS_PORTABLE void fill(V& result, V& /*a*/, V& /*b*/, V& /*c*/, Fetch& fetch) {
        result = fetch(index<Id>{});
    }
};

/// How a pass fills the register of `Id`, and from which others. The first stands in for any that it lacks.
template <class P, int Id, int Pass, bool Finite>
struct recipe {
    static constexpr const instruction& step = P::value.code[Id];
    static constexpr bool fetches = origin_of<P, Id, Pass> != origin::computed;
    static constexpr int arity = fetches ? 0 : 3 - std::count(step.operands, step.operands + 3, none);
    static constexpr int a = arity > 0 ? step.operands[0] : Id, b = arity > 1 ? step.operands[1] : a,
                         c = arity > 2 ? step.operands[2] : a;

    using type =
        std::conditional_t<fetches, fetched_register<Id>,
                           computed_register<step.code, arity, shortcut_in(P::value.code, Id, Pass, Finite),
                                             std::bit_cast<std::uint64_t>(step.value), step.function>>;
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
/// `Finite` promises that no `centre` is on an infinity, which saves testing each element.
template <int Pass, bool Finite = false, int... Ids, class P, class V, class All, class Fetch>
XLOSS_PORTABLE void evaluate(indices<Ids...> /*list*/, [[maybe_unused]] registers<P, V, All>& r,
                             [[maybe_unused]] Fetch&& fetch) {
    // Casts compile much faster than `get`, which searches all the registers.
    (recipe<P, Ids, Pass, Finite>::type::fill(
         static_cast<register_cell<P, V, Ids>&>(r).value,
         static_cast<register_cell<P, V, recipe<P, Ids, Pass, Finite>::a>&>(r).value,
         static_cast<register_cell<P, V, recipe<P, Ids, Pass, Finite>::b>&>(r).value,
         static_cast<register_cell<P, V, recipe<P, Ids, Pass, Finite>::c>&>(r).value,
         only_if<recipe<P, Ids, Pass, Finite>::fetches>(fetch)),
     ...);
}

}  // namespace xloss::detail
