#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include <xloss/call/describe.hpp>
#include <xloss/call/erased_kernels.hpp>
#include <xloss/torch/node.hpp>
#include <xloss/torch/tensor.hpp>

// The forward pass: the description of a call on tensors, with the gradients that autograd will want.

namespace xloss::detail::libtorch {

template <class T>
concept a_tensor = one_of<std::remove_cvref_t<T>, at::Tensor>;

inline bool needs_gradient(const at::Tensor& tensor) {
    return tensor.requires_grad() && at::GradMode::is_enabled();
}

class tensor_call : public call {
public:
    template <class... Args>
    tensor_call(divisor divides_by, const execution_context& context, const Args&... args)
        : call(divides_by, context) {
        refuse_tracing();
        (add(args), ...);
    }

    row_count count(const erased_kernels& kernels) {
        describe_tensors();
        return kernels.count(*this);
    }

    /// Runs it, and returns its rows' values or its loss as a tensor in autograd's graph. That of a share
    /// holds 0. The kernels read inputs of the `listed` dtypes.
    at::Tensor forward(const erased_kernels& kernels, bool per_row, std::span<const at::ScalarType> listed) {
        settle_dtype(listed);
        describe_tensors();
        const at::ScalarType real = precision_of(arrays) == dtype::f32 ? at::kFloat : at::kDouble;
        c10::SmallVector<differentiated, 2> gradients;
        for (const auto& [name, tensor] : tensors_) {
            if (needs_gradient(tensor))
                gradients.push_back({tensor, add_gradient(name, tensor, real),
                                     name.per_element() ? class_axis : std::nullopt});
        }
        arrays = arrays_;
        if (per_row && !gradients.empty()) require_independent_examples(kernels.formula());

        at::Tensor value;
        const auto make = [&](const shape& leading) {
            std::int64_t sizes[shape::max_rank]{};
            std::copy(leading.begin(), leading.end(), sizes);
            value = allocate({sizes, leading.rank()}, real);
            return value.mutable_data_ptr();
        };
        if (per_row) make_values = make;
        kernels.run(*this);
        make_values = {};
        if (!per_row && real == at::kFloat) *static_cast<float*>(make({})) = static_cast<float>(loss);
        if (!per_row && real == at::kDouble) *static_cast<double*>(make({})) = loss;
        if (!gradients.empty()) loss_node::attach(value, gradients);
        return value;
    }

private:
    struct named_tensor {
        parameter_name name;
        at::Tensor tensor;
    };

    template <class Key, class Value>
    void add(const argument<Key, Value>& arg) {
        if constexpr (!array_key<Key>) {
            describe_option(*this, arg);
        } else if constexpr (a_tensor<Value>) {
            add_tensor(key_name<Key>, arg.value);
        } else {
            arrays_.push_back(describe_array<Key>(arg.value));
        }
    }

    void add_tensor(const parameter_name& name, const at::Tensor& tensor) {
        check_memory(name.name, tensor);
        const auto type = dtype_from(tensor.scalar_type());
        if (!type) {
            fail(name, " has the dtype ", tensor.scalar_type(),
                 ", but a loss reads Float, Double, Half, BFloat16 and integers");
        }
        if (const misuse found = misuse_of_dtype({name, *type}); found != misuse::fine)
            fail(name, " has the dtype ", tensor.scalar_type(), ", but ", message_of(found));
        if (tensor._fw_grad(/*level=*/0).defined())
            fail(name, " has a forward-mode tangent, which a loss would drop. Use backward");
        tensors_.push_back({name, tensor.is_neg() ? tensor.resolve_neg() : tensor});
    }

    /// Throws unless the one real dtype that holds all per-element inputs is listed. As for arrays, that is
    /// double if all are integers, and the other inputs decide if there are none. A kernel of floats or
    /// doubles converts them a tile at a time; one of halves takes only its own dtype.
    void settle_dtype(std::span<const at::ScalarType> listed) {
        const bool dense =
            std::any_of(tensors_.begin(), tensors_.end(), [](auto& t) { return t.name.per_element(); });
        at::ScalarType common = at::kBool;
        bool integers = false;
        for (const auto& [name, tensor] : tensors_) {
            if (name.is != role::input || name.is_label() || name.per_element() != dense ||
                name.holds == kind::scalar)
                continue;
            if (tensor.is_floating_point()) common = at::promoteTypes(common, tensor.scalar_type());
            integers |= at::isIntegralType(tensor.scalar_type(), /*includeBool=*/false);
        }
        if (common == at::kBool) common = at::kDouble;
        if (integers) common = at::promoteTypes(common, at::kFloat);  // 16 bits would round them
        const auto is_listed = [&](at::ScalarType type) { return std::ranges::count(listed, type) != 0; };
        if (!is_listed(common))
            fail("the inputs call for the dtype ", common,
                 ", which is not among those given to for_torch<...>");
        if (common == at::kDouble || is_listed(at::kFloat)) return;
        for (auto& [name, tensor] : tensors_) {
            if (name.per_element() && tensor.scalar_type() == at::kBool) tensor = tensor.to(common);
        }
    }

    /// The backward pass of `NONE` multiplies each example's part of a gradient by its upstream gradient.
    void require_independent_examples(const signature& formula) const {
        const bool shared = std::any_of(arrays.begin(), arrays.end(), [&](const array_argument& a) {
            return a.is_gradient() ? a.varies_by() < formula.whole.example()
                                   : a.is == role::offsets && formula.per_group();
        });
        if (!shared && !formula.whole.couples_examples()) return;
        fail<std::logic_error>(
            "under NONE, autograd needs each example to have inputs of its own, in rows that are not packed. "
            "Reduce in the loss, and give any factors as weight");
    }

    void describe(const parameter_name& name, const at::Tensor& tensor) {
        arrays_.emplace_back(typed_name{name, *dtype_from(tensor.scalar_type())}, tensor.const_data_ptr(),
                             layout_of(tensor), static_cast<std::size_t>(tensor.element_size()));
    }

    void describe_tensors() {
        for (const auto& [name, tensor] : tensors_) describe(name, tensor);
        arrays = arrays_;
    }

    /// The gradient of a float16 input holds floats: it is written before the loss scale is known, and
    /// unscaled it would flush to zero.
    at::Tensor add_gradient(parameter_name name, const at::Tensor& input, at::ScalarType real) {
        if (name.is != role::input) {
            fail(name,
                 " requires grad, but only a formula's inputs get a gradient. Detach it, or multiply the "
                 "formula by an input of kind::row");
        }
        const bool keeps_dtype = name.per_element() && input.scalar_type() != at::kHalf;
        at::Tensor gradient = allocate_like(input, keeps_dtype ? input.scalar_type() : real);
        if (where.shared) gradient.zero_();  // a replica writes only its own part
        name.is = role::grad;
        describe(name, gradient);
        return gradient;
    }

    c10::SmallVector<named_tensor, 4> tensors_;
    c10::SmallVector<array_argument, 6> arrays_;
};

}  // namespace xloss::detail::libtorch
