#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/DeviceGuard.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include <xloss/cuda/stream.hpp>
#include <xloss/torch/cuda/platform.hpp>
#include <xloss/torch/group.hpp>
#include <xloss/torch/tensor.hpp>

namespace xloss::detail::libtorch {

/// PyTorch's current stream of a device, its allocator and its process groups. While this lives, that device
/// is current, and ATen's operators run outside autograd and autocast.
class torch_stream final : public gpu::device_stream {
public:
    explicit torch_stream(at::Device where) : where_(where), current_(where), handle_(current_stream(where)) {
        device = where.index();
    }

    cudaStream_t stream() const override { return handle_; }

    gpu::device_memory allocate(std::size_t bytes) const override {
        const auto owner = std::make_shared<at::Tensor>(empty({bytes}, at::kByte));
        return {owner, owner->mutable_data_ptr()};
    }

    void all_reduce(const communicator& replica, std::span<gpu::word> words, gpu::combine how,
                    gpu::word* to) const override {
        const layout flat = row_major({words.size()});
        const at::Tensor total = tensor_at(to, flat, at::kLong);
        if (to != words.data()) total.copy_(tensor_at(words.data(), flat, at::kLong));
        tensor_group::of(replica).combine(
            total, how == gpu::combine::sum ? c10d::ReduceOp::SUM : c10d::ReduceOp::MAX);
    }

    /// Gives it `results` of zeros, which a call needs.
    void begin_call() {
        memory_ = allocate(sizeof *results);
        results = static_cast<gpu::call_results*>(memory_.get());
        clear(results, sizeof *results);
    }

    at::Tensor empty(const shape& lengths, at::ScalarType type) const {
        return at::empty(std::vector<std::int64_t>(lengths.begin(), lengths.end()), options(type));
    }

    at::TensorOptions options(at::ScalarType type) const { return at::TensorOptions(where_).dtype(type); }

    /// A tensor that refers to the elements of an array on this device.
    at::Tensor tensor_of(const array_argument& a) const {
        return tensor_at(a.as_rows(0, 1).data, a.footprint().layout, scalar_type_of(a.type));
    }

    at::Tensor tensor_at(const void* data, const layout& where, at::ScalarType type) const {
        if (where.shape.count() == 0) return empty(where.shape, type);
        const std::vector<std::int64_t> sizes(where.shape.begin(), where.shape.end());
        const std::vector<std::int64_t> strides(where.strides.begin(),
                                                where.strides.begin() + std::ssize(sizes));
        return at::for_blob(const_cast<void*>(data), sizes)
            .strides(strides)
            .options(options(type))
            .target_device(where_)
            .make_tensor();
    }

private:
    at::Device where_;
    c10::DeviceGuard current_;
    at::AutoDispatchBelowADInplaceOrView below_autograd_;
    c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
    cudaStream_t handle_;
    gpu::device_memory memory_;
};

}  // namespace xloss::detail::libtorch
