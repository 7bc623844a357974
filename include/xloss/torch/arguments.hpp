#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <xloss/call/geometry.hpp>
#include <xloss/torch/node.hpp>
#include <xloss/torch/tensor.hpp>

// The tensors of a call, and all that follows from their dtypes and flags. None of it reads an element or
// fixes a length, so it serves a tracer's tensors too.

namespace xloss::detail::libtorch {

/// Some of a call's tensors: a bit for each.
using tensor_set = std::uint64_t;

constexpr bool contains(tensor_set set, std::size_t index) { return (set >> index & 1U) != 0; }

struct named_tensor : typed_name {
    at::Tensor tensor;
};

class tensor_arguments {
public:
    /// Throws unless a loss can read the tensor's dtype under this name.
    void add(const parameter_name& name, const at::Tensor& tensor) {
        if (!tensor.defined()) fail(name, " is an undefined tensor");
        const auto type = dtype_from(tensor.scalar_type());
        if (!type) {
            fail(name, " has the dtype ", tensor.scalar_type(),
                 ", but a loss reads Float, Double, Half, BFloat16 and integers");
        }
        if (const misuse found = misuse_of_dtype({name, *type}); found != misuse::fine)
            fail(name, " has the dtype ", tensor.scalar_type(), ", but ", message_of(found));
        all.push_back({{name, *type}, tensor});
    }

    void check_devices() const {
        for (const named_tensor& each : all) {
            if (each.tensor.device() != all[0].tensor.device())
                fail(each, " is on the device ", each.tensor.device(), ", but ", all[0], " is on ",
                     all[0].tensor.device());
        }
    }

    /// Those whose gradients autograd will want. It throws for a derivative that a loss cannot give.
    tensor_set differentiated() const {
        tensor_set wanted = 0;
        for (std::size_t i = 0; i < all.size(); ++i) {
            const named_tensor& each = all[i];
            if (each.tensor._fw_grad(/*level=*/0).defined())
                fail(each, " has a forward-mode tangent, which a loss would drop. Use backward");
            if (!each.tensor.requires_grad() || !at::GradMode::is_enabled()) continue;
            if (each.is != role::input) {
                fail(each,
                     " requires grad, but only a formula's inputs get a gradient. Detach it, or multiply the "
                     "formula by an input of kind::row");
            }
            wanted |= tensor_set{1} << i;
        }
        return wanted;
    }

    /// Whether these gradients must wait for the upstream one, where others are computed with the value.
    /// Under `NONE` it differs by example. A float16 gradient would flush to zero without its loss scale.
    bool defers(tensor_set wanted, const signature& formula, bool per_example) const {
        for (std::size_t i = 0; i < all.size(); ++i) {
            if (contains(wanted, i) && (per_example || gradient_dtype(i, formula, at::kFloat) == at::kHalf))
                return true;
        }
        return false;
    }

    /// The dtype of a gradient, in a call that computes in `real`. A batch's statistics are not kept for the
    /// backward pass, so the gradient of its float16 input is in float until that has scaled it. So are those
    /// of a head, which are sums in that type.
    at::ScalarType gradient_dtype(std::size_t i, const signature& formula, at::ScalarType real) const {
        const bool widens = all[i].is_factor() || (all[i].type == dtype::f16 && formula.whole.reduces_batch);
        return all[i].per_element() && !widens ? all[i].tensor.scalar_type() : real;
    }

    tensors select(tensor_set set) const {
        tensors chosen;
        for (std::size_t i = 0; i < all.size(); ++i) {
            if (contains(set, i)) chosen.push_back(all[i].tensor);
        }
        return chosen;
    }

    /// The one real dtype that holds all per-element inputs, which must be `listed`. As for arrays, that is
    /// double if all are integers, and the other inputs decide if there are none.
    at::ScalarType common_dtype(std::span<const at::ScalarType> listed) const {
        const bool dense = std::any_of(all.begin(), all.end(), [](const auto& t) { return t.per_element(); });
        at::ScalarType common = at::kBool;
        bool integers = false;
        for (const named_tensor& each : all) {
            if (each.is != role::input || each.is_label() || each.per_element() != dense ||
                each.holds == kind::scalar)
                continue;
            if (detail::is_real(each.type)) common = at::promoteTypes(common, each.tensor.scalar_type());
            integers |= !detail::is_real(each.type) && each.type != dtype::boolean;
        }
        if (common == at::kBool) common = at::kDouble;
        if (integers) common = at::promoteTypes(common, at::kFloat);  // 16 bits would round them
        if (std::ranges::count(listed, common) == 0) {
            fail("the inputs call for the dtype ", common,
                 ", which is not among those given to for_torch<...> or define_op<...>");
        }
        return common;
    }

    c10::SmallVector<named_tensor, 4> all;
};

/// The shape of the values of `NONE`, in lengths that may be symbolic.
inline std::vector<c10::SymInt> example_sizes(const tensor_arguments& given, const call& c,
                                              const signature& formula) {
    const auto rank_of = [](const named_tensor& each) { return static_cast<std::size_t>(each.tensor.dim()); };
    const named_tensor& model = most_telling(given.all, formula, rank_of);
    shape known;
    for (const c10::SymInt& length : model.tensor.sym_sizes())
        known.push_back(length.maybe_as_int().value_or(2));
    const axis_set columns = column_axes(model, known, c, formula);

    std::vector<c10::SymInt> sizes;
    for (std::size_t axis = 0; axis < known.rank(); ++axis) {
        if ((columns >> axis & 1U) == 0) sizes.push_back(model.tensor.sym_sizes()[axis]);
    }
    if (!formula.per_group()) return sizes;
    for (const named_tensor& each : given.all) {
        if (each.is == role::offsets) return {each.tensor.sym_numel() - 1};
    }
    return {sizes[0]};
}

}  // namespace xloss::detail::libtorch
