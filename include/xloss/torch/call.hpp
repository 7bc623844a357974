#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <xloss/call/erased_kernels.hpp>
#include <xloss/call/errors.hpp>
#include <xloss/support/float_environment.hpp>
#include <xloss/torch/arguments.hpp>
#include <xloss/torch/device.hpp>
#include <xloss/torch/group.hpp>

// Runs a call on tensors, outside autograd. `for_torch` and `define_op` both come here.

namespace xloss::detail::libtorch {

/// A loss as far as a call on tensors must know it.
struct erased_loss {
    const erased_kernels& kernels;
    std::span<const at::ScalarType> dtypes;  ///< of the inputs that it has kernels for
    bool per_example;                        ///< whether its reduction is `NONE`
    const device_loss* gpu = nullptr;

    /// The first of some tensors that is for its kernels on a GPU, if any is.
    const named_tensor* first_on_gpu(const tensor_arguments& given) const {
        for (const named_tensor& each : given.all) {
            if (gpu != nullptr && gpu->takes(each.tensor)) return &each;
        }
        return nullptr;
    }

    device_scaler scaler_for(const tensor_arguments& given) const {
        return first_on_gpu(given) != nullptr ? gpu->scaler() : nullptr;
    }

    /// Converts the factors of heads on a GPU, as autocast converts those of `linear`. Autograd records that.
    void autocast(tensor_arguments& given) const {
        if (gpu == nullptr || std::ranges::count(dtypes, at::kBFloat16) == 0) return;
        for (named_tensor& each : given.all) {
            if (each.is_factor() && each.tensor.is_floating_point() && each.type != dtype::f64 &&
                gpu->takes(each.tensor) && gpu->multiplies_in_bfloat16())
                each = {{each, dtype::bf16}, each.tensor.to(at::kBFloat16)};
        }
    }
};

/// Runs a call whose arrays are the factors of heads. Only a loss that has some compiles one.
using head_lowering = void (*)(call&, function_ref<void()> run);

/// The description of a call on tensors, and perhaps on other arrays. It runs once.
class tensor_call : public call {
public:
    tensor_call(divisor divides_by, const execution_context& context) : call(divides_by, context) {}

    tensor_arguments given;
    c10::SmallVector<array_argument, 6> described;  ///< at first, the arrays that are no tensors

    /// Whether it returns the result of all replicas together, and not its own replica's.
    bool joins = false;

    head_lowering lower = nullptr;

    /// A step that lies on the call's GPU.
    struct {
        at::Tensor numbers;
        std::string_view op;
    } stored_step;

    /// Whether a forward pass on a GPU should leave its divisor there, as a step for the backward pass.
    bool keeps_divisor = false;
    at::Tensor kept_divisor;

    /// The GPU that it runs on, once it has begun to.
    std::optional<at::Device> device;

    void add_diagonal(const parameter_name& label) {
        described.emplace_back(typed_name{label.as(head_part::diagonal), dtype::i64}, shape{0},
                               sizeof(std::int64_t));
    }

    row_count count(const erased_loss& of) {
        of.autocast(given);
        describe_tensors(of);
        if (device)
            return of.gpu->count(
                *this, of.kernels.formula().whole.reduces_batch ? given.common_dtype(of.dtypes) : at::kFloat);
        row_count counted;
        lowered([&] { counted = of.kernels.count(*this); });
        return counted;
    }

    /// The value or the examples' values, and then the `wanted` gradients for an upstream gradient of 1. A
    /// share's value is 0.
    tensors forward(const erased_loss& of, tensor_set wanted) {
        tensors results = prepare(of, wanted, 1);
        const c10::OptionalDeviceGuard current(device);
        const bool follows_error = device && of.gpu->has_error();
        results[0] = device ? of.gpu->forward(*this, common_, of.per_example) : forward_on_host(of);
        if (of.per_example && joins) results[0] = gathered(results[0]);
        // The other ranks would wait for this one if it threw before the collectives.
        if (follows_error) of.gpu->check_errors(/*waits=*/false);
        return results;
    }

    /// The `wanted` gradients for this upstream one. The kernel applies it, so each is rounded once.
    tensors backward(const erased_loss& of, tensor_set wanted, const at::Tensor& upstream) {
        bool is_applied = true;
        if (of.per_example) {
            weigh_by(joins ? own_part(upstream, of.kernels.formula()) : upstream);
        } else if (of.first_on_gpu(given) == nullptr) {
            const auto factor = upstream.item<double>();
            is_applied = is_grad_scale(factor, real_range(dtype::f32));
            // An infinite or undefined factor must reach every element, and not find some rounded to 0.
            grad_scale = is_applied ? factor : std::abs(factor) < 1 ? 1 : 0x1p64;
        }
        tensors gradients = prepare(of, wanted, 0);
        device ? of.gpu->backward(*this, common_, of.per_example ? at::Tensor() : upstream)
               : lowered([&] { of.kernels.run(*this); });
        return is_applied ? gradients : scaled(upstream.div(grad_scale), std::move(gradients));
    }

private:
    void lowered(const auto& run) { lower != nullptr ? lower(*this, run) : run(); }

    at::Tensor forward_on_host(const erased_loss& of) {
        at::Tensor values;
        const auto make = [&](const shape& leading) {
            values = allocate(leading, real_);
            return values.mutable_data_ptr();
        };
        if (of.per_example) make_values = make;
        lowered([&] { of.kernels.run(*this); });
        make_values = {};
        if (of.per_example) return values;

        const double value = joins ? joined_value() : loss;
        if (real_ == at::kFloat) *static_cast<float*>(make({})) = static_cast<float>(value);
        if (real_ == at::kDouble) *static_cast<double*>(make({})) = value;
        return values;
    }

