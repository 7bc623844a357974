#pragma once

#include <algorithm>
#include <cstdint>

#include <xloss/program/graph.hpp>

namespace xloss::detail {

/// When each instruction runs. A row is worked in stages: the row instructions of stage 0, pass 0 over the
/// elements, the row instructions of stage 1, and so on. A reduction runs in the first pass that can
/// compute its operand. Gradients are written in the last pass, so they may overwrite the inputs.
struct schedule {
    static constexpr int max_passes = 32;
    static constexpr int results = max_passes + 1;  ///< as a reader: they are taken in the last stage

    struct use {
        bool needed = false;
        std::uint32_t passes = 0;   ///< a bit for each pass that has this value in a register
        std::uint64_t readers = 0;  ///< a bit for each stage whose row instructions or results read it
        bool kept = false;          ///< whether later passes read it from the scratch
        int place = 0;              ///< where in the scratch
    };

    use uses[max_instructions]{};
    int passes = 0;
    int kept = 0;
    bool has_scratch = true;  ///< without one, each pass computes all that it needs

    /// Makes an instruction one of the program's results.
    constexpr void need(int id) {
        uses[id].needed = true;
        uses[id].readers |= std::uint64_t{1} << results;
    }

    /// Schedules all that is needed. `stored` lists the instructions written out for each element.
    constexpr void plan(const graph& code, const int* stored, int stored_count) {
        for (int i = 0; i < stored_count; ++i) {
            need(stored[i]);
            passes = std::max(passes, code[stored[i]].stage + 1);
        }
        for (int id = code.size - 1; id >= 0; --id) {
            if (!uses[id].needed) continue;
            passes = std::max(passes, code[id].stage);
            if (passes > max_passes) the_formula_is_too_large_split_it_into_several_losses();
            for (const int operand : code[id].operands) {
                if (operand == none) continue;
                uses[operand].needed = true;
                if (!code[id].per_element) uses[operand].readers |= std::uint64_t{1} << code[id].stage;
            }
        }

        for (int pass = 0; pass < passes; ++pass) {
            for (int id = 0; id < code.size; ++id) {
                if (reduces(code, id, pass)) pull(code, code[id].operands[0], pass);
            }
        }
        for (int i = 0; i < stored_count; ++i) pull(code, stored[i], passes - 1);
    }

    constexpr bool reduces(const graph& code, int id, int pass) const {
        return uses[id].needed && is_reduction(code[id].code) && code[id].stage == pass + 1;
    }

    constexpr bool in_pass(int id, int pass) const { return (uses[id].passes >> pass & 1U) != 0; }

    /// Whether the row instructions of a stage read the value, or the results that are taken in it.
    constexpr bool read_in(int id, int stage) const {
        return ((uses[id].readers >> stage | (stage == passes ? uses[id].readers >> results : 0)) & 1U) != 0;
    }

    /// Whether an earlier pass than this one has the value.
    constexpr bool seen_before(int id, int pass) const { return (uses[id].passes & ((1U << pass) - 1)) != 0; }

private:
    constexpr void pull(const graph& code, int id, int pass) {
        if (id == none || in_pass(id, pass)) return;
        uses[id].passes |= 1U << pass;
        if (!code[id].per_element) return;
        if (has_scratch && is_costly(code[id].code) && seen_before(id, pass)) {
            if (!uses[id].kept) uses[id].place = kept++;
            uses[id].kept = true;
            return;
        }
        for (const int operand : code[id].operands) pull(code, operand, pass);
    }
};

}  // namespace xloss::detail
