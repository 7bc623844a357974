#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_local_scalar_dense_native.h>
#include <ATen/ops/mul_cpu_dispatch.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/version.h>

#include <cmath>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <xloss/support/fail.hpp>

// Compiled autograd's interface for nodes changes between versions.
#define XLOSS_COMPILED_AUTOGRAD (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14)
#if XLOSS_COMPILED_AUTOGRAD
#include <torch/csrc/dynamo/compiled_autograd.h>
#endif

namespace xloss::detail::libtorch {

using tensors = std::vector<at::Tensor>;

/// LibTorch's graph used to hold its nodes by `shared_ptr`.
template <std::derived_from<torch::autograd::Node> Node>
auto make_node() {
    if constexpr (std::derived_from<Node, c10::intrusive_ptr_target>) {
        return c10::make_intrusive<Node>();
    } else {
        return std::make_shared<Node>();
    }
}

/// Multiplies a gradient in place on its device, and returns whether it could.
using device_scaler = bool (*)(const at::Tensor& gradient, const at::Tensor& factor);

/// Multiplies gradients by a tensor of one number. It works in place on memory that nothing else refers to,
/// and a factor of 1 then costs nothing. A 0 stays 0, so a masked row has no gradient whatever comes from
/// upstream. Where nothing records them it calls the CPU's kernels directly, since dispatch costs more than a
/// small batch's loss.
inline tensors scaled(const at::Tensor& factor, tensors gradients, device_scaler on_device = nullptr) {
    for (at::Tensor& gradient : gradients) {
        const bool is_recorded = at::GradMode::is_enabled() || at::isTensorSubclassLike(gradient) ||
                                 at::isTensorSubclassLike(factor);
        const auto is_shared = [&] {
            return gradient.storage().use_count() != 1 ||
                   torch::autograd::get_current_graph_task_keep_graph();
        };
        if (on_device != nullptr && !is_recorded) {
            if (is_shared()) gradient = gradient.clone();
            if (on_device(gradient, factor)) continue;
        }
        const double number = is_recorded || !factor.is_cpu() || on_device != nullptr
                                  ? NAN
                                  : at::native::_local_scalar_dense_cpu(factor).toDouble();
        if (!std::isfinite(number)) {
            gradient = gradient.mul(factor).masked_fill_(gradient.eq(0), 0);
        } else if (is_shared()) {
            gradient = at::cpu::mul(gradient, factor);
        } else if (number != 1) {
            at::cpu::mul_(gradient, factor);
        }
    }
    return gradients;
}

/// How a node finds the gradients from the upstream one and from the tensors that it has saved.
struct backward_rule {
    std::function<tensors(const at::Tensor& upstream, tensors saved)> apply;

    /// Rules with equal identities must be interchangeable. One with none cannot be traced.
    std::vector<c10::IValue> identity{true};
};

/// The backward step of a loss. It derives from `Node`, since `autograd::Function` costs more than a small
/// batch's loss, and `torch.func` refuses it. All its tensors are `SavedVariable`s, which activation
/// checkpointing can drop and compute again.
class loss_node final : public torch::autograd::Node {
public:
    /// Makes a value depend on some inputs, whose `gradients` the forward pass has computed for an upstream
    /// gradient of 1. Those are outputs of the node too, so that differentiating them is an error and not 0.
    static void attach(at::Tensor& value, const tensors& inputs, tensors& gradients,
                       device_scaler on_device) {
        const auto node = link(value, inputs);
        node->rule_.apply = [on_device](const at::Tensor& upstream, tensors saved) {
            return scaled(upstream, std::move(saved), on_device);
        };
        for (at::Tensor& gradient : gradients) {
            torch::autograd::create_gradient_edge(gradient, node);
            node->saved_.emplace_back(gradient, /*is_output=*/true);
        }
    }

