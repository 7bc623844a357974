#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include <xloss/loss/loss.hpp>
#include <xloss/torch/bind.hpp>
#include <xloss/torch/node.hpp>
#include <xloss/torch/share.hpp>

// The forward pass: an ordinary call on the bound tensors, with the gradients that autograd will want.

namespace xloss::detail::libtorch {

template <class Real>
at::Tensor as_tensor(double value) {
    at::Tensor result = allocate<Real>({});
    *static_cast<Real*>(result.mutable_data_ptr()) = static_cast<Real>(value);
    return result;
}

template <class Real>
at::Tensor as_tensor(const share& /*value*/) {
    return as_tensor<Real>(0.0);
}

/// The values of the rows, which the tensor takes over.
template <class Real, class T>
at::Tensor as_tensor(tensor<T>&& rows) {
    const auto owner = std::make_shared<tensor<T>>(std::move(rows));
    const std::vector<std::int64_t> sizes(owner->shape().begin(), owner->shape().end());
    return at::from_blob(
        owner->data(), sizes, [owner](void* /*data*/) {}, dtype_of<T>);
}

/// The buffer for an input's gradient. That of a float16 input holds floats: it is written before the loss
/// scale is known, and unscaled it would flush to zero.
template <class T, class Gradient = std::conditional_t<one_of<T, c10::Half>, float, T>>
typed_tensor<Gradient> gradient_buffer(const typed_tensor<const T>& input) {
    return {allocate<Gradient>(input.tensor.sizes())};
}

template <class Input, bool Adds>
inline constexpr keyword<std::conditional_t<Adds, key::add_grad<Input>, key::grad<Input>>> gradient_name{};

/// The call with the gradients of `Inputs`, as a tensor or a `torch_share`.
template <class Real, class... Inputs, class Loss, class... Bound>
auto forward(mp::mp_list<Inputs...> /*inputs*/, const Loss& loss, Bound&... args) {
    // Under `once` a replica reaches only its own part of a gradient.
    constexpr bool partial = (is_once<std::remove_const_t<Bound>> || ...);
    const auto call = [&](const auto&... buffers) {
        if constexpr (partial) (buffers.tensor.zero_(), ...);
        auto value = loss(args..., (gradient_name<Inputs, partial> = buffers)...);
        const auto record = [&](at::Tensor result) {
            if constexpr (sizeof...(Inputs) != 0) {
                loss_node::attach(result, {{value_of<Inputs>(args...).tensor, buffers.tensor}...});
            }
            return result;
        };
        if constexpr (one_of<decltype(value), share>) {
            return torch_share(value, record(as_tensor<Real>(value)));
        } else {
            return record(as_tensor<Real>(std::move(value)));
        }
    };
    return call(gradient_buffer(value_of<Inputs>(args...))...);
}

template <class Arg>
using is_real_input = mp::mp_bool<has_role<role::elements, Arg> || has_role<role::rows, Arg>>;

template <class Input>
using is_prediction = mp::mp_bool<one_of<Input, pred_key, logits_key, probs_key>>;

/// The sets of `Inputs` whose gradients have a kernel, smallest first. All subsets would take too long to
/// compile, and these are the ones that training asks for.
template <class Inputs>
using gradient_sets = mp::mp_unique<mp::mp_list<mp::mp_list<>, mp::mp_copy_if<Inputs, is_prediction>,
                                                mp::mp_remove<Inputs, truth_key>, Inputs>>;

/// `forward` with the first of the `Sets` that leaves out none of the `Inputs` that need a gradient.
template <class Real, class... Inputs, class Set, class... Sets, class Loss, class... Bound>
auto forward_with_one_of(mp::mp_list<Inputs...> inputs, mp::mp_list<Set, Sets...> /*sets*/, const Loss& loss,
                         Bound&&... args) {
    if constexpr (sizeof...(Sets) != 0) {
        if (((!listed_in<Inputs, Set> && needs_gradient(value_of<Inputs>(args...).tensor)) || ...)) {
            return forward_with_one_of<Real>(inputs, mp::mp_list<Sets...>{}, loss, args...);
        }
    }
    return forward<Real>(Set{}, loss, args...);
}

/// A call whose argument types are right, with kernels for the element types in `Dtypes`.
template <class Dtypes, class Loss, class... Args>
auto call(const Loss& loss, Args&... args) {
    check_tensors(args...);
    const auto refuse_gradient = []<class Arg>(const Arg& arg) {
        if constexpr (has_role<role::weights, Arg>) {
            if (!needs_gradient(arg.value)) return;
            fail(Arg::key::text, " requires grad, but only a formula's inputs get a gradient. Detach it, or ",
                 "multiply the formula by an input of kind::row");
        }
    };
    (refuse_gradient(args), ...);

    constexpr role deciding = has_role<role::elements, Args...> ? role::elements : role::rows;
    const at::ScalarType dtype = common_dtype<deciding>(args...);
    if (!Dtypes::has(dtype)) {
        fail("the inputs call for the dtype ", dtype, ", which is not among those given to for_torch<...>");
    }

    using inputs = mp::mp_transform<key_of, mp::mp_copy_if<mp::mp_list<Args...>, is_real_input>>;
    return Dtypes::visit(dtype, [&]<class Element>(std::type_identity<Element>) {
        const auto run = [&]<class Weight>(std::type_identity<Weight>) {
            return forward_with_one_of<real_for<Element>>(inputs{}, gradient_sets<inputs>{}, loss,
                                                          libtorch::bind<Element, Weight>(args)...);
        };
        return visit_weight_type(run, args...);
    });
}

/// `count(args...)` with the tensors bound, those that a function among the arguments passes on too.
template <class Count, class... Args>
auto count(const Count& counter, Args&&... args) {
    check_tensors(args...);
    const auto run = [&]<class Weight>(std::type_identity<Weight>) {
        const auto pass = []<class Arg>(Arg&& arg) -> decltype(auto) {
            if constexpr (given<unnamed, Arg> && !place<Arg> && !array<Arg> &&
                          !one_of<std::remove_cvref_t<Arg>, at::Tensor>) {
                return [&arg](auto add) { arg([&](auto&&... named) { libtorch::count(add, named...); }); };
            } else {
                return libtorch::bind<void, Weight>(std::forward<Arg>(arg));
            }
        };
        return counter(pass(std::forward<Args>(args))...);
    };
    return visit_weight_type(run, args...);
}

}  // namespace xloss::detail::libtorch
