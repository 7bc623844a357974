#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros_like.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include <xloss/array/from_standard.hpp>
#include <xloss/array/overlap.hpp>
#include <xloss/strategy/communicator.hpp>
#include <xloss/strategy/replica.hpp>
#include <xloss/torch/tensor.hpp>

// Data parallelism for a module of which each replica has a copy. These are collectives.

namespace xloss {
namespace detail::libtorch {

/// For each of the `tensors`, whether it repeats an element or shares one with another of them. Those that
/// are undefined, or not in host memory, share none.
inline std::vector<bool> find_aliased(at::TensorList tensors) {
    std::vector<footprint> memory(tensors.size());
    std::vector<bool> aliased(tensors.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
        const at::Tensor& tensor = tensors[i];
        if (!tensor.defined() || !tensor.is_cpu() || !is_plain(tensor) || tensor.numel() == 0) continue;
        memory[i].layout = layout_of(tensor);
        memory[i].element_size = tensor.element_size();
        memory[i].place(tensor.const_data_ptr());
        aliased[i] = overlaps_itself(memory[i]);
    }
    find_overlaps(
        memory.size(), [&](std::size_t i) -> auto& { return memory[i]; },
        [&](std::size_t a, std::size_t b) { aliased[a] = aliased[b] = true; });
    return aliased;
}

/// The gradients that the replicas must add: one for each parameter that has one on any replica.
template <replica_of_any Replica>
std::vector<at::Tensor*> agree_on_gradients(const Replica& replica, at::TensorList parameters) {
    // A module lists a tied parameter twice. Each parameter sends where it is first listed, and whether it
    // has a gradient.
    const std::size_t count = parameters.size();
    std::unordered_map<const void*, std::size_t> first_listed;
    std::vector<std::int64_t> sums(2 * count);
    const auto first = [&](std::size_t i) {
        return first_listed.try_emplace(parameters[i].unsafeGetTensorImpl(), i).first->second;
    };
    for (std::size_t i = 0; i < count; ++i) {
        sums[2 * i] = static_cast<std::int64_t>(first(i));
        sums[2 * i + 1] = parameters[i].grad().defined() ? 1 : 0;
    }
    replica.all_reduce(sums);

    std::vector<at::Tensor*> gradients;
    for (std::size_t i = 0; i < count; ++i) {
        if (std::cmp_not_equal(sums[2 * i], first(i) * replica.count()))
            fail("all_reduce_gradients: the replicas disagree on whether parameter ", i,
                 " is tied to another");
        if (first(i) != i || sums[2 * i + 1] == 0) continue;
        at::Tensor& gradient = parameters[i].mutable_grad();
        if (!gradient.defined()) gradient = at::zeros_like(parameters[i]);
        check_memory("a parameter's gradient", gradient);
        if (!is_real(gradient.scalar_type())) {
            fail("a parameter's gradient has the dtype ", gradient.scalar_type(),
                 ", but replicas add Float, Double, Half and BFloat16");
        }
        gradients.push_back(&gradient);
    }
    return gradients;
}

/// What the replicas' copies of a tensor must have in common. Adding two throws unless they are the same.
struct tensor_form {
    at::ScalarType dtype;
    xloss::shape shape;

