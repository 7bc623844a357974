#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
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
#include <xloss/estimator/run/typed_step.hpp>

namespace xloss::detail {

template <class T>
concept hook_or_metric = any_hook<T> || any_metric<std::remove_cvref_t<T>>;

/// These two sort the extra arguments of `train_and_evaluate`. Each returns a tuple of one, or an empty one.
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
    using none = detail::mp::mp_list<>;
    static constexpr bool is_valid = passes(decltype(detail::check_estimator<Model, Strategy>(terms{})){});

    template <class Load, class Measures, class Trained = none>
    using check = decltype(detail::check_call<is_valid, Model, Load>(Measures{}, Trained{}));
    template <class Load>
    using check_training = check<Load, terms, detail::mp::mp_list<Phases...>>;
    template <class Load, class Metrics>
    using check_evaluation = check<Load, detail::mp::mp_append<terms, Metrics>>;

public:
    /// It refers to `replicas`. Each step runs the phases in their order.
    estimator(Strategy& replicas, Model model, run_config config, Phases... phases)
        : estimator(detail::replica_group(replicas), std::move(model), std::move(config),
                    std::move(phases)...) {}

    /// An estimator on one device.
    estimator(Model model, run_config config, Phases... phases) requires(!Strategy::replicated)
        : estimator(detail::replica_group(), std::move(model), std::move(config), std::move(phases)...) {}

