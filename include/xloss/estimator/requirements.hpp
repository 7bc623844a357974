#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include <xloss/estimator/dataset.hpp>
#include <xloss/estimator/metrics.hpp>
#include <xloss/estimator/model.hpp>
#include <xloss/estimator/run/replicas.hpp>
#include <xloss/estimator/term.hpp>

// The compile-time checks on an estimator and its calls. Each finds the first flaw, and `passes` reports it.

namespace xloss::detail {

enum class flaw {
    fine,
    reported,
    external_strategy,
    local_mean,
    no_variables,
    no_copy,
    no_forward,
    no_backward,
    stray_keyword,
    unwired,
    borrowed_output,
    reads_no_output,
    float16_output,
    no_add,
};

/// `About` shows in the error.
template <flaw Found, class About = void>
struct verdict : mp::mp_bool<Found != flaw::fine> {};

template <class... Verdicts>
using first_flaw = mp::mp_front<
    mp::mp_push_back<mp::mp_copy_if<mp::mp_list<Verdicts...>, mp::mp_to_bool>, verdict<flaw::fine>>>;

template <bool Holds, flaw Otherwise, class About = void>
using need = verdict<Holds ? flaw::fine : Otherwise, About>;

template <flaw Found, class About>
constexpr bool passes(verdict<Found, About> /*found*/) {
    static_assert(Found != flaw::external_strategy,
                  "an estimator runs on one_device, mirrored or multi_worker. Under an external strategy the "
                  "framework runs the loop");
    static_assert(
        Found != flaw::local_mean,
        "AUTO (the default) and SUM_OVER_BATCH_SIZE would average over one replica's rows. Give a "
        "replicated estimator the formula itself, or make_loss<reduction::SUM_OVER_GLOBAL_BATCH>(formula)");
    static_assert(
        Found != flaw::no_variables,
        "the model needs to name its variables: void variables(xl::variable_visitor& visit), which calls "
        "visit(name, array) for each");
    static_assert(Found != flaw::no_copy, "the model must be copyable: a copy of it holds each gradient");
    static_assert(Found != flaw::no_forward,
                  "the model needs a const forward that names its outputs: auto forward(const auto& batch, "
                  "xl::context& context) const { return xl::bundle(xl::logits = scores); }");
    static_assert(
        Found != flaw::no_backward,
        "to be trained, the model needs a const backward: void backward(const auto& batch, const auto& "
        "outputs, const auto& output_gradients, Model& gradient) const");
    static_assert(
        Found != flaw::stray_keyword,
        "a batch holds named inputs, weight, mask, ignore_label and example_axes. Give other arguments "
        "to the loss: xl::head(name, loss, xl::class_weight = w)");
    static_assert(Found != flaw::unwired,
                  "a loss or metric reads an input that neither forward returns nor the batch holds (the "
                  "notes name it). Labels, masks and weights belong in the batch");
    static_assert(Found != flaw::borrowed_output,
                  "an output that a loss reads must be an array that owns its elements, not a view or a lazy "
                  "expression. Evaluate it into a matrix, and move that into the bundle");
    static_assert(Found != flaw::reads_no_output,
                  "a phase's losses read none of the outputs of forward, so they cannot train it");
    static_assert(
        Found != flaw::float16_output,
        "an output that a mean loss reads cannot be float16: its gradient has the same type, and the "
        "small elements would round to zero. Return float or bfloat16 outputs from forward");
    static_assert(Found != flaw::no_add,
                  "this metric needs void add(const auto& batch, const auto& outputs, std::size_t entry)");
    return Found == flaw::fine;
}

template <class Model, class Strategy, class... Terms>
auto check_estimator(mp::mp_list<Terms...>) -> first_flaw<
    need<(accepted<Terms> && ...), flaw::reported>, need<drivable<Strategy>, flaw::external_strategy>,
    need<(compatible<typename Terms::reduction_type, Strategy> && ...), flaw::local_mean>,
    need<has_variables<Model>, flaw::no_variables>, need<std::copy_constructible<Model>, flaw::no_copy>>;

template <class Batch, class Outputs, class Measure>
auto check_measure() {
    if constexpr (is_accumulated<Measure>) {
        return need<adds_examples<decltype(Measure::empty), Batch, Outputs>, flaw::no_add>{};
    } else {
        using wires = wiring<Measure, Batch, Outputs>;
        using missing = typename wires::missing;
        return first_flaw<need<accepted<Measure>, flaw::reported>,
                          need<mp::mp_all_of<typename Batch::keys, is_batch_key>::value, flaw::stray_keyword>,
                          need<mp::mp_empty<missing>::value, flaw::unwired, missing>,
                          need<wires::outputs_are_owned, flaw::borrowed_output>>{};
    }
}

template <class Model, class Batch, class Phase>
auto check_phase() {
    using gradients = output_gradients<Batch, outputs_of<Model, Batch>, typename Phase::term_types>;
    if constexpr (mp::mp_empty<typename gradients::names>::value) {
        return verdict<flaw::reads_no_output>{};
    } else {
        return first_flaw<need<!gradients::underflow, flaw::float16_output>,
                          need<trainable_model<Model, Batch, typename gradients::type>, flaw::no_backward>>{};
    }
}

/// A call that runs the model on a dataset, takes these measures of it, and trains these phases.
template <bool Sound, class Model, class Load, class... Measures, class... Phases>
auto check_call(mp::mp_list<Measures...>, mp::mp_list<Phases...>) {
    if constexpr (!Sound || !input_function<Load>) {
        return verdict<flaw::reported>{};
    } else if constexpr (!has_forward<Model, batch_of<Load>>) {
        return verdict<flaw::no_forward>{};
    } else {
        using batch = batch_of<Load>;
        using found = first_flaw<decltype(check_measure<batch, outputs_of<Model, batch>, Measures>())...>;
        if constexpr (found::value) {
            return found{};
        } else {
            return first_flaw<decltype(check_phase<Model, batch, Phases>())...>{};
        }
    }
}

}  // namespace xloss::detail