    void operator+=(const tensor_form& other) const {
        if (dtype == other.dtype && shape == other.shape) return;
        fail("broadcast_parameters: a tensor is ", dtype, ' ', shape, " on one replica and ", other.dtype,
             ' ', other.shape, " on another");
    }
};

/// A contiguous copy of replica 0's `tensor`, bit for bit.
inline at::Tensor broadcast(const communicator& replica, const at::Tensor& tensor) {
    replica.sum(tensor_form{tensor.scalar_type(), layout_of(tensor).shape});
    at::Tensor values = allocate(tensor.sizes(), tensor.scalar_type());
    if (replica.index() == 0) values.copy_(tensor);
    replica.broadcast(std::span(static_cast<std::byte*>(values.mutable_data_ptr()), values.nbytes()));
    return values;
}

template <class T>
view<T> view_of(const at::Tensor& tensor) {
    return {static_cast<T*>(tensor.mutable_data_ptr()), tensor.sizes(), tensor.strides()};
}

/// `target.copy_(values)`, which also takes a target that was expanded.
inline void overwrite(at::Tensor target, at::Tensor values) {
    for (std::int64_t axis = 0; axis < target.dim(); ++axis) {
        if (target.stride(axis) != 0 || target.size(axis) < 2) continue;
        target = target.narrow(axis, 0, 1);
        values = values.narrow(axis, 0, 1);
    }
    target.copy_(values);
}

inline bool same_bits(const at::Tensor& a, const at::Tensor& b) {
    const auto bytes = [](const at::Tensor& t) {
        return t.clone(at::MemoryFormat::Contiguous).view(-1).view(at::kByte);
    };
    return bytes(a).equal(bytes(b));
}

}  // namespace detail::libtorch

/// Replaces the gradient of each of the `parameters` by its sum over the replicas, in place. A replica that
/// has none adds zeros, and a parameter that has none on any replica keeps none, as on one device.
///
/// Autograd may give several parameters one buffer, on some replicas and not on others. A gradient that
/// shares an element with another gradient or a parameter therefore gets memory of its own first.
template <detail::replica_of_any Replica>
void all_reduce_gradients(const Replica& replica, at::TensorList parameters) {
    using namespace detail::libtorch;
    if constexpr (std::same_as<Replica, typename Replica::strategy_type>) {
        replica.all_reduce(parameters);  // `external` refuses, and once is enough
    } else {
        refuse_tracing();
        const std::vector<at::Tensor*> gradients = agree_on_gradients(replica, parameters);
        std::vector<at::Tensor> all;
        for (const at::Tensor* gradient : gradients) all.push_back(*gradient);
        all.insert(all.end(), parameters.begin(), parameters.end());
        const std::vector<bool> aliased = find_aliased(all);

        for (std::size_t i = 0; i < gradients.size(); ++i) {
            at::Tensor& gradient = *gradients[i];
            // The memory of a lazily negated tensor holds the opposite of its values.
            if (aliased[i] || gradient.is_neg()) gradient = gradient.clone();
            switch (gradient.scalar_type()) {
                case at::kHalf: replica.all_reduce(view_of<float16>(gradient)); break;
                case at::kBFloat16: replica.all_reduce(view_of<bfloat16>(gradient)); break;
                case at::kFloat: replica.all_reduce(view_of<float>(gradient)); break;
                default: replica.all_reduce(view_of<double>(gradient));
            }
        }
    }
}

/// Gives every replica's `parameters`, or a module's buffers, the bits of replica 0's. Throws if they differ
/// in shape or dtype, or share memory on a replica in a way that cannot hold those values.
template <detail::replica_of_any Replica>
void broadcast_parameters(const Replica& replica, at::TensorList parameters) {
    using namespace detail::libtorch;
    refuse_tracing();
    const at::NoGradGuard no_grad;
    for (const at::Tensor& parameter : parameters) check_memory("a parameter", parameter);
    const std::vector<bool> aliased = find_aliased(parameters);

    std::vector<std::pair<std::size_t, at::Tensor>> to_verify;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
        const at::Tensor values = detail::libtorch::broadcast(replica, parameters[i]);
        if (replica.index() == 0) continue;
        overwrite(parameters[i], values);
        if (aliased[i]) to_verify.emplace_back(i, values);
    }
    for (const auto& [i, values] : to_verify) {
        if (same_bits(parameters[i], values)) continue;
        detail::fail("broadcast_parameters: tensor ", i, " shares memory on replica ", replica.index(),
                     " that it does not share on replica 0, and so cannot take its values");
    }
}

}  // namespace xloss
