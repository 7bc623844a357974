#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros_like.h>

#include <concepts>
#include <cstddef>
#include <iterator>
#include <type_traits>
#include <unordered_set>
#include <vector>

#include <xloss/strategy/replica.hpp>
#include <xloss/torch/tensor.hpp>

// Data parallelism for a module of which each replica has a copy. These are collectives.

namespace xloss {
namespace detail::libtorch {

template <replica_of_any Replica>
void all_reduce(const Replica& replica, const char* name, const at::Tensor& tensor) {
    using summable = dtypes<at::kFloat, at::kDouble, at::kHalf, at::kBFloat16, at::kLong>;
    check_memory(name, tensor);
    const at::ScalarType dtype = tensor.scalar_type();
    if (!summable::has(dtype)) {
        fail(name, " has the dtype ", dtype,
             ", but replicas exchange Float, Double, Half, BFloat16 and Long");
    }
    const auto sum = [&]<class T>(std::type_identity<T>) { replica.all_reduce(typed_tensor<T>{tensor}); };
    if constexpr (std::same_as<Replica, typename Replica::strategy_type>) {
        sum(std::type_identity<float>{});  // `external` refuses, and once is enough
    } else {
        summable::visit(dtype, sum);
    }
}

}  // namespace detail::libtorch

/// Replaces the gradient of each of the `parameters` by its sum over the replicas, in place. A replica that
/// has none adds zeros, and a parameter that has none on any replica keeps none, as on one device.
template <detail::replica_of_any Replica>
void all_reduce_gradients(const Replica& replica, at::TensorList parameters) {
    std::vector<float> holders;
    for (const at::Tensor& parameter : parameters) holders.push_back(parameter.grad().defined() ? 1 : 0);
    detail::libtorch::all_reduce(replica, "", at::from_blob(holders.data(), std::ssize(holders), at::kFloat));

    std::unordered_set<const void*> seen;  // a module lists a tied parameter twice
    for (std::size_t i = 0; i < parameters.size(); ++i) {
        if (holders[i] == 0 || !seen.insert(parameters[i].unsafeGetTensorImpl()).second) continue;
        at::Tensor& gradient = parameters[i].mutable_grad();
        if (!gradient.defined()) gradient = at::zeros_like(parameters[i]);
        detail::libtorch::all_reduce(replica, "a parameter's gradient", gradient);
    }
}

/// Gives every replica's `parameters`, or a module's buffers, the values of replica 0's.
template <detail::replica_of_any Replica>
void broadcast_parameters(const Replica& replica, at::TensorList parameters) {
    const at::NoGradGuard no_grad;
    for (const at::Tensor& parameter : parameters) {
        const at::Tensor values = replica.index() == 0 ? parameter.clone() : at::zeros_like(parameter);
        detail::libtorch::all_reduce(replica, "a parameter", values);
        parameter.copy_(values);
    }
}

}  // namespace xloss