    /// Goes on from the newest checkpoint, and returns the steps done over all calls.
    template <class Load, detail::any_hook... Hooks>
    std::uint64_t train(const dataset<Load>& data, const train_length& length = {}, Hooks&&... hooks) const {
        if constexpr (passes(check_training<Load>{})) {
            Model model = *initial_;
            const auto run = [&](auto&&... each) {
                return run_loop(model, state_of(model), data, length, {&each...});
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

    /// Trains for one epoch.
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
        if constexpr (passes(detail::first_error<check_training<Load>, of_evaluation>{})) {
            if (detail::mp::mp_any_of<terms, detail::follows_schedule>::value &&
                config_.best.name == "loss") {
                detail::fail(
                    "a scalar of the loss follows a schedule, so the losses of two steps cannot be compared. "
                    "Pick the best checkpoint by a metric that has none, as in .best = xl::lowest(\"rmse\")");
            }
            Model model = *initial_;
            detail::training_state state = state_of(model);
            check_ranks_evaluate(held_out, metrics);
            detail::evaluator measure(state, model, held_out, phases_, metrics);
            const auto all = std::apply([](auto&... each) { return std::vector<hook*>{&each...}; }, hooks);
            auto result =
                run_loop(model, state, data, length, all, {std::ref(measure), measure.values()}).metrics;
            return result ? std::move(*result) : measure(state.restore(latest).value_or(0));
        }
        return {};
    }

    /// The losses and the metrics over all of `data`, each as if it were one batch.
    template <class Load, detail::any_metric... Metrics>
    named_values evaluate(const saved_weights& weights, const dataset<Load>& data,
                          const Metrics&... metrics) const {
        if constexpr (passes(check_evaluation<Load, std::tuple<Metrics...>>{})) {
            Model model = *initial_;
            detail::training_state state = state_of(model);
            const std::tuple<Metrics...> all(metrics...);
            check_ranks_evaluate(data, all);
            const std::optional<std::uint64_t> step = state.restore(weights);
            named_values result = detail::evaluator(state, model, data, phases_, all)(step.value_or(0));
            if (step && weights.chosen == saved_weights::choice::latest &&
                detail::is_chief(replicas_.ranks()))
                detail::summarise_evaluation(config_, *step, result);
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
            Model model = *initial_;
            detail::training_state state = state_of(model);
            check_ranks([&](auto& all) { all.add_plan("the data", data.single_pass()); });
            state.restore(weights);
            if constexpr (detail::is_input<Wanted>) {
                return detail::predict_all(state, model, data, wanted);
            } else {
                detail::predict_each(state, model, data, wanted);
            }
        }
    }

    template <class Load, class Wanted>
    auto predict(const dataset<Load>& data, Wanted wanted) const {
        return predict(latest, data, std::move(wanted));
    }

    /// The model with saved weights, to use without the estimator.
    Model trained_model(const saved_weights& weights = latest) const {
        Model model = *initial_;
        check_ranks([](auto& /*all*/) {});
        state_of(model).restore(weights);
        return model;
    }

    /// The names are in the model's order.
    const std::vector<std::string>& variable_names() const { return variables_.names(); }

    /// A saved variable, as an `xt::xarray<T>`. Throws if it holds another type.
    template <class T = float>
    detail::tensor<T> variable_value(std::string_view name, const saved_weights& weights = latest) const {
        const detail::variable& found = variables_.at(name);
        detail::tensor<T> value = detail::make_tensor<T>(detail::view_of<T>(found).shape());
        const detail::named_tensor into{found.name, found.type, detail::row_major(found.where.shape),
                                        reinterpret_cast<std::byte*>(value.data())};
        check_ranks([](auto& /*all*/) {});
        detail::training_state{replicas_, config_, variables_}.restore(weights, std::span(&into, 1));
        return value;
    }

    /// Writes the variables alone, and returns the path. `to` is a file if it ends in .safetensors, and
    /// otherwise a folder for model.safetensors: by default export/ in the model directory.
    std::filesystem::path export_weights(const saved_weights& weights = latest,
                                         const std::filesystem::path& to = {}) const {
        std::string target;
        detail::on_chief(replicas_.ranks(),
                         [&] { target = detail::write_export(config_, variables_, weights, to); });
        return detail::broadcast(replicas_.ranks(), target);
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
    estimator(detail::replica_group replicas, Model model, run_config config, Phases... phases)
        : replicas_(std::move(replicas)), config_(std::move(config)), phases_(std::move(phases)...) {
        if constexpr (is_valid) {
            detail::check_config(config_, replicas_.replicas());
            const auto copy = std::make_shared<Model>(model);
            initial_ = copy;
            variables_ = detail::variable_list(*copy);
            detail::check_unshared(detail::variable_list(model), variables_);
            std::apply([&](const auto&... each) { detail::check_all_trained(variables_, {&each.scope...}); },
                       phases_);
        }
    }

    detail::training_state state_of(Model& model) const {
        return {replicas_, config_, detail::variable_list(model)};
    }

    /// Throws unless all ranks agree on the model, the micro-batches and whatever `add_more` adds.
    void check_ranks(const auto& add_more) const {
        if constexpr (!detail::one_of<Strategy, strategy::one_device, strategy::mirrored>) {
            detail::rank_settings all;
            all.add("micro_batches", config_.micro_batches.value_or(replicas_.replicas()));
            all.add("seed", config_.seed);
            all.add_variables(variables_);
            add_more(all);
            all.check(replicas_.ranks());
        }
    }

    template <class Load>
    void check_ranks_evaluate(const dataset<Load>& data, const auto& metrics) const {
        check_ranks([&](auto& all) {
            auto measures = detail::measures_of(phases_, metrics);
            all.add_plan("the data to evaluate", data.single_pass());
            detail::mp::tuple_for_each(measures, [&](const auto& each) { all.add_measure(each); });
            all.add("the number of losses and metrics", std::tuple_size_v<decltype(measures)>);
        });
    }

    struct outcome {
        std::uint64_t step;
        std::optional<named_values> metrics;  ///< of the last checkpoint, if the loop has evaluated that
    };

    template <class Load>
    outcome run_loop(const Model& model, const detail::training_state& state, const dataset<Load>& data,
                     const train_length& length, const std::vector<hook*>& hooks,
                     detail::evaluation measure = {}) const {
        check_ranks([&](auto& all) {
            all.add_training(config_, length);
            all.add_plan("the training data", data.training_plan(config_.seed, 1));
            detail::mp::tuple_for_each(phases_, [&](const auto& each) { all.add_phase(each); });
            all.add("the number of phases", sizeof...(Phases));
        });
        detail::check_length(length);
        detail::typed_step functions(state, model, data, phases_);
        detail::step_runner steps(state, functions, phases_);
        detail::training_loop loop(state, steps, std::move(measure),
                                   data.training_plan(config_.seed, endless), hooks);
        const auto epochs = static_cast<std::size_t>(length.epochs.value_or(1));
        loop(static_cast<std::uint64_t>(length.steps.value_or(0)),
             length.max_steps ? static_cast<std::uint64_t>(*length.max_steps)
                              : data.training_plan(config_.seed, epochs).steps());
        return {loop.step(), loop.final_metrics()};
    }

    detail::replica_group replicas_;
    run_config config_;
    std::tuple<Phases...> phases_;
    std::shared_ptr<const Model> initial_;
    detail::variable_list variables_;  // of `initial_`, which copies of the estimator therefore share
};

template <strategy_policy Strategy, class Model, detail::any_phase First, detail::any_phase... Later>
estimator(Strategy&, Model, run_config, First, Later...) -> estimator<Model, Strategy, First, Later...>;

template <class Model, detail::any_phase First, detail::any_phase... Later>
estimator(Model, run_config, First, Later...) -> estimator<Model, strategy::one_device, First, Later...>;

}  // namespace xloss::XLOSS_ISA
