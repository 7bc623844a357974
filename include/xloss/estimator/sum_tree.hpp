#pragma once

#include <concepts>
#include <cstddef>
#include <vector>

// The one order in which the gradients of a step's micro-batches are added: 0 and 1, 2 and 3, then those two
// sums, and so on. Whoever holds a run of micro-batches can add the subtrees within it, and so any split of
// them between threads and processes gives the same bits.

namespace xloss::detail {

/// The sum of `size` micro-batches from `first` on, and where it is held.
template <class Holder>
struct subtree {
    std::size_t first, size;
    Holder holder;
};

/// The largest subtrees within a run of a tree's leaves.
template <class Holder>
class partial_sums {
public:
    explicit partial_sums(std::size_t leaves = 1) : leaves_(leaves) {}

    const std::vector<subtree<Holder>>& subtrees() const { return stack_; }

    /// Starts again, on a tree of this many leaves.
    void restart(std::size_t leaves) {
        leaves_ = leaves;
        stack_.clear();
    }

    /// Appends the next subtree, and calls `add(left, right)` for each sum that is then due. It stays with
    /// `left`.
    void push(subtree<Holder> right, std::invocable<Holder, Holder> auto add) {
        while (!stack_.empty() && are_siblings(stack_.back(), right)) {
            const subtree<Holder> left = stack_.back();
            stack_.pop_back();
            add(left.holder, right.holder);
            right = {left.first, left.size + right.size, left.holder};
        }
        stack_.push_back(right);
    }

private:
    bool are_siblings(const subtree<Holder>& left, const subtree<Holder>& right) const {
        return left.first % (2 * left.size) == 0 &&
               (right.size == left.size || right.first + right.size == leaves_);
    }

    std::size_t leaves_;
    std::vector<subtree<Holder>> stack_;
};

}  // namespace xloss::detail
