#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iomanip>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <boost/mp11/tuple.hpp>

#include <xloss/batch/plan.hpp>
#include <xloss/estimator/config.hpp>
#include <xloss/estimator/metrics/metric.hpp>
#include <xloss/estimator/phase.hpp>
#include <xloss/estimator/run/replicas.hpp>

namespace xloss::detail {

/// Settings on which all ranks must agree, or they would mismatch their messages or drift apart.
class rank_settings {
public:
    void add(std::string name, std::string value) { all_.emplace_back(std::move(name), std::move(value)); }
    void add(std::string name, arithmetic auto value) { add(std::move(name), text(value)); }
    void add(std::string name, const optional_count& count) {
        add(std::move(name), count ? text(*count) : "not given");
    }

    void add_variables(const variable_list& variables) {
        for (std::size_t v = 0; v < variables.size(); ++v) {
            const variable& each = variables[v];
            const std::array roles{std::string("trained"), std::string("non_trainable"),
                                   "moving_average(" + text(each.role.momentum) + ')'};
            add("variable " + text(v), '"' + each.name + "\" " + describe(each.header()) + ' ' +
                                           (each.is_row_major() ? "" : "column-major ") +
                                           roles[each.role.treatment]);
        }
        add("variable " + text(variables.size()), "missing");
    }

    void add_plan(const std::string& data, const batch_plan& plan) {
        const plan_position position = plan.position();
        add("the number of examples of " + data, position.examples);
        add("the batch size of " + data, position.batch_size);
        add("the remainder (0 keep, 1 drop, 2 pad, 3 repeat) of " + data, position.remainder);
        add("shuffle for " + data, position.shuffled);
    }

    /// The other fields matter only on the chief, or are agreed at each step.
    void add_training(const run_config& config, const train_length& length) {
        add("steps", length.steps);
        add("max_steps", length.max_steps);
        add("epochs", length.epochs);
        add("checkpoint_steps", config.checkpoint_steps);
        add("evaluation_steps", config.evaluation_steps);
        add("summary_steps", config.summary_steps);
        add("non_finite", config.non_finite == on_non_finite::skip ? "skip" : "stop");
    }

    template <any_phase Phase>
    void add_phase(const Phase& phase) {
        const auto field = [&](const char* name, double value) { add(phase.scope.report(name), value); };
        add("a phase", '"' + phase.scope.name + "\", which trains" + quoted_list(phase.scope.prefixes));
        add(phase.scope.report("every"), phase.scope.period);
        if constexpr (std::same_as<typename Phase::optimizer_type, sgd>) {
            field("momentum", phase.rule.momentum);
        } else if constexpr (std::same_as<typename Phase::optimizer_type, adam>) {
            field("beta1", phase.rule.beta1);
            field("beta2", phase.rule.beta2);
            field("epsilon", phase.rule.epsilon);
        } else {
            add(phase.scope.report("a step of the optimizer"), sample_direction(phase.rule));
        }
        const update_options options(phase.rule);
        field("weight_decay", options.weight_decay);
        add(phase.scope.report("no_decay"), quoted_list(options.no_decay));
        field("clip_norm", options.clip_norm);
        mp::tuple_for_each(phase.terms, [&](const auto& each) { add_measure(each); });
        add(phase.scope.report("the number of penalties"), phase.scope.penalties.size());
        for (const penalty_term& each : phase.scope.penalties) {
            add("a penalty", '"' + each.name + "\", on" + quoted_list(each.prefixes));
            for (const double number : each.numbers) add("a number in the formula of a penalty", number);
        }
    }

    /// Adds a loss or a metric: its name, the numbers in its formula, and its constant arguments.
    template <class Measure>
    void add_measure(const Measure& measure) {
        const std::string name = measure.name.empty() ? "loss" : measure.name;
        add("the name of a loss or metric", name);
        if constexpr (is_row_metric<Measure>) {
            add_measure(measure.inputs);
        } else if constexpr (is_term<Measure>) {
            for (const double number : measure.row_formula.numbers)
                add("a number in the formula of " + name, number);
            mp::mp_for_each<typename Measure::options_type::keys>([&]<class Key>(Key) {
                std::string given = one_of<Key, key::ignore_label> ? "ignore_label" : "an argument";
                if constexpr (requires { Key::text; }) given = Key::text;
                add_constant(given + " of " + name, measure.options[keyword<Key>{}]);
            });
        }
    }

    /// If any rank differs from the chief, all throw an error that names the setting. It is a collective.
    void check(const process_group& ranks) const {
        std::ostringstream ours;
        for (const auto& [name, value] : all_) ours << std::quoted(name) << std::quoted(value);
        std::istringstream chiefs(broadcast(ranks, ours.str()));
        std::exception_ptr error;
        attempt(error, [&] {
            for (const auto& [name, value] : all_) {
                std::string their_name, theirs;
                chiefs >> std::quoted(their_name) >> std::quoted(theirs);
                if (name == their_name && value == theirs) continue;
                fail("the ranks' settings differ: on rank 0 ", their_name, " is ", theirs, ", but on rank ",
                     ranks.index(), ' ', name, " is ", value, ". Give all ranks the same");
            }
        });
        rethrow_on_all(ranks, error);
    }

private:
    /// The shortest text that tells any two numbers apart.
    static std::string text(arithmetic auto number) {
        std::array<char, 64> digits{};
        return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), +number).ptr};
    }

    static std::string quoted_list(const std::vector<std::string>& names) {
        std::string list;
        for (const std::string& each : names) list += " \"" + each + '"';
        return list;
    }

    /// The fields of a user's optimizer are unknown, so its step on a fixed gradient and state stands for
    /// them.
    template <optimizer Optimizer>
    XLOSS_PER_ISA static float sample_direction(const Optimizer& rule) {
        using V = simd::lanes<double, 4>;
        std::vector<V> slots(Optimizer::slots.size(), V(0.25));
        std::array<double, V::size> step;
        rule.template direction<V>(std::uint64_t{3})(V(0.375), slots.data()).store(step.data());
        return static_cast<float>(step[0]);
    }

    template <class Value>
    void add_constant(const std::string& name, const Value& value) {
        if constexpr (arithmetic<Value>) {
            add(name, value);
        } else if constexpr (std::same_as<Value, model_variable>) {
            add(name, value.name);
        } else if constexpr (changing_scalar<Value>) {
            add(name + " at the first step", xloss::schedule(value).value_at(0));
        } else if constexpr (array<Value>) {
            auto staged_value = stage_input(value);
            const auto elements = staged_value.as_matrix(0);
            add("the size of " + name, staged_value.shape().count());
            for (std::size_t i = 0; i < staged_value.shape().count(); ++i) {
                add("element " + text(i) + " of " + name, +*elements.row(i));
            }
        }
    }

    std::vector<std::pair<std::string, std::string>> all_;
};

}  // namespace xloss::detail
