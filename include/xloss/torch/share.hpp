#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/full_like.h>
#include <torch/csrc/autograd/autograd.h>

#include <concepts>
#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include <xloss/reduction/share.hpp>
#include <xloss/support/fail.hpp>

namespace xloss {

struct backward_options {
    double scale = 1;  ///< multiplies the gradients, as `(loss * scale).backward()` would
    bool retain_graph = false;
};

/// What a loss on tensors returns on a replica: a `share`, and so no number until `replica.reduce(share)`,
/// from which a backward pass can start.
class [[nodiscard]] torch_share : public share {
public:
    /// The share of no rows, to add others to.
    torch_share() = default;

    /// `root` stands for the share in autograd's graph. Its value is never read.
    torch_share(const share& value, const at::Tensor& root) : share(value) {
        if (root.requires_grad()) roots_.push_back(root);
    }

    /// Adds this replica's part of the loss's gradient to the leaves. It is no collective.
    void backward(backward_options options = {}) const { run_backward(roots_, options); }

    /// Adds a share of the same step. Throws if the two were counted apart.
    torch_share& operator+=(const torch_share& other) {
        share::operator+=(other);
        roots_ = roots_of({*this, other});
        return *this;
    }

    torch_share operator+(const std::same_as<torch_share> auto& other) const {
        return torch_share(*this) += other;
    }

    friend void backward(std::initializer_list<torch_share> shares, backward_options options);

private:
    static std::vector<at::Tensor> roots_of(std::initializer_list<torch_share> shares) {
        std::vector<at::Tensor> all;
        for (const torch_share& each : shares) all.insert(all.end(), each.roots_.begin(), each.roots_.end());
        return all;
    }

    static void run_backward(const std::vector<at::Tensor>& roots, backward_options options) {
        if (roots.empty()) {
            detail::fail<std::logic_error>(
                "this share has no backward pass: none of its inputs required grad, or grad mode was off");
        }
        std::vector<at::Tensor> upstream;
        for (const at::Tensor& root : roots) upstream.push_back(at::full_like(root, options.scale));
        torch::autograd::backward(roots, upstream, options.retain_graph);
    }

    std::vector<at::Tensor> roots_;
};

/// What `NONE` returns on a replica: a tensor of that replica's examples. Their mean is not the batch's, so
/// it does not compile. A mean along given axes does.
class replica_values : public at::Tensor {
public:
    explicit replica_values(at::Tensor values) : at::Tensor(std::move(values)) {}

    at::Tensor mean(at::OptionalIntArrayRef axes, bool keepdim = false,
                    std::optional<at::ScalarType> type = {}) const {
        return at::Tensor::mean(axes, keepdim, type);
    }

    template <bool Allowed = false>
    at::Tensor mean(std::optional<at::ScalarType> /*type*/ = {}) const {
        static_assert(
            Allowed,
            "these are one replica's values, so their mean would depend on the split. Write "
            "make_loss<reduction::SUM_OVER_GLOBAL_BATCH, ...>, with any further arithmetic in the formula");
        return {};
    }
};

namespace detail::libtorch {

template <class A, class B>
concept share_and_tensor = (std::derived_from<A, share> && std::derived_from<B, at::Tensor>) ||
                           (std::derived_from<A, at::Tensor> && std::derived_from<B, share>);

template <class A, class B>
torch_share refuse_tensor_operand() {
    static_assert(
        !share_and_tensor<A, B>,
        "a share is one replica's part of the loss, and does not combine with a tensor, which would "
        "count once a replica. Make that term a loss too, under once(replica) if it is a penalty, and "
        "write xl::backward({a, b}). For a factor, write share.backward({.scale = factor})");
    return {};
}

}  // namespace detail::libtorch

// An operator's name cannot be a template argument.
#define XLOSS_OPERATOR(symbol)                                  \
    template <class A, class B>                                 \
    requires detail::libtorch::share_and_tensor<A, B>           \
    auto operator symbol(const A& /*a*/, const B& /*b*/) {      \
        return detail::libtorch::refuse_tensor_operand<A, B>(); \
    }

XLOSS_OPERATOR(+)
XLOSS_OPERATOR(-)
XLOSS_OPERATOR(*)
XLOSS_OPERATOR(/)
XLOSS_OPERATOR(+=)
XLOSS_OPERATOR(-=)
XLOSS_OPERATOR(*=)
XLOSS_OPERATOR(/=)

#undef XLOSS_OPERATOR

/// One backward pass for the sum of several losses, such as a model's heads, whose shares do not add.
inline void backward(std::initializer_list<torch_share> shares, backward_options options = {}) {
    torch_share::run_backward(torch_share::roots_of(shares), options);
}

}  // namespace xloss
