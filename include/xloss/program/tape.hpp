#pragma once

#include <algorithm>

#include <xloss/program/graph.hpp>

namespace xloss::detail {

/// From a primitive to one of its arguments.
struct edge {
    int to = none;       ///< the argument's node on the tape
    int partial = none;  ///< the instruction for d primitive / d argument
    int slope = none;    ///< for a Hessian: the node of that derivative, if it varies

    constexpr bool operator==(const edge&) const = default;
};

/// One use of a primitive. With no edges, it is an input.
struct tape_node {
    int value = none;
    bool per_element = false;
    edge edges[3] = {{none, none, none}, {none, none, none}, {none, none, none}};

    /// Whether it is part of a derivative. Keeping those nodes apart leaves the gradient's order of sums
    /// alone.
    bool in_derivative = false;
    bool is_opaque = false;  ///< whether its own derivatives are unknown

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
                old.in_derivative == next.in_derivative && old.edges[0] == next.edges[0] &&
                old.edges[1] == next.edges[1] && old.edges[2] == next.edges[2]) {
                return i;
            }
        }
        if (size == max_instructions) the_formula_is_too_large_split_it_into_several_losses();
        nodes[size] = next;
        return size++;
    }
};

}  // namespace xloss::detail
