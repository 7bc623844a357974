#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <xloss/estimator/requirements.hpp>
#include <xloss/estimator/run/evaluation.hpp>
#include <xloss/estimator/run/loop.hpp>
#include <xloss/estimator/run/prediction.hpp>
#include <xloss/estimator/run/step.hpp>

namespace xloss::detail {

template <class T>
concept hook_or_metric = any_hook<T> || any_metric<std::remove_cvref_t<T>>;

/// A tuple of the hook to call, or an empty one.
auto if_hook(hook_or_metric auto& extra) {
    if constexpr (any_hook<decltype(extra)>) {
        return std::tuple<decltype(callable(extra))>(extra);
    } else {
        return std::tuple();
    }
}

auto if_metric(const hook_or_metric auto& extra) {
    if constexpr (any_hook<decltype(extra)>) {
        return std::tuple();
    } else {
        return std::tuple(extra);
    }
}

}  // namespace xloss::detail

namespace xloss::XLOSS_ISA {

/// Trains, evaluates and runs a model on a strategy. It keeps only the untrained model: each call starts from
/// the files in the model directory. Under `multi_worker` each call is a collective that gives all ranks the
/// same result, and only the chief touches the files.
template <class Model, class Strategy, class... Phases>
class estimator {
    using terms = detail::mp::mp_append<typename Phases::term_types...>;
    using training_state = detail::training_state<Model, Strategy>;
    using none = detail::mp::mp_list<>;
    static constexpr bool sound = passes(decltype(detail::check_estimator<Model, Strategy>(terms{})){});

    template <class Load, class Measures, class Trained = none>
    using check = decltype(detail::check_call<sound, Model, Load>(Measures{}, Trained{}));
    template <class Load>
    using check_training = check<Load, terms, detail::mp::mp_list<Phases...>>;
    template <class Load, class Metrics>
    using check_evaluation = check<Load, detail::mp::mp_append<terms, Metrics>>;

public:
    /// It refers to `replicas`. Each step runs the phases in their order.
    estimator(Strategy& replicas, Model model, run_config config, Phases... phases)
        : estimator(detail::team<Strategy>(replicas), std::move(model), std::move(config),
                    std::move(phases)...) {}

    /// On one device.
    estimator(Model model, run_config config, Phases... phases) requires(!Strategy::replicated)
        : estimator(detail::team<Strategy>(), std::move(model), std::move(config), std::move(phases)...) {}

    /// Goes on from the newest checkpoint, and returns the steps done over all calls.
    template <class Load, detail::any_hook... Hooks>
    std::uint64_t train(const dataset<Load>& data, const train_length& length = {}, Hooks&&... hooks) const {
        if constexpr (passes(check_training<Load>{})) {
            training_state place(crew_, config_, initial_);
            const auto run = [&](auto&&... each) {
                return run_loop(place, data, length, {&each...}, nullptr, {});
            };
            return run(detail::callable(hooks)...).step;
        }
        return 0;
    }

    template <class Load, std::integral Count, detail::any_hook... Hooks>
    std::uint64_t train(const dataset<Load>& /*data*/, Count /*unclear*/, Hooks&&... /*hooks*/) const {
        static_assert(detail::never<Count>,
                      "say what the number counts: {.epochs = n}, {.max_steps = n} or {.steps = n}");
        return 0;
    }

    /// For one epoch.
    template <class Load, detail::any_hook... Hooks>
    requires(sizeof...(Hooks) > 0) std::uint64_t train(const dataset<Load>& data, Hooks&&... hooks)
    const { return train(data, {}, hooks...); }

