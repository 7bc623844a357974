#pragma once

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
    row,         ///< every value that a row has one of
    row_stage,   ///< those computed before the given pass
    stage,       ///< for a kernel that keeps row values in memory: all that a stage has in registers
    waiting,     ///< the row values that such a kernel keeps
    pass,        ///< all that the pass has in registers
    broadcasts,  ///< the row values among them
    keeps,       ///< those that it stores for later passes
    reductions,  ///< its results
};

/// Whether any stage can have a row value without keeping it.
constexpr bool is_at_hand(op code) { return is_leaf(code) && code != op::gather; }

/// Whether a row value waits in memory, for a pass or for a later stage.
constexpr bool waits(const program& p, int id) {
    const instruction& step = p.code[id];
    if (step.code == op::literal) return false;
    if (is_reduction(step.code) || p.plan.uses[id].passes != 0) return true;
    for (int stage = step.stage + 1; stage <= p.plan.passes && !is_at_hand(step.code); ++stage) {
        if (p.plan.read_in(id, stage)) return true;
    }
    return false;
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
        case group::pass: return p.plan.in_pass(id, pass);
        case group::broadcasts: return p.plan.in_pass(id, pass) && row && step.code != op::literal;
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

/// One `V`, or its mask, for each instruction.
template <class P, class V, class Ids>
struct registers;
template <class P, class V, int... Ids>
struct registers<P, V, indices<Ids...>>
    : cell<Ids, std::conditional_t<is_condition(step_of<P, Ids>.code), typename V::mask, V>>... {};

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

template <class P, int Id>
inline constexpr bool is_zero = P::value.code.is_literal(Id, 0);

/// Instruction `Id`, from the registers of its operands.
template <class P, class V, int Id, bool Finite, class Registers>
XLOSS_PORTABLE auto compute([[maybe_unused]] const Registers& r) {
    constexpr instruction step = step_of<P, Id>;
    constexpr int a = step.operands[0], b = step.operands[1], c = step.operands[2];
    if constexpr (step.code == op::literal) {
        return V(static_cast<typename V::value_type>(step.value));
    } else if constexpr (step.code == op::call) {
        return each_lane(step.function, get<a>(r), get<(b == none ? a : b)>(r), get<(c == none ? a : c)>(r));
    } else if constexpr (step.code == op::centre && Finite) {
        return get<a>(r) - get<b>(r);
    } else if constexpr (b == none) {
        return execute<step.code>(get<a>(r));
    } else if constexpr (c == none) {
        return execute<step.code>(get<a>(r), get<b>(r));
    } else if constexpr (is_zero<P, c>) {
        return keep(get<a>(r), get<b>(r));
    } else if constexpr (is_zero<P, b>) {
        return drop(get<a>(r), get<c>(r));
    } else {
        return select(get<a>(r), get<b>(r), get<c>(r));
    }
}

/// Where a value comes from.
enum class origin : std::uint8_t { computed, leaf, row, scratch };

/// The pass of the row instructions, which run between the passes over elements.
inline constexpr int between_passes = -1;

constexpr origin origin_in(const program& p, int id, int pass) {
    const instruction& step = p.code[id];
    if (step.code == op::literal) return origin::computed;
    if (pass != between_passes && !step.per_element) return origin::row;
    if (is_leaf(step.code)) return origin::leaf;
    return p.plan.uses[id].kept && p.plan.seen_before(id, pass) ? origin::scratch : origin::computed;
}

template <class P, int Id, int Pass>
inline constexpr origin origin_of = origin_in(P::value, Id, Pass);

template <class P, int Id>
inline constexpr int scratch_place = P::value.plan.uses[Id].place;

template <class P, class V, int Pass, bool Finite, int Id, class Registers, class Fetch>
XLOSS_PORTABLE void evaluate_one(Registers& r, [[maybe_unused]] Fetch& fetch) {
    if constexpr (origin_of<P, Id, Pass> == origin::computed) {
        get<Id>(r) = compute<P, V, Id, Finite>(r);
    } else {
        get<Id>(r) = fetch(index<Id>{});
    }
}

/// Fills the registers `Ids`. What is not computed from other registers comes from `fetch(index<Id>{})`.
/// `Finite` promises that no `centre` is on an infinity, which saves testing each element.
template <class P, class V, int Pass, bool Finite = false, int... Ids, class Registers, class Fetch>
XLOSS_PORTABLE void evaluate(indices<Ids...> /*list*/, [[maybe_unused]] Registers& r,
                             [[maybe_unused]] Fetch&& fetch) {
    (evaluate_one<P, V, Pass, Finite, Ids>(r, fetch), ...);
}

}  // namespace xloss::detail