    /// Describes the tensors and the gradients, and returns those after `spare` empty places.
    tensors prepare(const erased_loss& of, tensor_set wanted, std::size_t spare) {
        // A kernel of floats or doubles converts its inputs a tile at a time. One of halves takes only its
        // own.
        common_ = given.common_dtype(of.dtypes);
        for (named_tensor& each : given.all) {
            if (each.per_element() && each.type == dtype::boolean && c10::elementSize(common_) == 2 &&
                std::ranges::count(of.dtypes, at::kFloat) == 0)
                each = {{each, *dtype_from(common_)}, each.tensor.to(common_)};
        }
        describe_tensors(of);
        real_ = scalar_type_of(precision_of(arrays));

        tensors results(spare);
        for (std::size_t i = 0; i < given.all.size(); ++i) {
            if (!contains(wanted, i)) continue;
            parameter_name name = given.all[i];
            name.is = role::grad;
            results.push_back(
                allocate_like(given.all[i].tensor, given.gradient_dtype(i, of.kernels.formula(), real_)));
            if (where.shared) results.back().zero_();  // a replica writes only its own part
            describe(name, results.back());
        }
        arrays = described;
        return results;
    }

    void describe(const parameter_name& name, const at::Tensor& tensor) {
        described.push_back(as_array(name, tensor));
        if (!device || tensor.device() == *device) return;
        if (!tensor.is_cpu())
            fail(name, " is on the device ", tensor.device(), ", but the call runs on ", *device);
        leave_on_host(described.back());
    }

    /// Beside a GPU's tensors, only a scalar's number may come from the host.
    void leave_on_host(array_argument& a) const {
        if (a.part != head_part::diagonal && (a.is != role::input || a.holds != kind::scalar))
            fail(a, " is in host memory, but the call runs on ", *device, ". Move it there, as a tensor");
        a.stays_on_host = true;
    }

    void describe_tensors(const erased_loss& of) {
        if (const named_tensor* const first = of.first_on_gpu(given)) {
            device = first->tensor.device();
            for (array_argument& a : described) leave_on_host(a);
        }
        for (named_tensor& each : given.all) {
            device ? check_plain(each.name, each.tensor) : check_memory(each.name, each.tensor);
            if (each.tensor.is_neg()) each.tensor = each.tensor.resolve_neg();
            describe(each, each.tensor);
        }
        arrays = described;
    }

    /// Multiplies the examples' upstream gradients into their weights. A weight of 0 stays 0.
    void weigh_by(const at::Tensor& upstream) {
        signed_weights = true;
        const auto is_weight = [](const named_tensor& each) { return each.is == role::weight; };
        auto* const found = std::find_if(given.all.begin(), given.all.end(), is_weight);
        if (found == given.all.end()) return given.add(key_name<key::weight>, upstream);
        std::vector<std::int64_t> sizes = found->tensor.sizes().vec();
        sizes.resize(static_cast<std::size_t>(upstream.dim()), 1);
        const at::Tensor weights = found->tensor.to(upstream.scalar_type()).reshape(sizes);
        *found = {{*found, *dtype_from(upstream.scalar_type())},
                  upstream.mul(weights).masked_fill_(weights.eq(0), 0)};
    }

    /// A collective. In a step of several calls it is these calls' part of the loss.
    double joined_value() const {
        const default_environment environment;
        const partial_loss all = where.peers().sum(result.part());
        return where.step != nullptr ? all.value() : all.whole_value();
    }

    /// A collective: all replicas' values, end to end along the first axis.
    at::Tensor gathered(const at::Tensor& mine) const {
        const communicator& replica = where.peers();
        const std::vector<shape> shapes = replica.all_gather(layout_of(mine).shape);
        shape whole = *std::ranges::max_element(shapes, {}, &shape::count);
        std::vector<std::size_t> starts{0};
        for (const shape& each : shapes) {
            if (each.count() != 0 &&
                !std::equal(each.begin() + 1, each.end(), whole.begin() + 1, whole.end())) {
                fail(
                    "under NONE the ranks' values are joined along the first axis, but they have the shapes ",
                    each, " and ", whole, ". Pad the other axes alike, or flatten the rows");
            }
            starts.push_back(starts.back() + (each.count() != 0 ? each[0] : 0));
        }
        whole[0] = starts[replica.index() + 1] - starts[replica.index()];
        const at::AutoDispatchBelowADInplaceOrView below;
        return tensor_group::of(replica).concatenate(
            mine.view(std::vector<std::int64_t>(whole.begin(), whole.end())), starts);
    }

    /// A collective: this replica's part of a gradient by the `gathered` values.
    at::Tensor own_part(const at::Tensor& upstream, const signature& formula) const {
        const std::vector<c10::SymInt> sizes = example_sizes(given, *this, formula);
        std::vector<std::int64_t> lengths;
        for (const c10::SymInt& length : sizes) lengths.push_back(length.expect_int());
        const std::int64_t count = c10::multiply_integers(lengths);
        const std::size_t first =
            where.peers().offsets(static_cast<std::size_t>(count))[where.peers().index()];
        return upstream.flatten().narrow(0, static_cast<std::int64_t>(first), count).reshape(lengths);
    }

    at::ScalarType common_ = at::kFloat, real_ = at::kFloat;
};

}  // namespace xloss::detail::libtorch