    /// The same for gradients that `rule` computes in the backward pass, from the `arguments` of the call.
    static void defer(at::Tensor& value, const tensors& inputs, const tensors& arguments,
                      backward_rule rule) {
        const auto node = link(value, inputs);
        node->rule_ = std::move(rule);
        node->saves_outputs_ = false;
        for (const at::Tensor& argument : arguments) node->saved_.emplace_back(argument, /*is_output=*/false);
    }

    std::string name() const override { return "XlossBackward"; }

    void release_variables() override {
        const std::lock_guard lock(mutex_);
        for (torch::autograd::SavedVariable& each : saved_) each.reset_data();
    }

#if XLOSS_COMPILED_AUTOGRAD
    void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const override {
        if (rule_.identity.empty()) {
            fail<std::logic_error>(
                "compiled autograd cannot record this backward pass. Register the loss with xl::define_op");
        }
        for (const c10::IValue& part : rule_.identity) args.collect(part, /*nested=*/true);
        args.collect(saved_, saves_outputs_);
    }

    tensors apply_with_saved(const tensors& upstream,
                             torch::dynamo::autograd::SwapSavedVariables& swap) override {
        namespace compiled = torch::dynamo::autograd;
        swap.before(saved_);
        std::vector<c10::IValue> packed;
        for (const torch::autograd::SavedVariable& each : saved_) packed.emplace_back(each.unpack(getptr()));
        const auto on_packed = [rule = rule_, count = num_outputs()](const tensors& given,
                                                                     const std::vector<c10::IValue>& values) {
            tensors saved;
            for (const c10::IValue& value : values)
                saved.push_back(value.isTensor() ? value.toTensor() : at::Tensor());
            return follow(rule, given, std::move(saved), count);
        };
        const auto& python = compiled::getPyCompilerInterface();
        const std::vector<at::TypePtr> schema(packed.size(), at::OptionalType::ofTensor());
        const std::string function =
            python->bind_function(swap.get_py_compiler(), name(), on_packed, schema,
                                  /*is_custom_function=*/true, /*is_traceable=*/true);
        const auto metadata = compiled::get_input_metadata(next_edges());
        tensors results = python->call_function(
            swap.get_py_compiler(), "apply_functional", function, upstream, packed,
            compiled::IValuePacker<std::remove_const_t<decltype(metadata)>>::pack(metadata));
        swap.after(saved_);
        return results;
    }
#endif

private:
    template <class Self = loss_node>
    static decltype(make_node<Self>()) link(at::Tensor& value, const tensors& inputs) {
        auto node = make_node<Self>();
        for (const at::Tensor& input : inputs)
            node->add_next_edge(torch::autograd::impl::gradient_edge(input));
        torch::autograd::create_gradient_edge(value, node);
        return node;
    }

    // The engine converts each result to its input's dtype.
    tensors apply(tensors&& upstream) override { return follow(rule_, upstream, unpack(), num_outputs()); }

    static tensors follow(const backward_rule& rule, const tensors& upstream, tensors saved,
                          std::size_t count) {
        for (std::size_t i = 1; i < upstream.size(); ++i) {
            if (upstream[i].defined()) fail<std::logic_error>("a loss has no second derivative");
        }
        return upstream[0].defined() ? rule.apply(upstream[0], std::move(saved)) : tensors(count);
    }

    /// The saved tensors. Unless the graph is kept, the node lets go of them, so that they can be reused.
    tensors unpack() {
        const std::lock_guard lock(mutex_);
        tensors all;
        for (torch::autograd::SavedVariable& each : saved_) {
            all.push_back(each.unpack(getptr()));
            if (!torch::autograd::get_current_graph_task_keep_graph()) each.reset_data();
            if (saves_outputs_ && !at::GradMode::is_enabled()) all.back() = all.back().variable_data();
        }
        return all;
    }

    backward_rule rule_;
    std::vector<torch::autograd::SavedVariable> saved_;
    bool saves_outputs_ = true;
};

}  // namespace xloss::detail::libtorch