    /// Trains, and evaluates on the way and at the end. `extras` are metrics and hooks. Returns the
    /// evaluation of the last checkpoint.
    template <class Load, class EvalLoad, detail::hook_or_metric... Extras>
    named_values train_and_evaluate(const dataset<Load>& data, const dataset<EvalLoad>& held_out,
                                    const train_length& length, Extras&&... extras) const {
        auto hooks = std::tuple_cat(detail::if_hook(extras)...);
        const auto metrics = std::tuple_cat(detail::if_metric(extras)...);
        using of_evaluation = check_evaluation<EvalLoad, std::remove_const_t<decltype(metrics)>>;
        if constexpr (passes(detail::first_flaw<check_training<Load>, of_evaluation>{})) {
            training_state place(crew_, config_, initial_);
            detail::evaluator measure(place, held_out, phases_, metrics);
            const auto all = std::apply([](auto&... each) { return std::vector<hook*>{&each...}; }, hooks);
            auto result = run_loop(place, data, length, all, std::ref(measure), measure.values()).metrics;
            if (result) return std::move(*result);
            return measure(restore(place, latest).value_or(0));
        }
        return {};
    }

    /// The losses and the metrics over all of `data`, each as if it were one batch.
    template <class Load, detail::any_metric... Metrics>
    named_values evaluate(const saved_weights& weights, const dataset<Load>& data,
                          const Metrics&... metrics) const {
        if constexpr (passes(check_evaluation<Load, std::tuple<Metrics...>>{})) {
            training_state place(crew_, config_, initial_);
            const std::optional<std::uint64_t> step = restore(place, weights);
            named_values result =
                detail::evaluator(place, data, phases_, std::tuple<Metrics...>(metrics...))(step.value_or(0));
            if (step && weights.chosen == saved_weights::choice::latest && crew_.hosts().is_chief()) {
                detail::summarise_apart(config_, *step, result);
            }
            return result;
        }
        return {};
    }

    template <class Load, detail::any_metric... Metrics>
    named_values evaluate(const dataset<Load>& data, const Metrics&... metrics) const {
        return evaluate(latest, data, metrics...);
    }

    /// Given the name of an output, returns it for all examples, in their order, as an `xt::xarray`. Given a
    /// function, calls `take(part, outputs)` on this thread for each micro-batch of this process, in order.
    template <class Load, class Wanted>
    auto predict(const saved_weights& weights, const dataset<Load>& data, Wanted wanted) const {
        if constexpr (passes(check<Load, none>{})) {
            training_state place(crew_, config_, initial_);
            place.trained_steps = restore(place, weights).value_or(0);
            if constexpr (detail::is_input<Wanted>) {
                return detail::predict_all(place, data, wanted);
            } else {
                detail::predict_each(place, data, wanted);
            }
        }
    }

    template <class Load, class Wanted>
    auto predict(const dataset<Load>& data, Wanted wanted) const {
        return predict(latest, data, std::move(wanted));
    }

    /// The model with saved weights, to use without the estimator.
    Model trained_model(const saved_weights& weights = latest) const {
        training_state place(crew_, config_, initial_);
        restore(place, weights);
        return std::move(place.model);
    }

    /// In the model's order.
    const std::vector<std::string>& variable_names() const { return names_; }

    /// A saved variable, as an `xt::xarray<T>`. Throws if it holds another type.
    template <class T = float>
    detail::tensor<T> variable_value(std::string_view name, const saved_weights& weights = latest) const {
        training_state place(crew_, config_, initial_);
        const detail::variable_index by_name(place.variables);
        const detail::variable& found = by_name.at(name);
        detail::tensor<T> value = detail::make_tensor<T>(detail::view_of<T>(found).shape());
        restore(place, weights);
        found.read(0, std::as_writable_bytes(std::span(value.data(), value.size())));
        return value;
    }

    /// Writes the variables alone, and returns the path. `to` is a file if it ends in .safetensors, and
    /// otherwise a folder for model.safetensors: by default export/ in the model directory.
    std::filesystem::path export_weights(const saved_weights& weights = latest,
                                         const std::filesystem::path& to = {}) const {
        std::string target;
        crew_.hosts().on_chief([&] {
            const training_state place(crew_, config_, initial_);
            target = detail::export_path(config_, to);
            detail::write_export(detail::find_weights(config_, weights), place.variables, target);
        });
        return crew_.hosts().from(0, target);
    }

