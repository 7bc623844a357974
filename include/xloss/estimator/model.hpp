#pragma once

#include <concepts>
#include <utility>

#include <xloss/estimator/bundle.hpp>
#include <xloss/estimator/context.hpp>
#include <xloss/estimator/variables.hpp>

namespace xloss {
namespace detail {

template <class Model, class Batch>
using outputs_of =
    decltype(std::declval<const Model&>().forward(std::declval<const Batch&>(), std::declval<context&>()));

template <class Model, class Batch>
concept has_forward = any_bundle<outputs_of<Model, Batch>>;

/// Calls `forward`, which may draw from its context, on a temporary one.
auto run_forward(const auto& model, const auto& batch, context given) { return model.forward(batch, given); }

template <class Model, class Batch, class Gradients>
concept has_backward = requires(const Model& model, const Batch& batch, outputs_of<Model, Batch>& outputs,
                                Gradients& of_outputs, Model& gradient) {
    model.backward(batch, outputs, of_outputs, gradient);
};

}  // namespace detail

/// What an estimator trains, on batches of type `Batch` and with losses that give `Gradients`.
///
///     void variables(xl::variable_visitor& visit);              // visit("weights", weights); ...
///     auto forward(const Batch&, xl::context&) const;           // returns xl::bundle(xl::logits = ...)
///     void backward(const Batch&, const auto& outputs, const Gradients&, Model& gradient) const;
///
/// `backward` sets or adds to the variables of `gradient`, a copy of the model. Those being trained start at
/// 0. Replicas call `forward` and `backward` on one object at the same time.
template <class Model, class Batch, class Gradients>
concept trainable_model = std::copy_constructible<Model> && detail::has_variables<Model> &&
    detail::has_forward<Model, Batch> && detail::has_backward<Model, Batch, Gradients>;

}  // namespace xloss
