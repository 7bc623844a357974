#pragma once

#include <initializer_list>

#include <xloss/program/graph.hpp>

namespace xloss::detail {

/// The arithmetic of derivatives, as instructions of a graph. It keeps a branch that is not taken out of the
/// result, and does once a row what it can.
class chain_rule {
public:
    /// A product, or a conjunction, with what is constant along the row kept apart: that part is computed
    /// once a row, and moves out of sums. A part that is `none` is 1, or true.
    struct factored {
        int row = none;
        int element = none;

        constexpr bool operator==(const factored&) const = default;
    };

    /// d loss / d node: `value` where `guard` holds, and 0 elsewhere. The guard travels beside the value
    /// and is applied last, because multiplying by 0 would let a NaN of a branch not taken through.
    struct adjoint {
        bool reached = false;
        factored guard{};
        factored value{};
        bool absorbs = false;       ///< whether a value of 0 must stay 0 under an infinite factor
        factored masked{}, mask{};  ///< a value that is known to be 0 wherever that guard fails
    };

protected:
    constexpr explicit chain_rule(graph& code) : code_(code) {}

    /// Whether applying the guard would change nothing.
    static constexpr bool is_masked(const adjoint& a) {
        return a.mask != factored{} && a.guard == a.mask && a.value == a.masked;
    }

    constexpr int zero() { return code_.literal(0); }

    constexpr int join(op how, int a, int b) { return a == none ? b : b == none ? a : code_.emit(how, a, b); }
    constexpr int or_one(int factor) { return factor == none ? code_.literal(1) : factor; }
    constexpr int product(factored value) { return or_one(join(op::multiply, value.row, value.element)); }
    constexpr int condition(factored guard) { return join(op::both, guard.row, guard.element); }
    constexpr int guarded(int guard, int value) {
        return guard == none ? value : code_.emit(op::select, guard, value, zero());
    }
    constexpr int materialise(const adjoint& a) {
        if (is_masked(a)) return product(a.value);
        if (a.value.element == none) return guarded(a.guard.element, guarded(a.guard.row, product(a.value)));
        return guarded(condition(a.guard), product(a.value));
    }

    /// The label, if the guard is `column == label`, and otherwise `none`.
    constexpr int only_column(factored guard) const {
        if (guard.element == none) return none;
        const instruction& test = code_[guard.element];
        const bool one_hot = test.code == op::equal && code_[test.operands[0]].code == op::column;
        return one_hot && code_.is_label(test.operands[1]) ? test.operands[1] : none;
    }

    constexpr void restrict_to(adjoint& a, int test) {
        if (const int label = only_column(a.guard); label != none) test = code_.at(test, label);
        int& part = code_[test].per_element ? a.guard.element : a.guard.row;
        if (part != test) part = join(op::both, part, test);
    }

    constexpr int nonzero(int value) { return code_.emit(op::not_equal, or_one(value), zero()); }

    constexpr void guard_zeros(adjoint& a) {
        for (const int part : {a.value.row, a.value.element}) {
            if (part != none) restrict_to(a, nonzero(part));
        }
    }

    /// Multiplies by a partial derivative. A factor written `where(c, x, 0)` narrows the guard.
    constexpr void multiply(adjoint& a, int factor) {
        if (const int label = only_column(a.guard); label != none) factor = code_.at(factor, label);
        const instruction f = code_[factor];
        const auto [first, second, third] = f.operands;
        if (f.code == op::absorbing) {
            multiply(a, first);
            a.absorbs = true;
        } else if (f.code == op::select && code_.is_literal(third, 0)) {
            restrict_to(a, first);
            multiply(a, second);
        } else if (f.code == op::select && code_.is_literal(second, 0)) {
            restrict_to(a, code_.emit(op::invert, first));
            multiply(a, third);
        } else if (f.code == op::multiply && f.per_element) {
            multiply(a, first);
            multiply(a, second);
        } else if (f.code == op::negate && f.per_element) {
            multiply(a, code_.literal(-1));
            multiply(a, first);
        } else if (code_.is_literal(factor, -1)) {
            a.value.row = code_.emit(op::negate, or_one(a.value.row));
        } else if (a.absorbs && !f.bounded && !f.per_element && a.value.element == none) {
            a.value.row = guarded(nonzero(a.value.row), join(op::multiply, a.value.row, factor));
        } else if (!code_.is_literal(factor, 1)) {
            if (a.absorbs && !f.bounded) guard_zeros(a);
            int& part = f.per_element ? a.value.element : a.value.row;
            part = join(op::multiply, part, factor);
        }
    }

    /// The adjoint of a row value that was broadcast to the elements is the sum of their adjoints.
    constexpr void add_up(adjoint& a) {
        if (const int label = only_column(a.guard); label != none) {
            a.value = {join(op::multiply, a.value.row, code_.at(a.value.element, label))};
            a.guard.element = none;
            return;
        }
        const int total = code_.emit(op::sum, guarded(a.guard.element, or_one(a.value.element)));
        a.value = {join(op::multiply, a.value.row, total)};
        if (a.guard.element != none) {
            a.guard.element = none;
            restrict_to(a, nonzero(total));  // it is 0 if no element took the branch
        }
    }

    constexpr void accumulate(adjoint& total, const adjoint& part, bool is_input) {
        if (!total.reached) {
            total = part;
            return;
        }
        // What the two have in common stays outside the sum.
        adjoint common{.reached = true, .absorbs = total.absorbs || part.absorbs}, a = total, b = part;
        const auto factor_out = [](int& outside, int& left, int& right) {
            if (left != right) return;
            outside = left;
            left = right = none;
        };
        factor_out(common.guard.row, a.guard.row, b.guard.row);
        factor_out(common.guard.element, a.guard.element, b.guard.element);
        if (a.guard == b.guard) {
            factor_out(common.value.element, a.value.element, b.value.element);
            factor_out(common.value.row, a.value.row, b.value.row);
        }

        total = common;
        const int sum = code_.add_fused(materialise(a), materialise(b));
        int& factor = code_[sum].per_element ? total.value.element : total.value.row;
        factor = join(op::multiply, factor, sum);
        if (!is_input && a.guard != factored{} && b.guard != factored{}) {
            restrict_to(total, code_.emit(op::either, condition(a.guard), condition(b.guard)));
            if (common.guard == factored{} && common.value == factored{}) {
                total.masked = total.value;
                total.mask = total.guard;
            }
        }
    }

    graph& code_;
};

}  // namespace xloss::detail
