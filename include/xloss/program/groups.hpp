#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include <xloss/program/program.hpp>
#include <xloss/support/inline.hpp>

// What a kernel asks of a program at compile time: which instructions go together, and where values come
// from.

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
    varying,      ///< the broadcasts that depend on the seed or on a reduction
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
        case group::varying: return is_in(p, id, group::broadcasts, pass) && (step.seeded || step.stage != 0);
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

}  // namespace xloss::detail
