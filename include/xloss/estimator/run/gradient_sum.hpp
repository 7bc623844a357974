#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <xloss/estimator/run/blocks.hpp>
#include <xloss/estimator/run/training_state.hpp>

// The gradients of a step's micro-batches are added by pairwise summation, in one fixed binary tree. A
// replica adds the subtrees that lie within its own micro-batches, a process those within its replicas', and
// the ranks the rest. So the sum has the same bits however the micro-batches are divided. For example:
//
//     replica 0: 0 1 2       replica 1: 3 4 5
//                (0+1) 2                3 (4+5)
//                    ((0+1) + (2+3)) + (4+5)

namespace xloss::detail::XLOSS_ISA {

/// Plans the additions within a run of consecutive leaves of the tree.
class sum_tree {
public:
    /// The sum of `size` leaves from `first` on, and the buffer that holds it.
    struct subtree {
        std::size_t first, size, buffer;
    };

    /// Stands for `left += right`, on two buffers.
    struct addition {
        std::size_t left, right;
    };

    explicit sum_tree(std::size_t leaves) : leaves_(leaves) {}

    /// The largest subtrees within the run so far, from left to right.
    const std::vector<subtree>& subtrees() const { return stack_; }

    /// Extends the run by a subtree, and appends the additions that are then due.
    void push(subtree right, std::vector<addition>& additions) {
        for (; !stack_.empty() && are_siblings(stack_.back(), right); stack_.pop_back()) {
            const subtree& left = stack_.back();
            additions.push_back({left.buffer, right.buffer});
            right = {left.first, left.size + right.size, left.buffer};
        }
        stack_.push_back(right);
    }

private:
    bool are_siblings(const subtree& left, const subtree& right) const {
        return left.first % (2 * left.size) == 0 &&
               (right.size == left.size || right.first + right.size == leaves_);
    }

    std::size_t leaves_;
    std::vector<subtree> stack_;
};

/// Numbered copies of a model, whose variables hold gradients. The phases of a step take turns with them.
class gradient_buffers {
public:
    /// `visit(buffer, visitor)` must call `variables` on that copy, and make the copy if it is new.
    gradient_buffers(const training_state& state, std::function<void(std::size_t, variable_visitor&)> visit)
        : variables_(state.variables), visit_(std::move(visit)), copies_(state.micro_batches()) {}

    std::byte* at(std::size_t buffer, std::size_t variable) const { return copies_[buffer].memory[variable]; }
    std::byte* at(std::size_t buffer, const block& b) const { return at(buffer, b.variable) + b.offset; }

    /// Zeroes some blocks of a buffer, and has `backward(buffer)` fill them. Each thread has its own buffers.
    void fill(std::size_t buffer, std::span<const block> blocks, function_ref<void(std::size_t)> backward) {
        if (!copies_[buffer].is_located) locate(buffer);
        for (const block& b : blocks) std::memset(at(buffer, b), 0, b.size);
        copies_[buffer].is_located =
            false;  // an assignment may move or resize an array, even if backward then throws
        backward(buffer);
        locate(buffer);
    }

private:
    struct copy {
        std::vector<std::byte*> memory;  ///< by variable
        bool is_located = false;
    };

    void locate(std::size_t buffer) {
        std::vector<std::byte*>& memory = copies_[buffer].memory;
        memory.clear();
        variable_visitor visit(
            [this, &memory](std::string_view, dtype, const layout& where, std::byte* data, variable_role) {
                if (memory.size() < variables_.size()) check_layout(variables_[memory.size()], where);
                memory.push_back(data);
            });
        visit_(buffer, visit);
        if (memory.size() != variables_.size())
            fail("the model named ", variables_.size(), " variables, and its gradient names ", memory.size());
        copies_[buffer].is_located = true;
    }