    template <std::convertible_to<std::filesystem::path> Path>
    std::filesystem::path export_weights(const Path& /*unclear*/) const {
        static_assert(
            detail::never<Path>,
            "a lone path could be the source or the target. Write export_weights(xl::latest, target), or "
            "export_weights(source, target)");
        return {};
    }

private:
    estimator(detail::team<Strategy> crew, Model model, run_config config, Phases... phases)
        : crew_(std::move(crew)), initial_(model), config_(std::move(config)), phases_(std::move(phases)...) {
        if constexpr (sound) {
            detail::check_config(config_, crew_.where().replicas());
            const detail::variable_list all = detail::variables_of(initial_);
            detail::check_unshared(detail::variables_of(model), all);
            std::apply([&](const auto&... each) { detail::check_all_trained(all, {&each.scope...}); },
                       phases_);
            names_ = detail::names_of(all);
        }
    }

    struct outcome {
        std::uint64_t step;
        std::optional<named_values> metrics;  ///< of the last checkpoint, if the loop has evaluated that
    };

    template <class Load>
    outcome run_loop(training_state& place, const dataset<Load>& data, const train_length& length,
                     const std::vector<hook*>& hooks,
                     std::function<const named_values&(std::uint64_t)> measure,
                     const named_values& metric_names) const {
        place.check_shared([&](auto& all) {
            all.add_training(config_, length);
            all.add_plan("the training data", data.training_plan(config_.seed, 1));
            detail::mp::tuple_for_each(phases_, [&](const auto& each) { all.add_phase(each); });
            all.add("the number of phases", sizeof...(Phases));
        });
        detail::check_length(length);
        std::map<std::string, schedule> rates;
        detail::mp::tuple_for_each(phases_, [&](const auto& each) {
            rates.emplace(each.scope.report("learning_rate"), each.rule.learning_rate);
        });
        detail::stepper step(place, data, phases_);
        detail::checkpoint_state state{place.variables, step.optimizer_state()};
        detail::training_loop loop(
            config_, crew_.hosts(), state, data.training_plan(config_.seed, endless),
            {std::ref(step), step.values(), [&](const batch_step& batch) { return step.loss_on(batch); },
             std::move(rates), std::move(measure), metric_names},
            hooks);
        const auto epochs = static_cast<std::size_t>(length.epochs.value_or(1));
        loop(static_cast<std::uint64_t>(length.steps.value_or(0)),
             length.max_steps ? static_cast<std::uint64_t>(*length.max_steps)
                              : data.training_plan(config_.seed, epochs).steps());
        return {state.at.steps_done, loop.final_metrics()};
    }

    /// Returns the step of the weights, if their file tells it.
    std::optional<std::uint64_t> restore(const training_state& place, const saved_weights& weights) const {
        place.check_shared([](auto& /*all*/) {});
        std::optional<std::uint64_t> step;
        crew_.hosts().on_chief([&] {
            const detail::weights_file file = detail::find_weights(config_, weights);
            file.read_variables(place.variables);
            step = file.number(detail::step_key);
        });
        crew_.hosts().share(place.variables);
        return crew_.hosts().chiefs(step);
    }

    detail::team<Strategy> crew_;
    Model initial_;
    run_config config_;
    std::tuple<Phases...> phases_;
    std::vector<std::string> names_;
};

template <strategy_policy Strategy, class Model, detail::any_phase First, detail::any_phase... Later>
estimator(Strategy&, Model, run_config, First, Later...) -> estimator<Model, Strategy, First, Later...>;

template <class Model, detail::any_phase First, detail::any_phase... Later>
estimator(Model, run_config, First, Later...) -> estimator<Model, strategy::one_device, First, Later...>;

}  // namespace xloss::XLOSS_ISA
