#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <c10/util/SmallVector.h>
#include <torch/csrc/autograd/function.h>

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <xloss/support/fail.hpp>

namespace xloss::detail::libtorch {

/// An input, and the gradient that the forward pass wrote for it.
struct differentiated {
    at::Tensor input, gradient;
    std::optional<std::int64_t> class_axis;  ///< if the call names one, and the input has it
};

/// LibTorch's graph used to hold its nodes by `shared_ptr`.
template <std::derived_from<torch::autograd::Node> Node>
auto make_node() {
    if constexpr (std::derived_from<Node, c10::intrusive_ptr_target>) {
        return c10::make_intrusive<Node>();
    } else {
        return std::make_shared<Node>();
    }
}

/// The backward step of a loss. Its gradients are already computed, for an upstream gradient of 1, so it only
/// scales them. It derives from `Node`, since `autograd::Function` costs more than a small batch's loss.
class loss_node final : public torch::autograd::Node {
public:
    /// Makes `result` depend on the inputs.
    static void attach(at::Tensor& result, std::span<differentiated> inputs) {
        auto node = make_node<loss_node>();
        for (auto& [input, gradient, class_axis] : inputs) {
            node->add_next_edge(torch::autograd::impl::gradient_edge(input));
            node->gradients_.push_back(std::move(gradient));
            node->class_axes_.push_back(class_axis);
        }
        torch::autograd::create_gradient_edge(result, std::move(node));
    }

    std::string name() const override { return "XlossBackward"; }

    void release_variables() override {
        const std::lock_guard lock(mutex_);
        gradients_.clear();
    }

private:
    using tensors = torch::autograd::variable_list;

    // The engine converts each result to its input's dtype.
    tensors apply(tensors&& upstream) override {
        if (at::GradMode::is_enabled()) {
            fail<std::logic_error>(
                "a loss has no second derivative, so its backward pass does not take create_graph");
        }
        tensors results = take(torch::autograd::get_current_graph_task_keep_graph());
        const at::Tensor& factor = upstream[0];
        if (!factor.defined()) return tensors(results.size());

        const double total = (factor.dim() == 0 ? factor : factor.sum()).item<double>();
        if (factor.dim() == 0 && total == 1) return results;
        for (std::size_t i = 0; i < results.size(); ++i) {
            at::Tensor& gradient = results[i];
            // A masked row's gradient is 0 whatever comes from upstream.
            const at::Tensor zeros = std::isfinite(total) ? at::Tensor() : gradient.eq(0);
            gradient.mul_(factor.dim() == 0 ? factor : along_rows(factor, gradient, class_axes_[i]));
            if (zeros.defined()) gradient.masked_fill_(zeros, 0);
        }
        return results;
    }

    /// Gradients that nothing else refers to: copies if the graph is kept, and otherwise the originals.
    tensors take(bool keep_graph) {
        const std::lock_guard lock(mutex_);
        if (gradients_.empty()) {
            fail<std::logic_error>(
                "backward ran through this loss a second time. Pass retain_graph to the first");
        }
        if (!keep_graph) return std::exchange(gradients_, {});
        tensors copies;
        for (const at::Tensor& gradient : gradients_) copies.push_back(gradient.clone());
        return copies;
    }

    /// One factor a row, in a shape that broadcasts over the elements of `gradient`'s rows.
    static at::Tensor along_rows(const at::Tensor& factors, const at::Tensor& gradient,
                                 std::optional<std::int64_t> class_axis) {
        if (class_axis && factors.dim() + 1 == gradient.dim()) return factors.unsqueeze(*class_axis);
        std::vector<std::int64_t> sizes = factors.sizes().vec();
        sizes.resize(static_cast<std::size_t>(gradient.dim()), 1);
        return factors.reshape(sizes);
    }

    tensors gradients_;
    c10::SmallVector<std::optional<std::int64_t>, 2> class_axes_;
};

}  // namespace xloss::detail::libtorch
