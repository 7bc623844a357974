#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include <xloss/program/graph.hpp>

namespace xloss::detail {

/// When each instruction runs. A row is worked in stages: the row instructions of stage 0, passes over the
/// elements, the row instructions of stage 1, and so on. A reduction runs in the last pass of the first stage
/// that can compute its operand. Gradients are written in the very last, so they may overwrite the inputs.
/// A stage's other passes come from loop fission: each computes one long instruction and spills it to the
/// scratch. A processor overlaps the iterations of a short loop, and runs it up to twice as fast as the same
/// instructions in a long one. A cheap value that a later pass needs is rematerialised instead of spilled.
struct program_schedule {
    static constexpr int max_stages = 32, max_passes = 64;
    static constexpr int results = max_stages + 1;  ///< the bit of `readers` for the results

    struct use {
        bool needed = false;
        std::uint64_t passes = 0;   ///< a bit for each pass that has this value in a register
        std::uint64_t readers = 0;  ///< a bit for each stage whose row instructions or results read it
        bool spilled = false;       ///< whether later steps load it from memory
        int place = 0;              ///< where: in the scratch, or among the row values
    };

    use uses[max_instructions]{};
    int stages = 0;  ///< those with passes. The row instructions of one more follow.
    int passes = 0;
    std::size_t instructions = 0;      ///< those that are needed
    int first_pass[max_stages + 1]{};  ///< by stage
    int scratch_size = 0;              ///< the places in the scratch
    int cross_stage = 0;               ///< how many of them, from the first, hold values that outlive a stage
    int row_places = 0;                ///< the spilled row values, of which the reductions are the first
    int reduction_places = 0;          ///< how many those are
    std::uint64_t costly_passes = 0;   ///< a bit for each pass that computes a costly instruction
    bool has_scratch = true;  ///< without one, each stage is one pass, which computes all that it needs

    /// Makes an instruction one of the program's results: one a row, or one `stored` for each element.
    constexpr void need(int id, bool stored = false) {
        if (stored) stored_.ids[stored_.size++] = id;
        uses[id].needed = true;
        uses[id].readers |= std::uint64_t{1} << results;
    }

    /// Schedules all that is needed.
    constexpr void build(const graph& code) {
        for (int i = 0; i < stored_.size; ++i) stages = std::max(stages, code[stored_.ids[i]].stage + 1);
        for (int id = code.size - 1; id >= 0; --id) {
            if (!uses[id].needed) continue;
            ++instructions;
            stages = std::max(stages, code[id].stage);
            if (stages > max_stages) the_formula_is_too_large_split_it_into_several_losses();
            for (const int operand : code[id].operands) {
                if (operand == none) continue;
                uses[operand].needed = true;
                if (!code[id].per_element) uses[operand].readers |= std::uint64_t{1} << code[id].stage;
            }
        }

        for (int stage = 0; stage < stages; ++stage) {
            const list due = due_in(code, stage);
            const int limit = std::min(passes + most_split_off, max_passes - (stages - stage));
            while (has_scratch && passes < limit) {
                const int id = next_to_split_off(code, due);
                if (id == none) break;
                include(code, id, passes++);
            }
            for (int i = 0; i < due.size; ++i) include(code, due.ids[i], passes);
            first_pass[stage + 1] = ++passes;
        }
        allocate_scratch(code, true);
        cross_stage = scratch_size;
        allocate_scratch(code, false);
        spill_row_values(code, true);
        reduction_places = row_places;
        spill_row_values(code, false);
    }

    /// Whether `id` is a reduction that this pass computes.
    constexpr bool reduces(const graph& code, int id, int pass) const {
        return uses[id].needed && is_reduction(code[id].code) && first_pass[code[id].stage] == pass + 1;
    }

    /// Whether all that a stage yields are sums of `where(condition, x, 0)`, for conditions on whole rows. A
    /// kernel may skip it for rows that meet none of them.
    constexpr bool is_conditional(const graph& code, int stage) const {
        const int end = first_pass[stage + 1];
        bool sums = false;
        for (int id = 0; id < code.size; ++id) {
            if (!uses[id].needed) continue;
            const bool is_result = code[id].per_element && (uses[id].readers >> results & 1U) != 0;
            if (is_result && end == passes) return false;
            if (code[id].per_element && uses[id].spilled && first_use(id) >= first_pass[stage] &&
                first_use(id) < end && last_use(id) >= end)
                return false;
            if (!reduces(code, id, end - 1)) continue;
            const instruction& term = code[code[id].operands[0]];
            if (code[id].code != op::sum || term.code != op::select || code[term.operands[0]].per_element ||
                !code.is_literal(term.operands[2], 0))
                return false;
            sums = true;
        }
        return sums && stage != 0;
    }

    constexpr bool in_pass(int id, int pass) const { return (uses[id].passes >> pass & 1U) != 0; }

    /// Whether the row instructions of a stage read the value, or the results that are taken in it.
    constexpr bool read_in(int id, int stage) const {
        return ((uses[id].readers >> stage | (stage == stages ? uses[id].readers >> results : 0)) & 1U) != 0;
    }

    /// Whether an earlier pass than this one has the value.
    constexpr bool seen_before(int id, int pass) const { return first_use(id) < pass; }

    constexpr bool is_reloaded(int id, int pass) const { return uses[id].spilled && seen_before(id, pass); }

    constexpr bool is_spilled_in(const graph& code, int id, int pass) const {
        return uses[id].spilled && code[id].per_element && first_use(id) == pass;
    }

