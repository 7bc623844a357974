#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include <xloss/formula/traits.hpp>
#include <xloss/program/assumptions.hpp>
#include <xloss/program/graph.hpp>
#include <xloss/program/tape.hpp>

// What lowering reads and builds.

namespace xloss::detail {

struct spelling;

/// A lowered formula.
struct subformula {
    int value = none;       ///< its instruction
    int tape_index = none;  ///< its place on the tape, if a wanted gradient flows through it
    bool per_element = false;
    const spelling* spelled = nullptr;  ///< if it is a function that the rewrites know
    bool overridden = false;            ///< whether a primitive has replaced the derivative of that function

    constexpr bool operator==(const subformula&) const = default;
};

/// How a term was written. `let` and casts leave no trace here, and a primitive shows its value.
struct spelling {
    function is = function::other;
    subformula args[3];
    std::uint32_t contains = 0;  ///< this function, and those that lie under its arithmetic
    const spelling* older = nullptr;
};

/// What a formula asks of the arrays that it runs on.
struct demands {
    bool classes = false;
    bool two_classes = false;
    bool example_axes = false;
    bool unit_interval[max_inputs]{};
};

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
    bool has_rewrites =
        false;              ///< not every compiler can compare a function pointer in a constant expression
    bool verbatim = false;  ///< whether they are suspended
    bool saw_override =
        false;  ///< whether the current one has looked into a primitive with its own derivative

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

    /// `result`, known as `is(args...)`.
    constexpr subformula spell(subformula result, function is, const subformula* args) {
        std::uint32_t contains = set_of(is);
        for (int i = 0; i < 3 && is_arithmetic(is); ++i)
            contains |= args[i].spelled ? args[i].spelled->contains : 0;
        result.spelled = newest_ = new spelling{is, {args[0], args[1], args[2]}, contains, newest_};
        result.overridden = is == function::stop_gradient;
        return result;
    }

    constexpr void note(demand asked, int operand) {
        if (verbatim) return;
        if (asked == demand::classes) needs.classes = true;
        if (asked == demand::two_classes) needs.two_classes = true;
        if (asked == demand::example_axes) needs.example_axes = true;
        const op source = instructions[operand].code;
        if (asked == demand::unit_interval && (source == op::element_input || source == op::row_input)) {
            needs.unit_interval[instructions[operand].index] = true;
        }
    }

private:
    const spelling* newest_ = nullptr;
};

}  // namespace xloss::detail
