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
    row,         ///< every value that a row has one of
    row_stage,   ///< those computed in the given stage
    stage,       ///< for a kernel that keeps row values in memory: all that a stage has in registers
    spilled,     ///< the row values that such a kernel keeps
    row_spills,  ///< those of them that the given stage computes
    gathers,     ///< the elements that labels pick
    shifts,      ///< the row values that the given pass, or its sums, must know to be finite
    pass,        ///< all that the pass has in registers
    broadcasts,  ///< the row values among them
    varying,     ///< the broadcasts that depend on the seed or on a reduction
    spills,      ///< those that it stores for later passes
    reductions,  ///< its results
};

/// Whether any stage can have a row value without keeping it.
constexpr bool is_at_hand(op code) { return is_leaf(code) && code != op::gather; }

/// Whether a row value waits in memory, for a pass or for a later stage.
constexpr bool is_spilled_row_value(const program& p, int id) {
    const instruction& inst = p.code[id];
    if (inst.code == op::literal) return false;
    if (is_reduction(inst.code) || inst.code == op::gather || p.schedule.uses[id].passes != 0) return true;
    for (int stage = inst.stage + 1; stage <= p.schedule.stages && !is_at_hand(inst.code); ++stage) {
        if (p.schedule.read_in(id, stage)) return true;
    }
    return false;
}

/// Whether a pass subtracts this row value by `max_shift`. That decides the order of its sums, so for a pass
/// with sums it includes the earlier passes, whose instructions a gradient could bring into this one.
constexpr bool is_shift_for(const program& p, int id, int pass) {
    bool subtracts = false, subtracted = false, sums = false;
    for (int user = 0; user < p.code.size; ++user) {
        const instruction& inst = p.code[user];
        sums |= p.schedule.reduces(p.code, user, pass);
        if (inst.code != op::max_shift || !inst.per_element || inst.operands[1] != id) continue;
        subtracts |= p.schedule.in_pass(user, pass);
        subtracted |= p.schedule.seen_before(user, pass);
    }
    return subtracts || (subtracted && sums);
}

constexpr bool is_in(const program& p, int id, group which, int pass) {
    const instruction& inst = p.code[id];
    const program_schedule::use& use = p.schedule.uses[id];
    const bool row = use.needed && !inst.per_element;
    switch (which) {
        case group::row: return row;
        case group::row_stage: return row && inst.stage == pass && !is_reduction(inst.code);
        case group::stage:
            return is_in(p, id, group::row_stage, pass) || (row && p.schedule.read_in(id, pass));
        case group::spilled: return row && is_spilled_row_value(p, id);
        case group::row_spills:
            return is_in(p, id, group::row_stage, pass) && inst.code != op::gather &&
                   is_spilled_row_value(p, id);
        case group::gathers: return inst.code == op::gather;
        case group::shifts: return inst.code == op::nanmax && is_shift_for(p, id, pass);
        case group::pass: return p.schedule.in_pass(id, pass);
        case group::broadcasts: return p.schedule.in_pass(id, pass) && row && inst.code != op::literal;
        case group::varying: return is_in(p, id, group::broadcasts, pass) && (inst.seeded || inst.stage != 0);
        case group::spills:
            return p.schedule.in_pass(id, pass) && use.spilled && !p.schedule.seen_before(id, pass);
        case group::reductions: return p.schedule.reduces(p.code, id, pass);
    }
    return false;
}

struct id_list {
    int ids[max_instructions]{};
    int size = 0;

    constexpr id_list(const program& p, group which, int pass) {
        for (int id = 0; id < p.code.size; ++id) {
            if (p.schedule.uses[id].needed && is_in(p, id, which, pass)) ids[size++] = id;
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
inline constexpr instruction instruction_of = P::value.code[Id];

/// Where a value comes from.
enum class origin : std::uint8_t { computed, leaf, row, scratch };

constexpr origin origin_in(const program& p, int id, schedule_step step) {
    const instruction& inst = p.code[id];
    if (inst.code == op::literal) return origin::computed;
    if (step.is_pass && !inst.per_element) return origin::row;
    if (is_leaf(inst.code)) return origin::leaf;
    if (!step.is_pass)
        return inst.stage != step.number || is_reduction(inst.code) ? origin::row : origin::computed;
    return p.schedule.uses[id].spilled && p.schedule.seen_before(id, step.number) ? origin::scratch
                                                                                  : origin::computed;
}

template <class P, int Id, schedule_step Step>
inline constexpr origin origin_of = origin_in(P::value, Id, Step);

template <class P, int Id>
inline constexpr int scratch_place = P::value.schedule.uses[Id].place;

}  // namespace xloss::detail