    /// Whether a pass subtracts the maximum `id` by `max_shift`.
    constexpr bool is_shift_for(const graph& code, int id, int pass) const {
        for (int user = id + 1; user < code.size; ++user) {
            const instruction& inst = code[user];
            if (inst.code == op::max_shift && inst.per_element && inst.operands[1] == id &&
                in_pass(user, pass))
                return true;
        }
        return false;
    }

private:
    /// A long instruction shares its pass with up to this many others.
    static constexpr int most_beside_long = 4;

    /// The most passes that a stage has before its last. Each may take a place in the scratch.
    static constexpr int most_split_off = 8;

    /// A value is computed again if that takes fewer instructions than this.
    static constexpr int worth_spilling = 4;

    struct list {
        int ids[3 * max_instructions]{};
        int size = 0;
    };

    list stored_;

    constexpr int first_use(int id) const { return std::countr_zero(uses[id].passes); }
    constexpr int last_use(int id) const { return max_passes - 1 - std::countl_zero(uses[id].passes); }

    /// What the last pass of a stage must have in its registers.
    constexpr list due_in(const graph& code, int stage) const {
        list due;
        for (int id = 0; id < code.size; ++id) {
            if (!uses[id].needed || !is_reduction(code[id].code) || code[id].stage != stage + 1) continue;
            due.ids[due.size++] = code[id].operands[0];
        }
        for (int i = 0; i < stored_.size && stage == stages - 1; ++i) due.ids[due.size++] = stored_.ids[i];
        return due;
    }

    /// The first long instruction that `due` depends on and no pass computes yet, or `none` if all that is
    /// left makes a short pass.
    constexpr int next_to_split_off(const graph& code, const list& due) const {
        bool lacking[max_instructions]{};
        for (int i = 0; i < due.size; ++i) lacking[due.ids[i]] = true;
        int first = none, long_ones = 0, others = 0;
        for (int id = code.size - 1; id >= 0; --id) {
            if (!lacking[id] || !code[id].per_element || is_leaf(code[id].code) || uses[id].passes != 0)
                continue;
            if (is_long(code[id].code)) first = id;
            ++(is_long(code[id].code) ? long_ones : others);
            for (const int operand : code[id].operands) {
                if (operand != none) lacking[operand] = true;
            }
        }
        return long_ones == 1 && others <= most_beside_long ? none : first;
    }

    /// The instructions and loads that computing a value again adds to a pass, or at least `enough`.
    constexpr int recompute_cost(const graph& code, int id, int pass, int enough) const {
        if (id == none || enough <= 0 || !code[id].per_element || in_pass(id, pass) || is_leaf(code[id].code))
            return 0;
        int total = 1;
        if (uses[id].spilled || is_costly(code[id].code)) return total;
        for (const int operand : code[id].operands)
            total += recompute_cost(code, operand, pass, enough - total);
        return total;
    }

    /// Puts a value in a pass: reloaded if it is worth spilling, and otherwise computed from its operands.
    constexpr void include(const graph& code, int id, int pass) {
        if (id == none || in_pass(id, pass)) return;
        if (has_scratch && code[id].per_element && seen_before(id, pass)) {
            // A condition is spilled as a number, which takes an instruction each way.
            const int enough = worth_spilling + (is_condition(code[id].code) ? 2 : 0);
            uses[id].spilled |= is_costly(code[id].code) || recompute_cost(code, id, pass, enough) >= enough;
        }
        if (code[id].per_element && is_costly(code[id].code) && uses[id].passes == 0)
            costly_passes |= std::uint64_t{1} << pass;
        uses[id].passes |= std::uint64_t{1} << pass;
        if (!code[id].per_element || uses[id].spilled) return;
        for (const int operand : code[id].operands) include(code, operand, pass);
    }

    constexpr bool outlives_its_stage(int id) const {
        return std::any_of(first_pass, first_pass + stages,
                           [&](int pass) { return first_use(id) < pass && pass <= last_use(id); });
    }

    /// Allocates the scratch, first fit, for the values that outlive their stage or for the others. Two share
    /// a place if their live ranges are disjoint.
    constexpr void allocate_scratch(const graph& code, bool outliving) {
        std::uint64_t taken[max_instructions]{};
        const int first = scratch_size;
        for (int id = 0; id < code.size; ++id) {
            if (!uses[id].spilled || outlives_its_stage(id) != outliving) continue;
            const std::uint64_t life =
                (std::uint64_t{2} << last_use(id)) - (std::uint64_t{1} << first_use(id));
            int place = first;
            while ((taken[place] & life) != 0) ++place;
            taken[place] |= life;
            uses[id].place = place;
            scratch_size = std::max(scratch_size, place + 1);
        }
    }

    /// Gives a place to each row value that passes between steps: to the reductions, or to the others.
    constexpr void spill_row_values(const graph& code, bool reductions) {
        for (int id = 0; id < code.size; ++id) {
            if (!uses[id].needed) continue;
            const instruction& inst = code[id];
            if (inst.per_element || inst.code == op::literal || is_reduction(inst.code) != reductions)
                continue;
            bool crosses = reductions || inst.code == op::gather || uses[id].passes != 0;
            for (int stage = inst.stage + 1; stage <= stages && !is_leaf(inst.code); ++stage)
                crosses |= read_in(id, stage);
            uses[id].spilled = crosses;
            if (crosses) uses[id].place = row_places++;
        }
    }
};

}  // namespace xloss::detail
