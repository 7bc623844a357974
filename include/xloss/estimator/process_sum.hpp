#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include <xloss/batch/topology.hpp>
#include <xloss/estimator/blocks.hpp>
#include <xloss/estimator/processes.hpp>
#include <xloss/estimator/sum_tree.hpp>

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

}  // namespace xloss::detail::XLOSS_ISA
