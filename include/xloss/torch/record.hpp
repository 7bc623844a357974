#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include <xloss/torch/call.hpp>
#include <xloss/torch/node.hpp>

// Puts a call of `for_torch` in autograd's graph.

namespace xloss::detail::libtorch {

/// What a backward pass needs after the loss and its replica may have gone.
struct lasting_parts {
    std::shared_ptr<const erased_kernels> kernels;
    std::shared_ptr<const device_loss> gpu;
    std::shared_ptr<const communicator> ranks;  ///< if the call joins its results
};

/// A replica's place among the others, without its collectives.
struct lone_replica final : communicator {
    explicit lone_replica(const communicator& replica) : communicator(replica) {}
};

/// An array that is no tensor, copied to one.
inline at::Tensor copy_of(const array_argument& a) {
    at::Tensor copy = allocate(a.shape(), scalar_type_of(a.type));
    a.as_rows(0, 1).pack(0, a.shape().count(), copy.mutable_data_ptr());
    return copy;
}

/// The rule of a backward pass that runs a call again, with the divisor that its first run found. It takes
/// the tensors that have these `names`.
inline backward_rule run_again(const tensor_call& first, const erased_loss& loss, lasting_parts kept,
                               std::vector<parameter_name> names, tensor_set wanted) {
    if (!first.joins && first.where.replica != nullptr)
        kept.ranks = std::make_shared<const lone_replica>(*first.where.replica);
    const auto apply = [on_device = first.kept_divisor, kept = std::move(kept), names = std::move(names),
                        wanted, options = call(first), found = normaliser{first.result.part().most_divisor},
                        joins = first.joins, lower = first.lower,
                        per_example = loss.per_example](const at::Tensor& upstream, const tensors& saved) {
        if (at::GradMode::is_enabled())
            fail<std::logic_error>(
                "a loss has no second derivative, so this backward pass does not take create_graph");
        tensor_call c(options.by, {.replica = kept.ranks.get(), .shared = options.where.shared});
        c.stored_step.numbers = on_device;
        if (!per_example && !on_device.defined()) c.where.step = &found;
        c.ignore_label = options.ignore_label;
        c.example_axes = options.example_axes;
        c.class_axis = options.class_axis;
        c.head_bytes = options.head_bytes;
        c.joins = joins;
        c.lower = lower;
        for (std::size_t i = 0; i < saved.size(); ++i) c.given.add(names[i], saved[i]);
        return c.backward({*kept.kernels, real_dtypes, per_example, kept.gpu.get()}, wanted, upstream);
    };
    return {apply, {}};
}

/// Whether a call pairs its rows with other replicas', or shards them and must add up a gradient that they
/// share.
inline bool crosses_replicas(const tensor_call& c, tensor_set wanted) {
    bool crosses = std::ranges::count(c.described, head_part::diagonal, &parameter_name::part) != 0;
    for (std::size_t i = 0; const named_tensor& each : c.given.all) {
        const bool is_shared = contains(wanted, i++) && each.spans >= extent::classes;
        crosses |= each.part == head_part::candidates || (is_shared && c.where.strategy != nullptr);
    }
    return crosses;
}

/// Runs a call, and returns its result as a tensor in autograd's graph.
inline at::Tensor run_and_record(tensor_call& c, const erased_loss& loss,
                                 function_ref<lasting_parts()> keep) {
    const signature& formula = loss.kernels.formula();
    const tensor_set wanted = c.given.differentiated();
    const tensors inputs = c.given.select(wanted);
    if (!c.given.defers(wanted, formula, loss.per_example)) {
        tensors results = c.forward(loss, wanted);
        at::Tensor value = std::move(results.front());
        results.erase(results.begin());
        if (wanted != 0) loss_node::attach(value, inputs, results, loss.scaler_for(c.given));
        return value;
    }

    const bool has_peers =
        c.where.strategy != nullptr ? c.where.strategy->hosts() > 1 : c.where.replica != nullptr && !c.joins;
    if (formula.whole.reduces_batch && (has_peers || c.where.step != nullptr)) {
        fail<std::logic_error>(
            "under NONE, the gradient of a formula with a batch_ reduction needs the upstream gradients of "
            "the whole batch, and this call has only a part. Reduce in the loss, and give any factors as "
            "weight");
    }
    if (has_peers && crosses_replicas(c, wanted)) {
        fail<std::logic_error>(
            "under NONE, and for a float16 input, the gradients wait for the backward pass. These need the "
            "other replicas, which that cannot reach. Reduce in the loss, and give any factors as weight");
    }
    const std::size_t arrays = c.described.size();
    c.keeps_divisor = true;
    at::Tensor value = c.forward(loss, 0).front();
    tensors saved = c.given.select(~tensor_set{0});
    std::vector<parameter_name> names(c.given.all.begin(), c.given.all.end());
    for (const array_argument& a : std::span(c.described).first(arrays)) {
        names.push_back(a);
        saved.push_back(copy_of(a));
    }
    loss_node::defer(value, inputs, saved, run_again(c, loss, keep(), std::move(names), wanted));
    return value;
}

}  // namespace xloss::detail::libtorch
