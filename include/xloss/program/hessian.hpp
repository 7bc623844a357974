#pragma once

#include <algorithm>
#include <cstddef>

#include <xloss/program/differentiate.hpp>

// The diagonal of a row's Hessian, from the adjoints of reverse mode and the tangents of forward mode. By
// element i of an input it is a sum over the tape's edges, from a node v to an argument a with the partial
// derivative p:
//
//     H[i] = Σ adjoint(v) tangent(p) tangent(a),   summed along the row where the edge has elements.
//
// Until it meets a reduction, a tangent is 0 in every column but i. A reduction spreads it to all columns, so
// a tangent's matrix is diagonal plus low rank, and the Hessian costs a few passes over the row, not one a
// column:
//
//     tangent(u)[j] = diagonal[j] δ(i, j) + Σ coefficient_r[j] basis_r[i]

namespace xloss::detail {

class hessian_diagonal : chain_rule {
public:
    /// By the node `input` of a tape that has the derivatives of its partial derivatives.
    constexpr hessian_diagonal(graph& code, const tape& path, const differentiator& backward, int input)
        : chain_rule(code), path_(path), input_(input) {
        for (int index = 0; index < path.size; ++index) {
            if (!backward.adjoint_of(index).reached) continue;
            for (const edge& link : path.nodes[index].edges) {
                if (link.slope == none || !carries(link)) continue;
                add_terms(backward.adjoint_of(index), link,
                          path.nodes[index].per_element || path.nodes[link.to].per_element);
            }
        }
        for (int r = 1; r <= rank_; ++r) {
            for (int s = r; s <= rank_; ++s) {
                adjoint sum = by_element_[r][s];
                if (sum.reached) add_up(sum);
                add(sum, by_row_[r][s]);
                add(total_, times(times(sum, bases_[r]), bases_[s]));
            }
        }
    }

    hessian_diagonal(const hessian_diagonal&) = delete;
    hessian_diagonal& operator=(const hessian_diagonal&) = delete;
    constexpr ~hessian_diagonal() {
        for (int index = 0; index < path_.size; ++index) delete tangents_[index];
    }

    constexpr int instruction() { return total_.reached ? materialise(total_) : zero(); }

    /// Whether it needed a derivative that some primitive does not have, and so is wrong.
    constexpr bool is_incomplete() const { return is_incomplete_; }

private:
    static constexpr int max_rank = 15;

    /// Part 0 is the diagonal, and part r the coefficient of basis r.
    struct tangent {
        adjoint parts[max_rank + 1]{};
    };

    constexpr bool carries(const edge& link) const {
        return link.to != none && !code_.is_literal(link.partial, 0);
    }

    constexpr void add(adjoint& total, const adjoint& part) {
        if (part.reached) accumulate(total, part, false);
    }

    /// A product in which 0 times an infinity is 0, as it is for a class that is masked with -inf.
    constexpr adjoint times(adjoint a, const adjoint& b) {
        if (!a.reached || !b.reached) return {};
        a.absorbs = true;
        for (const int test : {b.guard.row, b.guard.element}) {
            if (test != none) restrict_to(a, test);
        }
        for (const int factor : {b.value.row, b.value.element}) {
            if (factor != none) multiply(a, factor);
        }
        return a;
    }

    constexpr void add_terms(const adjoint& outer, const edge& link, bool has_elements) {
        const tangent& argument = tangent_of(link.to);
        if (std::none_of(argument.parts, argument.parts + rank_ + 1,
                         [](const adjoint& a) { return a.reached; }))
            return;
        const tangent& partial = tangent_of(link.slope);
        for (int r = 0; r <= rank_; ++r) {
            for (int s = 0; s <= rank_ && partial.parts[r].reached; ++s) {
                const adjoint term = times(times(outer, partial.parts[r]), argument.parts[s]);
                if (r == 0 || s == 0) {
                    add(total_, r == s ? term : times(term, bases_[r + s]));
                } else {
                    add((has_elements ? by_element_ : by_row_)[std::min(r, s)][std::max(r, s)], term);
                }
            }
        }
    }

    /// Adds the diagonal of a reduction's terms to its tangent. What varies along the row becomes a basis.
    constexpr void add_basis(tangent& to, const adjoint& diagonal) {
        const adjoint basis{true, {none, diagonal.guard.element}, {none, diagonal.value.element}};
        int r = 1;
        while (r <= rank_ && (bases_[r].guard != basis.guard || bases_[r].value != basis.value)) ++r;
        if (r > max_rank) the_formula_is_too_large_split_it_into_several_losses();
        rank_ = std::max(rank_, r);
        bases_[r] = basis;
        add(to.parts[r], {true, {diagonal.guard.row}, {diagonal.value.row}});
    }

    constexpr const tangent& tangent_of(int index) {
        if (tangents_[index] != nullptr) return *tangents_[index];
        tangent& result = *(tangents_[index] = new tangent);
        const tape_node& node = path_.nodes[index];
        if (index == input_) node.per_element ? add(result.parts[0], {true}) : add_basis(result, {true});
        for (const edge& link : node.edges) {
            if (!carries(link)) continue;
            const tangent& argument = tangent_of(link.to);
            const bool reduces = path_.nodes[link.to].per_element && !node.per_element;
            for (int r = 0; r <= rank_; ++r) {
                adjoint part = argument.parts[r];
                if (!part.reached) continue;
                is_incomplete_ |= node.is_opaque;
                multiply(part, link.partial);
                if (reduces && r != 0) add_up(part);
                reduces&& r == 0 ? add_basis(result, part) : add(result.parts[r], part);
            }
        }
        return result;
    }

    const tape& path_;
    int input_;
    tangent* tangents_[max_instructions]{};
    adjoint bases_[max_rank + 1]{};
    int rank_ = 0;

    // The coefficients of the products of two bases: those still to be summed along the row, and the others.
    adjoint by_element_[max_rank + 1][max_rank + 1]{}, by_row_[max_rank + 1][max_rank + 1]{};
    adjoint total_{};
    bool is_incomplete_ = false;
};

}  // namespace xloss::detail
