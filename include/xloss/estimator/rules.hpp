#pragma once

#include <concepts>
#include <type_traits>

#include <xloss/estimator/dataset.hpp>
#include <xloss/estimator/hook.hpp>
#include <xloss/estimator/metrics.hpp>
#include <xloss/estimator/model.hpp>
#include <xloss/estimator/team.hpp>
#include <xloss/estimator/wiring.hpp>

// The compile-time checks on an estimator and its calls. Each says whether all is right, and if not has fired
// one error, for the first fault.

namespace xloss::detail {

template <class T>
concept any_hook =
    std::derived_from<std::remove_reference_t<T>, hook> && !std::is_const_v<std::remove_reference_t<T>>;

template <class Model, class Strategy, class... Terms>
constexpr bool estimator_is_right(mp::mp_list<Terms...>) {
    if constexpr (!drivable<Strategy>) {
        static_assert(
            never<Strategy>,
            "an estimator runs on one_device, mirrored or multi_worker. Under an external strategy the "
            "framework runs the loop");
    } else if constexpr (!(compatible<typename Terms::reduction_type, Strategy> && ...)) {
        static_assert(
            never<Strategy>,
            "AUTO (the default) and SUM_OVER_BATCH_SIZE would average over one replica's rows. Give a "
            "replicated estimator the formula itself, or "
            "make_loss<reduction::SUM_OVER_GLOBAL_BATCH>(formula)");
    } else if constexpr ((accepted<Terms> && ...)) {
        return variables_are_right<Model>();
    }
    return false;
}

template <class Model, class Load>
constexpr bool can_predict() {
    if constexpr (dataset<Load>::loads) return forward_is_right<Model, batch_of<Load>>();
    return false;
}

template <class Batch, class Outputs, class Measure = void, class... Rest>
constexpr bool all_are_wired() {
    if constexpr (std::is_void_v<Measure>) {
        return true;
    } else if constexpr (is_accumulated<Measure>) {
        constexpr bool adds = requires(Measure & m, const Batch& batch, const Outputs& outputs) {
            m.empty.add(batch, outputs, std::size_t{});
        };
        static_assert(
            adds, "this metric needs void add(const auto& batch, const auto& outputs, std::size_t entry)");
        if constexpr (adds) return all_are_wired<Batch, Outputs, Rest...>();
    } else if constexpr (accepted<Measure>) {
        if constexpr (wiring<Measure, Batch, Outputs>::is_right())
            return all_are_wired<Batch, Outputs, Rest...>();
    }
    return false;
}

template <class Model, class Load, class... Measures>
constexpr bool can_evaluate(mp::mp_list<Measures...>) {
    if constexpr (can_predict<Model, Load>()) {
        return all_are_wired<batch_of<Load>, outputs_of<Model, batch_of<Load>>, Measures...>();
    }
    return false;
}

template <class Model, class Load, class Phase, class... Later>
constexpr bool can_train() {
    if constexpr (can_evaluate<Model, Load>(typename Phase::term_types{})) {
        using batch = batch_of<Load>;
        using gradients = output_gradients<batch, outputs_of<Model, batch>, typename Phase::term_types>;
        if constexpr (mp::mp_empty<typename gradients::names>::value) {
            static_assert(never<Phase>,
                          "a phase's losses read none of the outputs of forward, so they cannot train it");
        } else if constexpr (backward_is_right<Model, batch, typename gradients::type>()) {
            if constexpr (sizeof...(Later) != 0) return can_train<Model, Load, Later...>();
            return true;
        }
    }
    return false;
}

}  // namespace xloss::detail
