#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <xloss/cuda/back_end.hpp>
#include <xloss/torch/call.hpp>
#include <xloss/torch/cuda/conclude.hpp>
#include <xloss/torch/cuda/heads.hpp>
#include <xloss/torch/cuda/stream.hpp>

// Runs a call on CUDA tensors, on PyTorch's current stream.

namespace xloss::detail::libtorch {

/// The driver's back end for that.
class cuda_back_end final : public gpu::device_back_end {
public:
    cuda_back_end(const gpu::device_kernels& kernels, const double* numbers, tensor_call& c, torch_stream& on,
                  cuda_heads* heads)
        : device_back_end(kernels, numbers), call_(c), on_(on), heads_(heads) {
        avoids_host_collectives = c.joins;
        if (!c.stored_step.numbers.defined()) return;
        c.where.step = &any_divisor_;
        c.where.statistics = &no_statistics_;
    }

    void bind(const checked_call& batch) override {
        device_back_end::bind(batch);
        if (heads_ != nullptr) heads_->bind(batch.width);
        if (call_.stored_step.numbers.defined()) take_step(batch);
    }

    void run(const communicator& replica, row_range rows, const scaling& by,
             exact_accumulator& /*sum*/) const override {
        run_on(on_, replica, rows, by);
    }

    /// What the tasks that end the call need to know of it.
    gpu::finished_call finished(const gpu::error_context& context) const {
        const real_range range(dtype::f32);
        gpu::finished_call all{record_,
                               on_.results,
                               step_,
                               std::max(range.least_divisor(), std::abs(context.multiplier) / range.most),
                               range.most_divisor(),
                               &gpu::mailboxes::of(on_.device)};
        std::memcpy(all.record.context, &context, sizeof context);
        return all;
    }

private:
    /// The host knows the step's size alone. A kernel checks the rest, when it ends the call.
    void take_step(const checked_call& batch) {
        const call_phases phases = phases_of(batch);
        const at::Tensor& stored = call_.stored_step.numbers;
        const std::span numbers(stored.const_data_ptr<double>(), static_cast<std::size_t>(stored.numel()));
        step_ = numbers.data();
        on_.divisor = &numbers[step_tensor::divisor_place];
        if (phases.is_counted() && numbers.size() == step_tensor::header + phases.all_statistics()) {
            no_statistics_.fingerprint = phases.fingerprint();
            on_.statistics = numbers.subspan(step_tensor::header);
        }
        // A rank with no rows may have another width.
        std::ranges::copy(step_tensor::expected(call_.stored_step.op, call_,
                                                batch.rows != 0 ? no_statistics_.fingerprint : 0,
                                                gpu::count_all(batch, batch.part(0, 1)).rows),
                          record_.step);
    }

    tensor_call& call_;
    torch_stream& on_;
    cuda_heads* heads_;
    normaliser any_divisor_;
    step_statistics no_statistics_;
    const double* step_ = nullptr;
    gpu::call_record record_{};
};

/// A call whose heads have been lowered, and whose arrays are such as the kernels take.
class cuda_call {
public:
    cuda_call(tensor_call& c, at::ScalarType common) : on(*c.device), element(common), call_(c) {
        if (c.where.strategy != nullptr || (c.where.replica != nullptr && !c.joins)) {
            fail(
                "on CUDA tensors, the replicas are the ranks of a process group. "
                "Use strategy::external, with xl::torch_ranks");
        }
        if (c.running != nullptr)
            fail(
                "on CUDA tensors, the host has no sum to add to a running mean. Add up the values as "
                "tensors");
        c.on_device = true;
        on.begin_call();
        const auto is_part = [](const array_argument& a) { return a.part != head_part::whole; };
        if (std::ranges::none_of(c.arrays, is_part)) return;
        // A tile of float16 would flush its gradient to zero.
        if (element == at::kHalf) element = at::kFloat;
        on.heads = &heads_.emplace(c, on, element);
    }

    cuda_heads* heads() { return heads_ ? &*heads_ : nullptr; }

    /// Copies each array that has another dtype than its port, or more than three strides.
    void conform_to(const gpu::device_kernels& kernels) {
        const geometry batch = measure(call_, kernels.formula, dtype::f32);
        for (array_argument& a : call_.arrays) {
            if (a.is_product() || a.stays_on_host) continue;
            dtype type = a.type;
            for (std::size_t i = 0; i < kernels.formula.inputs.size() && a.per_element(); ++i) {
                if (a.belongs_to(kernels.formula.inputs[i]))
                    type = a.is_gradient() ? kernels.ports[i].gradient : kernels.ports[i].element;
            }
            const axis_set columns = a.per_element() ? batch.columns : axes_from(shape::max_rank);
            if (type == a.type &&
                gpu::has_three_strides(a.as_rows(columns, a.per_element() ? batch.width : 1)))
                continue;
            const at::Tensor given = on.tensor_of(a);
            const at::Tensor copy = on.empty(a.shape(), scalar_type_of(type)).copy_(given);
            if (a.is_gradient()) gradients_.emplace_back(given, copy);
            replace(a, copy);
        }
    }

    /// Makes an array refer to a tensor, which it keeps.
    void replace(array_argument& a, const at::Tensor& tensor) { a = as_array(a, held_.emplace_back(tensor)); }

    /// Gives the caller the gradients.
    void finish() {
        for (const auto& [given, copy] : gradients_) given.copy_(copy);
        if (heads_) heads_->finish();
    }

    torch_stream on;
    at::ScalarType element;

private:
    tensor_call& call_;
    std::optional<cuda_heads> heads_;
    tensors held_;
    std::vector<std::pair<at::Tensor, at::Tensor>> gradients_;
};

}  // namespace xloss::detail::libtorch
