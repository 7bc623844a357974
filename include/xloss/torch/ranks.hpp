#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <xloss/strategy/external.hpp>
#include <xloss/torch/group.hpp>
#include <xloss/torch/tensor.hpp>

namespace xloss {

/// A process group of `torch.distributed`, as the replica of a loss under `strategy::external<Exchange>`. A
/// loss on tensors then returns an ordinary tensor, with the result of all ranks together. So each call is a
/// collective.
template <strategy::gradient_exchange Exchange>
class torch_ranks final : public detail::libtorch::tensor_group, public strategy::external<Exchange> {
public:
    static constexpr bool joins_results = true;

    explicit torch_ranks(detail::libtorch::group_pointer ranks)
        : tensor_group(std::move(ranks)),
          strategy::external<Exchange>(
              group().getRank(), group().getSize(),
              [link = tensor_group(*this)](std::span<const std::byte> mine, std::span<std::byte> all) {
                  gather(link, mine, mine.size(),
                         [&](std::size_t rank) { return all.subspan(rank * mine.size(), mine.size()); });
              }) {}

private:
    static at::Tensor message_of(const tensor_group& link, std::span<const std::byte> bytes) {
        return at::from_blob(const_cast<std::byte*>(bytes.data()), {std::ssize(bytes)}, at::kByte)
            .to(link.messenger());
    }

    /// All-gathers each rank's `mine`, of up to `longest` bytes, to `target(rank)`.
    static void gather(const tensor_group& link, std::span<const std::byte> mine, std::size_t longest,
                       detail::function_ref<std::span<std::byte>(std::size_t)> target) {
        for (std::size_t rank = 0;
             const at::Tensor& part : link.gather_padded(message_of(link, mine), longest)) {
            const std::span<std::byte> to = target(rank++);
            std::copy_n(static_cast<const std::byte*>(part.cpu().const_data_ptr()), to.size(), to.data());
        }
    }

    /// A group takes any length in one message.
    void all_gather_bytes(const detail::collective& /*call*/, const detail::partition& parts) const override {
        gather(*this, parts[this->index()], parts.longest(this->count()),
               [&](std::size_t rank) { return parts[rank]; });
    }

    /// Each rank gathers the terms of its part, and adds them in the order of the ranks.
    void reduce_scatter_bytes(const detail::collective& /*call*/, const detail::partition& parts,
                              detail::adder add) const override {
        const std::span<std::byte> mine = parts[this->index()];
        at::Tensor terms =
            detail::libtorch::allocate(shape{this->count(), mine.size()}, at::kByte).to(messenger());
        for (std::size_t owner = 0; owner < this->count(); ++owner) {
            if (parts[owner].empty()) continue;
            std::vector<at::Tensor> sent{message_of(*this, parts[owner])};
            std::vector<std::vector<at::Tensor>> received;
            if (owner == this->index()) received.push_back(terms.unbind());
            c10d::GatherOptions options;
            options.rootRank = static_cast<std::int64_t>(owner);
            group().gather(received, sent, options)->wait();
        }
        terms = terms.cpu();
        const auto* const first = static_cast<const std::byte*>(terms.const_data_ptr());
        detail::add_in_order(
            mine, this->count(), [&](std::size_t rank) { return first + rank * mine.size(); }, add);
    }
};

}  // namespace xloss
