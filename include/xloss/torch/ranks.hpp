#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <xloss/strategy/external.hpp>
#include <xloss/torch/tensor.hpp>

namespace xloss {

/// A process group of `torch.distributed`, as the replica of a loss under `strategy::external<Exchange>`. A
/// loss on tensors then returns an ordinary tensor, with the result of all ranks together. So each call is a
/// collective. The group needs a back end for the CPU, such as gloo.
template <strategy::gradient_exchange Exchange>
class torch_ranks final : public strategy::external<Exchange> {
    using group_pointer = c10::intrusive_ptr<c10d::ProcessGroup>;

public:
    static constexpr bool joins_results = true;

    explicit torch_ranks(group_pointer group)
        : strategy::external<Exchange>(checked(group).getRank(), checked(group).getSize(),
                                       [group](std::span<const std::byte> mine, std::span<std::byte> all) {
                                           gather(*group, mine, mine.size(), [&](std::size_t rank) {
                                               return all.subspan(rank * mine.size(), mine.size());
                                           });
                                       }),
          group_(std::move(group)) {}

private:
    static const c10d::ProcessGroup& checked(const group_pointer& group) {
        if (!group) detail::fail("torch_ranks needs a process group, and got a null pointer");
        return *group;
    }

    /// All-gathers each rank's `mine`, of up to `longest` bytes, to `target(rank)`.
    static void gather(c10d::ProcessGroup& group, std::span<const std::byte> mine, std::size_t longest,
                       detail::function_ref<std::span<std::byte>(std::size_t)> target) {
        const auto bytes_of = [](const at::Tensor& tensor) {
            return static_cast<std::byte*>(tensor.mutable_data_ptr());
        };
        std::vector<at::Tensor> sent{detail::libtorch::allocate(shape{longest}, at::kByte).zero_()};
        std::ranges::copy(mine, bytes_of(sent[0]));
        std::vector<std::vector<at::Tensor>> received(1);
        for (int rank = 0; rank < group.getSize(); ++rank)
            received[0].push_back(detail::libtorch::allocate(shape{longest}, at::kByte));
        group.allgather(received, sent)->wait();
        for (std::size_t rank = 0; rank < received[0].size(); ++rank)
            std::copy_n(bytes_of(received[0][rank]), target(rank).size(), target(rank).data());
    }

    /// A group takes any length in one message.
    void all_gather_bytes(const detail::collective& /*call*/, const detail::partition& parts) const override {
        const std::size_t longest = parts.longest(this->count());
        if (longest != 0)
            gather(*group_, parts[this->index()], longest, [&](std::size_t rank) { return parts[rank]; });
    }

    /// Each rank gathers the terms of its part, and adds them in the order of the ranks.
    void reduce_scatter_bytes(const detail::collective& /*call*/, const detail::partition& parts,
                              detail::adder add) const override {
        const std::span<std::byte> mine = parts[this->index()];
        const at::Tensor terms = detail::libtorch::allocate(shape{this->count(), mine.size()}, at::kByte);
        for (std::size_t owner = 0; owner < this->count(); ++owner) {
            if (parts[owner].empty()) continue;
            std::vector<at::Tensor> sent{
                at::from_blob(parts[owner].data(), {std::ssize(parts[owner])}, at::kByte)};
            std::vector<std::vector<at::Tensor>> received;
            if (owner == this->index()) received.push_back(terms.unbind());
            c10d::GatherOptions options;
            options.rootRank = static_cast<std::int64_t>(owner);
            group_->gather(received, sent, options)->wait();
        }
        const auto* const first = static_cast<const std::byte*>(terms.const_data_ptr());
        detail::add_in_order(
            mine, this->count(), [&](std::size_t rank) { return first + rank * mine.size(); }, add);
    }

    group_pointer group_;
};

}  // namespace xloss
