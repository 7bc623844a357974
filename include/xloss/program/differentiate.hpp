#pragma once

#include <xloss/program/chain_rule.hpp>
#include <xloss/program/tape.hpp>

namespace xloss::detail {

/// Reverse-mode automatic differentiation (Griewank and Walther, "Evaluating Derivatives", 2008). It walks a
/// tape backwards and adds the adjoints' instructions to the graph. It knows the chain rule, and no
/// primitive.
class differentiator : chain_rule {
public:
    /// Differentiates the sum over the examples of `seed` times the tape's node `root`. The grain of `seed`
    /// says what an example is.
    constexpr differentiator(graph& code, const tape& path, int root, int seed)
        : chain_rule(code),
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

    constexpr const adjoint& adjoint_of(int index) const { return adjoints_[index]; }

private:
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

    const tape& path_;
    bool rows_are_independent_;
    adjoint adjoints_[max_instructions]{};
};

}  // namespace xloss::detail
