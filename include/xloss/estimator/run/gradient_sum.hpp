#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <deque>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <xloss/batch/topology.hpp>
#include <xloss/estimator/run/blocks.hpp>
#include <xloss/estimator/run/replicas.hpp>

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

namespace xloss::detail::XLOSS_ISA {

/// Where each variable's elements lie in one gradient.
using gradient_memory = std::vector<std::byte*>;

/// Finishes the tree between processes. Each owns a share of the blocks: it receives that share of all
/// subtrees, adds them, and sends the sum to all. So a process moves about twice the gradient, as in a ring.
class process_sum {
public:
    /// A collective.
    process_sum(const processes& hosts, const topology& where, std::size_t leaves,
                std::span<const block> blocks)
        : hosts_(hosts), shares_(hosts.count()), outgoing_(hosts.count()), incoming_(hosts.count()) {
        const std::vector<split> runs = hosts.gather<split>(where.host_shard(leaves));
        partial_sums<std::size_t> whole(leaves);
        for (std::size_t host = 0; host < hosts.count(); ++host) {
            partial_sums<int> theirs(leaves);
            for (std::size_t leaf = runs[host].begin(); leaf < runs[host].end(); ++leaf) {
                theirs.push({leaf, 1, 0}, [](int, int) {});
            }
            for (const auto& sent : theirs.subtrees()) {
                whole.push(
                    {sent.first, sent.size, senders_.size()},
                    [&](std::size_t left, std::size_t right) { additions_.emplace_back(left, right); });
                senders_.push_back(host);
            }
            const split owned(blocks.size(), host, hosts.count());
            shares_[host] = joined(blocks.subspan(owned.begin(), owned.size()));
        }
        for (const block& piece : shares_[hosts.index()]) {
            received_.emplace_back(senders_.size(), std::vector<std::byte>(piece.size));
        }
    }

    /// Takes this process's subtrees, and leaves the sum of all in the first.
    void operator()(std::span<const subtree<const gradient_memory*>> ours) {
        const auto pieces_of = [&](const gradient_memory& gradient, std::vector<transfer>& list) {
            for (std::size_t host = 0; host < shares_.size(); ++host) {
                for (const block& piece : shares_[host]) {
                    list.push_back({host, {gradient[piece.variable] + piece.offset, piece.size}});
                }
            }
        };
        std::vector<transfer> sends, receives;
        for (const auto& each : ours) pieces_of(*each.holder, sends);
        for (std::size_t s = 0; s < senders_.size(); ++s) {
            for (auto& terms : received_) receives.push_back({senders_[s], terms[s]});
        }
        exchange(sends, receives);

        sends.clear();
        receives.clear();
        for (std::size_t p = 0; p < received_.size(); ++p) {
            auto& terms = received_[p];
            for (const auto& [left, right] : additions_) {
                add_block(shares_[hosts_.index()][p], terms[left].data(), terms[right].data());
            }
            for (std::size_t host = 0; host < shares_.size(); ++host) sends.push_back({host, terms[0]});
        }
        pieces_of(*ours[0].holder, receives);
        exchange(sends, receives);
    }

private:
    using packets = std::vector<std::vector<std::byte>>;  // by process

    /// MPI's time grows with the square of the messages in flight, so small pieces travel packed.
    void exchange(std::span<const transfer> sends, std::span<const transfer> receives) {
        const std::vector<transfer> packed_sends = pack(sends, outgoing_),
                                    packed_receives = pack(receives, incoming_);
        for_each_packed(sends, outgoing_,
                        [](auto piece, std::byte* place) { std::copy(piece.begin(), piece.end(), place); });
        hosts_.exchange(packed_sends, packed_receives);
        for_each_packed(receives, incoming_, [](auto piece, std::byte* place) {
            std::copy_n(place, piece.size(), piece.begin());
        });
    }

    static bool is_small(const transfer& piece) { return piece.bytes.size() < 32768; }

    /// The large pieces, and then a packet for each process, with room for its small ones.
    static std::vector<transfer> pack(std::span<const transfer> pieces, packets& buffers) {
        std::vector<transfer> messages;
        std::vector<std::size_t> sizes(buffers.size());
        for (const transfer& each : pieces) {
            if (is_small(each)) {
                sizes[each.host] += each.bytes.size();
            } else {
                messages.push_back(each);
            }
        }
        for (std::size_t host = 0; host < buffers.size(); ++host) {
            buffers[host].resize(std::max(buffers[host].size(), sizes[host]));
            messages.push_back({host, {buffers[host].data(), sizes[host]}});
        }
        return messages;
    }

    /// Calls `visit` with each small piece and its place in a packet.
    static void for_each_packed(std::span<const transfer> pieces, packets& buffers, auto visit) {
        std::vector<std::size_t> used(buffers.size());
        for (const transfer& each : pieces) {
            if (!is_small(each)) continue;
            visit(each.bytes, buffers[each.host].data() + used[each.host]);
            used[each.host] += each.bytes.size();
        }
    }

    /// One piece, and so one message, for all the blocks of a variable.
    static std::vector<block> joined(std::span<const block> blocks) {
        std::vector<block> pieces;
        for (const block& b : blocks) {
            if (pieces.empty() || pieces.back().variable != b.variable) {
                pieces.push_back(b);
            } else {
                pieces.back().size += b.size;
            }
        }
        return pieces;
    }

