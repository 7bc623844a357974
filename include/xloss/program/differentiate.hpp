#pragma once

#include <algorithm>
#include <initializer_list>

#include <xloss/program/graph.hpp>

namespace xloss::detail {

/// From a primitive to one of its arguments.
struct edge {
    int to = none;       ///< the argument's node on the tape
    int partial = none;  ///< the instruction for d primitive / d argument

    constexpr bool operator==(const edge&) const = default;
};

/// One use of a primitive. With no edges, it is an input.
struct tape_node {
    int value = none;
    bool per_element = false;
    edge edges[3] = {{none, none}, {none, none}, {none, none}};

    constexpr bool is_input() const { return edges[0].partial == none; }
};

/// The primitives between the wanted inputs and the loss, innermost first: a Wengert list. Its values and
/// partial derivatives are instructions of a graph.
struct tape {
    tape_node nodes[max_instructions]{};
    int size = 0;

    /// The index of `next`, which is added unless the tape has it.
    constexpr int record(const tape_node& next) {
        // An equal node comes after those of its arguments.
        for (int i = std::max({next.edges[0].to, next.edges[1].to, next.edges[2].to}) + 1; i < size; ++i) {
            const tape_node& old = nodes[i];
            if (old.value == next.value && old.per_element == next.per_element &&
                old.edges[0] == next.edges[0] && old.edges[1] == next.edges[1] &&
                old.edges[2] == next.edges[2]) {
                return i;
            }
        }
        if (size == max_instructions) the_formula_is_too_large_split_it_into_several_losses();
        nodes[size] = next;
        return size++;
    }
};

/// Reverse-mode automatic differentiation (Griewank and Walther, "Evaluating Derivatives", 2008). It walks a
/// tape backwards and adds the adjoints' instructions to the graph. It knows the chain rule, and no
/// primitive.
class differentiator {
public:
    /// Differentiates the sum over the examples of `seed` times the tape's node `root`. The grain of `seed`
    /// says what an example is.
    constexpr differentiator(graph& code, const tape& path, int root, int seed)
        : code_(code),
          path_(path),
          rows_are_independent_(code[seed].code == op::seed && code[seed].rows == grain::row) {
        if (root == none) return;
        adjoint& first = adjoints_[root] = {.reached = true, .value = {.row = seed}};
        // A kernel runs the examples of weight 0 if others depend on them, and their own losses may be NaN.
        if (code[seed].code == op::weight) first.guard.row = nonzero(seed);
        regrain(first, code[seed].rows, root);
        for (int index = root; index >= 0; --index) {
            if (!adjoints_[index].reached) continue;
            for (const edge& link : path.nodes[index].edges) {
                if (link.to != none && !code.is_literal(link.partial, 0)) propagate(index, link);
            }
        }
    }

    /// The instruction for a finite `factor`, if there is one, times the gradient with respect to a node of
    /// the tape.
    constexpr int gradient(int index, int factor = none) {
        adjoint a = adjoints_[index];
        if (is_masked(a)) return join(op::multiply, product(a.value), factor);
        a.value.row = join(op::multiply, a.value.row, factor);
        return a.reached ? materialise(a) : zero();
    }

private:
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

    /// The grain of a node's adjoint, which is usually that of its value. A node that depends on scalars and
    /// columns alone keeps a term for each row, so that each replica finds its own part of their gradients
    /// with no collective. If rows are independent, every node but an input does, since a kernel then skips
    /// the rows of weight 0, which could not take their part of a group's adjoint.
    constexpr grain grain_of_adjoint(int index) const {
        const tape_node& node = path_.nodes[index];
        if (rows_are_independent_ && !node.is_input()) return grain::row;
        const instruction& value = code_[node.value];
        return value.rows <= grain::batch && value.phase == 0 ? grain::row : value.rows;
    }

    /// Converts an adjoint from the grain `from` to that of a node's adjoint. A coarser grain sums the terms.
    /// A node that keeps a term for each row, but whose value is shared, gives each live row an equal part.
    constexpr void regrain(adjoint& a, grain from, int index) {
        const grain to = grain_of_adjoint(index);
        if (from > to) {
            const bool was_guarded = a.guard != factored{};
            const op sum = to == grain::group     ? op::group_sum
                           : from == grain::group ? op::sum_of_groups
                                                  : op::batch_sum;
            const int total = code_.emit(sum, materialise(a));
            a.guard = a.value = {};
            (code_[total].per_element ? a.value.element : a.value.row) = total;
            if (was_guarded) restrict_to(a, nonzero(total));  // it is 0 if no row took the branch
        } else if (from < to && code_[path_.nodes[index].value].rows < to) {
            const int rows = from == grain::group ? code_.emit(op::group_size)
                                                  : code_.emit(op::batch_sum, code_.literal(1));
            a.value.row = code_.emit(op::divide, or_one(a.value.row), rows);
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

    constexpr void propagate(int from, const edge& link) {
        const tape_node& target = path_.nodes[link.to];
        adjoint part = adjoints_[from];
        multiply(part, link.partial);
        if (path_.nodes[from].per_element && !target.per_element) add_up(part);
        const op code = code_[path_.nodes[from].value].code;
        const bool spreads = crosses_rows(code) && code_[path_.nodes[from].value].operands[0] == target.value;
        regrain(part, spreads ? grain_before(code) : grain_of_adjoint(from), link.to);
        accumulate(adjoints_[link.to], part, target.is_input());
    }

    graph& code_;
    const tape& path_;
    bool rows_are_independent_;
    adjoint adjoints_[max_instructions]{};
};

}  // namespace xloss::detail