    static void check_layout(const variable& v, const layout& found) {
        if (found.shape != v.where.shape) {
            fail("the variable \"", v.name, "\" has shape ", v.where.shape,
                 ", but backward gave its gradient shape ", found.shape);
        }
        if (found.strides == v.where.strides || found.squeezed().strides == v.where.squeezed().strides)
            return;
        fail("backward gave the gradient of \"", v.name,
             "\" another order of axes in memory than the variable has");
    }

    const variable_list& variables_;
    std::function<void(std::size_t, variable_visitor&)> visit_;
    std::vector<copy> copies_;
};

/// Finishes the tree across ranks, as a reduce-scatter and an all-gather. Each rank owns a shard of the
/// blocks: it receives that shard of every subtree, adds them in the tree's order, and sends the sum to all.
/// So a rank moves about twice the gradient, as in a ring all-reduce.
class rank_sum {
public:
    /// It is a collective.
    rank_sum(const replica_group& replicas, std::size_t leaves, std::span<const block> blocks)
        : ranks_(replicas.ranks()), shards_(ranks_.count()) {
        const std::vector<std::size_t> first_leaf = ranks_.offsets(replicas.host_shard(leaves).size());
        sum_tree whole(leaves);
        for (std::size_t rank = 0; rank < ranks_.count(); ++rank) {
            sum_tree theirs(leaves);
            std::vector<sum_tree::addition> done_there;
            for (std::size_t leaf = first_leaf[rank]; leaf < first_leaf[rank + 1]; ++leaf)
                theirs.push({leaf, 1, 0}, done_there);
            for (const sum_tree::subtree& sent : theirs.subtrees()) {
                whole.push({sent.first, sent.size, senders_.size()}, additions_);
                senders_.push_back(rank);
            }
            const shard owned(blocks.size(), rank, ranks_.count());
            shards_[rank] = coalesce(blocks.subspan(owned.begin(), owned.size()));
        }
        for (const block& b : shards_[ranks_.index()]) received_.emplace_back(senders_.size() * b.size);
    }

    /// Takes this rank's subtrees, and leaves the sum of all in the buffer of the first.
    void operator()(const gradient_buffers& buffers, std::span<const sum_tree::subtree> ours) {
        const std::vector<block>& owned = shards_[ranks_.index()];
        const auto received = [&](std::size_t b, std::size_t subtree) {
            return std::span(received_[b]).subspan(subtree * owned[b].size, owned[b].size);
        };
        const auto list_shards = [&](std::size_t buffer, std::vector<transfer>& list) {
            for (std::size_t rank = 0; rank < shards_.size(); ++rank) {
                for (const block& b : shards_[rank]) list.push_back({rank, {buffers.at(buffer, b), b.size}});
            }
        };
        std::vector<transfer> sends, receives;
        for (const sum_tree::subtree& each : ours) list_shards(each.buffer, sends);
        for (std::size_t s = 0; s < senders_.size(); ++s) {
            for (std::size_t b = 0; b < owned.size(); ++b) receives.push_back({senders_[s], received(b, s)});
        }
        ranks_.exchange(sends, receives);

        sends.clear();
        receives.clear();
        for (std::size_t b = 0; b < owned.size(); ++b) {
            for (const auto& [left, right] : additions_)
                add_block(owned[b], received(b, left).data(), received(b, right).data());
            for (std::size_t rank = 0; rank < shards_.size(); ++rank) sends.push_back({rank, received(b, 0)});
        }
        list_shards(ours[0].buffer, receives);
        ranks_.exchange(sends, receives);
    }

private:
    /// Joins the blocks of each variable, so that they travel as one message.
    static std::vector<block> coalesce(std::span<const block> blocks) {
        std::vector<block> joined;
        for (const block& b : blocks) {
            if (joined.empty() || joined.back().variable != b.variable) {
                joined.push_back(b);
            } else {
                joined.back().size += b.size;
            }
        }
        return joined;
    }

