#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include <xloss/estimator/dataset.hpp>
#include <xloss/estimator/metrics/metric.hpp>
#include <xloss/estimator/model.hpp>
#include <xloss/estimator/run/replicas.hpp>
#include <xloss/estimator/term.hpp>

// The compile-time checks on an estimator and its calls. Each returns its first error as a type, and
// `passes` turns that into one static_assert.

namespace xloss::detail {

enum class usage_error {
    none,
    reported,  ///< by an earlier static_assert
    external_strategy,
    local_mean,
    no_variables,
    no_copy,
    no_forward,
    no_backward,
    stray_keyword,
    missing_input,
    borrowed_output,
    reads_no_output,
    float16_output,
    no_add,
};

/// It is true if there is an error. `About` appears in the compiler's notes.
template <usage_error Found, class About = void>
struct check_result : mp::mp_bool<Found != usage_error::none> {};

template <class... Results>
using first_error = mp::mp_front<mp::mp_push_back<mp::mp_copy_if<mp::mp_list<Results...>, mp::mp_to_bool>,
                                                  check_result<usage_error::none>>>;

template <bool Holds, usage_error Otherwise, class About = void>
using require = check_result<Holds ? usage_error::none : Otherwise, About>;

template <usage_error Found, class About>
constexpr bool passes(check_result<Found, About> /*found*/) {
    static_assert(Found != usage_error::external_strategy,
                  "an estimator runs on one_device, mirrored or multi_worker. Under an external strategy the "
                  "framework runs the loop");
    static_assert(
        Found != usage_error::local_mean,
        "AUTO (the default) and SUM_OVER_BATCH_SIZE would average over one replica's rows. Give a "
        "replicated estimator the formula itself, or make_loss<reduction::SUM_OVER_GLOBAL_BATCH>(formula)");
    static_assert(
        Found != usage_error::no_variables,
        "the model needs to name its variables: void variables(xl::variable_visitor& visit), which calls "
        "visit(name, array) for each");
    static_assert(Found != usage_error::no_copy,
                  "the model must be copyable: a copy of it holds each gradient");
    static_assert(Found != usage_error::no_forward,
                  "the model needs a const forward that names its outputs: auto forward(const auto& batch, "
                  "xl::context& context) const { return xl::bundle(xl::logits = scores); }");
    static_assert(
        Found != usage_error::no_backward,
        "to be trained, the model needs a const backward: void backward(const auto& batch, const auto& "
        "outputs, const auto& output_gradients, Model& gradient) const");
    static_assert(
        Found != usage_error::stray_keyword,
        "a batch holds named inputs, weight, mask, ignore_label, example_axes and class_axis. Give other "
        "arguments to the loss: xl::head(name, loss, xl::class_weight = w)");
    static_assert(Found != usage_error::missing_input,
                  "a loss or metric reads an input that neither forward returns nor the batch holds (the "
                  "notes name it). Labels, masks and weights belong in the batch");
    static_assert(Found != usage_error::borrowed_output,
                  "an output that a loss reads must be an array that owns its elements, not a view or a lazy "
                  "expression. Evaluate it into a matrix, and move that into the bundle");
    static_assert(Found != usage_error::reads_no_output,
                  "a phase's losses read none of the outputs of forward, so they cannot train it");
    static_assert(
        Found != usage_error::float16_output,
        "an output that a mean loss reads cannot be float16: its gradient has the same type, and the "
        "small elements would round to zero. Return float or bfloat16 outputs from forward");
    static_assert(Found != usage_error::no_add,
                  "this metric needs void add(const auto& batch, const auto& outputs, std::size_t entry)");
    return Found == usage_error::none;
}

template <class Model, class Strategy, class... Terms>
auto check_estimator(mp::mp_list<Terms...>) -> first_error<
    require<(accepted<Terms> && ...), usage_error::reported>,
    require<runs_estimator<Strategy>, usage_error::external_strategy>,
    require<(compatible<typename Terms::reduction_type, Strategy> && ...), usage_error::local_mean>,
    require<has_variables<Model>, usage_error::no_variables>,
    require<std::copy_constructible<Model>, usage_error::no_copy>>;

template <class Batch, class Outputs, class Measure>
auto check_measure() {
    if constexpr (is_named_accumulator<Measure>) {
        return require<adds_examples<decltype(Measure::empty), Batch, Outputs>, usage_error::no_add>{};
    } else if constexpr (is_row_metric<Measure>) {
        return check_measure<Batch, Outputs, decltype(Measure::inputs)>();
    } else {
        using wires = wiring<Measure, Batch, Outputs>;
        using missing = typename wires::missing;
        return first_error<
            require<accepted<Measure>, usage_error::reported>,
            require<mp::mp_all_of<typename Batch::keys, is_batch_key>::value, usage_error::stray_keyword>,
            require<mp::mp_empty<missing>::value, usage_error::missing_input, missing>,
            require<wires::outputs_are_owned, usage_error::borrowed_output>>{};
    }
}

template <class Model, class Batch, class Phase>
auto check_phase() {
    using gradients = output_gradients<Batch, outputs_of<Model, Batch>, typename Phase::term_types>;
    if constexpr (mp::mp_empty<typename gradients::names>::value) {
        return check_result<usage_error::reads_no_output>{};
    } else {
        return first_error<
            require<!gradients::underflow, usage_error::float16_output>,
            require<trainable_model<Model, Batch, typename gradients::type>, usage_error::no_backward>>{};
    }
}

/// Checks a call that computes these losses and metrics of the model on a dataset, and trains these phases.
template <bool IsValid, class Model, class Load, class... Measures, class... Phases>
auto check_call(mp::mp_list<Measures...>, mp::mp_list<Phases...>) {
    if constexpr (!IsValid || !input_function<Load>) {
        return check_result<usage_error::reported>{};
    } else if constexpr (!has_forward<Model, batch_of<Load>>) {
        return check_result<usage_error::no_forward>{};
    } else {
        using batch = batch_of<Load>;
        using found = first_error<decltype(check_measure<batch, outputs_of<Model, batch>, Measures>())...>;
        if constexpr (found::value) {
            return found{};
        } else {
            return first_error<decltype(check_phase<Model, batch, Phases>())...>{};
        }
    }
}

}  // namespace xloss::detail