    const processes& hosts_;
    std::vector<std::vector<block>> shares_;                      // the pieces that each process owns
    std::vector<std::size_t> senders_;                            // the process that holds each subtree
    std::vector<std::pair<std::size_t, std::size_t>> additions_;  // of those subtrees, in order
    std::vector<std::vector<std::vector<std::byte>>> received_;   // by piece that we own, then by subtree
    packets outgoing_, incoming_;
};

/// A copy of a model, whose variables hold a gradient.
template <has_variables Model>
class gradient_copy {
public:
    gradient_copy(const Model& original, const variable_list& all)
        : model(original), memory(all.size()), all_(all) {
        locate();
    }

    /// Finds the variables again, since assigning to an array may move or resize it.
    void locate() {
        std::size_t next = 0;
        variable_visitor visit(
            [this, &next](std::string_view, dtype, const layout& where, std::byte* data, variable_role) {
                if (next < all_.size()) {
                    check_layout(all_[next], where);
                    memory[next] = data;
                }
                ++next;
            });
        model.variables(visit);
        if (next != all_.size())
            fail("the model named ", all_.size(), " variables, and its gradient names ", next);
    }

    Model model;
    gradient_memory memory;

private:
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

    const variable_list& all_;
};

/// The gradients that one replica holds: one for each subtree of its micro-batches, and one at work.
template <has_variables Model>
struct alignas(interference_size) replica_gradients {
    std::deque<gradient_copy<Model>> copies;
    partial_sums<const gradient_memory*> sums;
};

/// Adds up the gradients of a step's micro-batches, for some of a model's variables, in the fixed tree.
template <has_variables Model, class Strategy>
class gradient_sum {
public:
    /// A collective. The phases of a step take turns with one `store`, which has an entry for each local
    /// replica.
    gradient_sum(const team<Strategy>& crew, const Model& model, const variable_list& all,
                 const std::vector<std::size_t>& chosen, std::size_t leaves,
                 std::vector<replica_gradients<Model>>& store)
        : crew_(crew),
          model_(model),
          all_(all),
          blocks_(blocks_of(all, chosen)),
          leaves_(leaves),
          store_(store) {
        if (crew.hosts().count() > 1) between_hosts_.emplace(crew.hosts(), crew.where(), leaves, blocks_);
    }

    const std::vector<block>& blocks() const { return blocks_; }

    /// On a replica, before its first micro-batch.
    void start(std::size_t member) { store_[member].sums.restart(leaves_); }

    /// On a replica, for each of its micro-batches in turn: `backward` is given a gradient of zeros to fill.
    void add(std::size_t member, std::size_t micro_batch, std::invocable<Model&> auto backward) {
        auto& [copies, sums] = store_[member];
        const std::size_t depth = sums.subtrees().size();
        gradient_copy<Model>& gradient =
            depth < copies.size() ? copies[depth] : copies.emplace_back(model_, all_);
        for (const block& b : blocks_) std::memset(in(gradient.memory, b), 0, b.size);
        backward(gradient.model);
        gradient.locate();
        sums.push({micro_batch, 1, &gradient.memory},
                  [&](const gradient_memory* left, const gradient_memory* right) {
                      for (const block& b : blocks_) add_block(b, in(*left, b), in(*right, b));
                  });
    }

    /// After the run, a collective: finishes the sum, and calls `inspect(i)` once block i is whole.
    void finish(std::invocable<std::size_t> auto inspect) {
        local_.restart(leaves_);
        additions_.clear();
        for (const auto& each : store_) {
            for (const auto& sum : each.sums.subtrees()) {
                local_.push(sum, [&](auto left, auto right) { additions_.emplace_back(left, right); });
            }
        }
        crew_.share_out(blocks_.size(), [&](std::size_t i) {
            const block& b = blocks_[i];
            for (const auto& [left, right] : additions_) add_block(b, in(*left, b), in(*right, b));
            if (!between_hosts_) inspect(i);
        });
        if (!between_hosts_) return;
        (*between_hosts_)(local_.subtrees());
        crew_.share_out(blocks_.size(), inspect);
    }

    /// Outside a step: whether `backward` gives a finite gradient. It spoils the sum.
    bool is_finite(std::invocable<Model&> auto backward) {
        start(0);
        add(0, 0, backward);
        return std::all_of(blocks_.begin(), blocks_.end(), [&](const block& b) {
            return std::isfinite(largest_magnitude(b, in(store_[0].copies.front().memory, b)));
        });
    }

    /// A block of the finished sum.
    std::byte* total(const block& b) const { return in(*local_.subtrees().front().holder, b); }

private:
    static std::byte* in(const gradient_memory& gradient, const block& b) {
        return gradient[b.variable] + b.offset;
    }

    const team<Strategy>& crew_;
    const Model& model_;
    const variable_list& all_;
    std::vector<block> blocks_;
    std::size_t leaves_;
    std::vector<replica_gradients<Model>>& store_;
    partial_sums<const gradient_memory*> local_;
    std::vector<std::pair<const gradient_memory*, const gradient_memory*>> additions_;
    std::optional<process_sum> between_hosts_;
};

}  // namespace xloss::detail::XLOSS_ISA