    const process_group& ranks_;
    std::vector<std::vector<block>> shards_;     // by the rank that owns them
    std::vector<std::size_t> senders_;           // the rank that holds each subtree
    std::vector<sum_tree::addition> additions_;  // of those subtrees
    std::vector<std::vector<std::byte>>
        received_;  // for each block that this rank owns, that of each subtree
};

/// The sum of the gradients of a step's micro-batches, for some of a model's variables.
class gradient_sum {
public:
    /// Plans the additions. It is a collective.
    gradient_sum(const training_state& state, std::span<const std::size_t> chosen, gradient_buffers& buffers)
        : replicas_(state.replicas),
          buffers_(buffers),
          blocks_(blocks_of(state.variables, chosen)),
          leaves_(state.micro_batches()),
          of_process_(leaves_.size()) {
        // A replica's buffers are a stack of subtrees, so k micro-batches use about log2(k) of them.
        const shard ours = replicas_.host_shard(leaves_.size());
        const std::size_t each = ours.size() / replicas_.local_count();
        for (std::size_t first = ours.begin(); first < ours.end(); first += each) {
            sum_tree of_replica(leaves_.size());
            for (std::size_t i = first; i < first + each; ++i) {
                leaves_[i].buffer = first + of_replica.subtrees().size();
                of_replica.push({i, 1, leaves_[i].buffer}, leaves_[i].additions);
            }
            for (const sum_tree::subtree& sum : of_replica.subtrees()) of_process_.push(sum, last_additions_);
        }
        if (replicas_.hosts() > 1) across_ranks_.emplace(replicas_, leaves_.size(), blocks_);
    }

    const std::vector<block>& blocks() const { return blocks_; }

    /// A replica calls this for each of its micro-batches in turn. `backward` fills a zeroed buffer, and
    /// `complete` may then add to it in place.
    void add(std::size_t micro_batch, function_ref<void(std::size_t)> backward,
             std::invocable<std::size_t> auto complete) {
        buffers_.fill(leaves_[micro_batch].buffer, blocks_, backward);
        complete(leaves_[micro_batch].buffer);
        for (const block& b : blocks_) perform(leaves_[micro_batch].additions, b);
    }

    /// Finishes the sum after the run, and calls `inspect(i)` once block i is complete. It is a collective.
    void finish(std::invocable<std::size_t> auto inspect) {
        replicas_.parallel_for(blocks_.size(), [&](std::size_t i) {
            perform(last_additions_, blocks_[i]);
            if (!across_ranks_) inspect(i);
        });
        if (!across_ranks_) return;
        (*across_ranks_)(buffers_, of_process_.subtrees());
        replicas_.parallel_for(blocks_.size(), inspect);
    }

    /// A block of the finished sum.
    std::byte* total(const block& b) const { return buffers_.at(of_process_.subtrees().front().buffer, b); }

    /// Replaces the total by the gradient of one `backward`, on this thread alone.
    void replace(function_ref<void(std::size_t)> backward) {
        buffers_.fill(of_process_.subtrees().front().buffer, blocks_, backward);
    }

    /// The first block of the total that holds an infinity or a NaN, or null.
    const block* first_non_finite() const {
        const auto found = std::find_if(blocks_.begin(), blocks_.end(),
                                        [&](const block& b) { return !is_finite(b, total(b)); });
        return found == blocks_.end() ? nullptr : &*found;
    }

private:
    struct leaf {
        std::size_t buffer = 0;
        std::vector<sum_tree::addition> additions;  ///< that are due once it is filled
    };

    void perform(std::span<const sum_tree::addition> additions, const block& b) const {
        for (const auto& [left, right] : additions) add_block(b, buffers_.at(left, b), buffers_.at(right, b));
    }

    const replica_group& replicas_;
    gradient_buffers& buffers_;
    std::vector<block> blocks_;
    std::vector<leaf> leaves_;  // by micro-batch; only this process's are planned
    sum_tree of_process_;
    std::vector<sum_tree::addition> last_additions_;  // of the replicas' subtrees
    std::optional<rank_sum> across_ranks_;
};

}  // namespace xloss::detail::XLOSS_ISA
