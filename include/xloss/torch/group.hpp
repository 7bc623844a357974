#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <xloss/strategy/communicator.hpp>

namespace xloss::detail::libtorch {

using group_pointer = c10::intrusive_ptr<c10d::ProcessGroup>;

/// A process group's collectives on tensors. On a GPU, NCCL makes the stream wait for them, and not the host.
class tensor_group {
public:
    explicit tensor_group(group_pointer group) : group_(std::move(group)) {
        if (!group_) fail("torch_ranks needs a process group, and got a null pointer");
    }

    /// That of a replica which is a `torch_ranks`.
    static const tensor_group& of(const communicator& replica) {
        return dynamic_cast<const tensor_group&>(replica);
    }

    c10d::ProcessGroup& group() const { return *group_; }

    /// Where the host's numbers go to be exchanged: the current GPU, if the group has no back end for the
    /// CPU.
    at::Device messenger() const {
        const std::vector<at::Device> devices = group_->getDeviceTypes();
        return devices.empty() || std::ranges::any_of(devices, &at::Device::is_cpu) ? at::kCPU : devices[0];
    }

    void combine(const at::Tensor& terms, c10d::ReduceOp::RedOpType how = c10d::ReduceOp::SUM) const {
        std::vector<at::Tensor> all{terms};
        c10d::AllreduceOptions options;
        options.reduceOp = how;
        group_->allreduce(all, options)->wait();
    }

    /// Each rank's tensor, after it has been padded to `longest` entries of its first axis.
    std::vector<at::Tensor> gather_padded(const at::Tensor& mine, std::size_t longest) const {
        std::vector<std::int64_t> sizes = mine.sizes().vec();
        sizes[0] = static_cast<std::int64_t>(longest);
        std::vector<at::Tensor> sent{mine.new_zeros(sizes)};
        sent[0].narrow(0, 0, mine.size(0)).copy_(mine);
        std::vector<std::vector<at::Tensor>> received(1);
        for (int rank = 0; rank < group_->getSize(); ++rank) received[0].push_back(mine.new_empty(sizes));
        if (sent[0].numel() != 0) group_->allgather(received, sent)->wait();
        return received[0];
    }

    /// The ranks' tensors end to end. Those of rank r are the entries from `starts[r]` on.
    at::Tensor concatenate(const at::Tensor& mine, std::span<const std::size_t> starts) const {
        std::size_t longest = 0;
        for (std::size_t r = 1; r < starts.size(); ++r)
            longest = std::max(longest, starts[r] - starts[r - 1]);
        std::vector<at::Tensor> parts = gather_padded(mine, longest);
        for (std::size_t r = 0; r < parts.size(); ++r)
            parts[r] = parts[r].narrow(0, 0, static_cast<std::int64_t>(starts[r + 1] - starts[r]));
        return at::cat(parts);
    }

private:
    group_pointer group_;
};

}  // namespace xloss::detail::libtorch
