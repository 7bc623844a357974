#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <limits>
#include <ostream>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <xloss/estimator/requirements.hpp>
#include <xloss/estimator/run/typed_step.hpp>

namespace xloss {

/// The weight at which a model's `backward` is furthest from the finite difference of its loss.
struct backward_report {
    std::string variable;
    std::size_t element = 0;  ///< in the order of the variable's memory
    double analytic = 0, numeric = 0;

    /// Their difference, relative to the largest of them, of the variable's gradient, and a thousandth of
    /// max(1, the loss).
    double error = 0;

    /// The default allows for a model that computes in float.
    bool passed(double tolerance = 1e-2) const { return error <= tolerance; }

    friend std::ostream& operator<<(std::ostream& stream, const backward_report& r) {
        return stream << "worst at " << r.variable << '[' << r.element << "]: backward gave " << r.analytic
                      << ", finite difference " << r.numeric << ", relative error " << r.error;
    }
};

}  // namespace xloss

namespace xloss::detail::XLOSS_ISA {

/// Of some weights that have no gradient, the one that the loss seems to depend on most, by bisection.
template <std::floating_point T>
std::size_t most_influential(step_runner& steps, const batch_step& batch, T* weights,
                             std::span<const std::size_t> among) {
    const double loss = steps.loss_on(batch);
    keyed_random random{among.size()};
    const auto change_by = [&](std::span<const std::size_t> moved) {
        std::vector<T> originals;
        for (const std::size_t i : moved)
            originals.push_back(std::exchange(weights[i], weights[i] + T(random() % 2 != 0 ? 1e-2 : -2e-2)));
        const double change = std::abs(steps.loss_on(batch) - loss);
        for (std::size_t k = 0; k < moved.size(); ++k) weights[moved[k]] = originals[k];
        return change;
    };
    while (among.size() > 1) {
        const auto low = among.first(among.size() / 2), high = among.subspan(low.size());
        const double of_low = change_by(low);
        among = of_low >= change_by(high) ? low : high;
    }
    return among[0];
}

/// Compares the gradient of some of the weights of variable `v` with central differences. A long step may
/// cross a kink and a short one drowns in rounding, so each weight is judged by the best of several.
template <std::floating_point T>
void check_backward(step_runner& steps, const batch_step& batch, const variable_list& all, std::size_t v,
                    T* weights, backward_report& worst) {
    constexpr std::size_t samples = 32;
    const std::size_t count = all[v].count();
    const double loss = steps.loss_on(batch);
    const auto* const first = reinterpret_cast<const T*>(steps.gradient_of(v));
    const std::vector<T> gradient(first, first + count);
    double scale = 1e-3 * std::max(1.0, std::abs(loss));
    for (const double each : gradient) scale = std::max(scale, std::abs(each));

    // A batch touches few weights of an embedding, so those with and without a gradient are sampled apart.
    std::vector<std::size_t> chosen, without;
    for (std::size_t i = 0; i < count; ++i) (gradient[i] != 0 ? chosen : without).push_back(i);
    keyed_random random{v};
    for (std::size_t k = 0; k < std::min(chosen.size(), samples); ++k)
        std::swap(chosen[k], chosen[k + random() % (chosen.size() - k)]);
    chosen.resize(std::min(chosen.size(), samples));
    if (!without.empty()) chosen.push_back(most_influential(steps, batch, weights, without));

    for (const std::size_t i : chosen) {
        const T original = weights[i];
        backward_report closest{all[v].name, i, gradient[i], std::numeric_limits<double>::quiet_NaN(),
                                std::numeric_limits<double>::infinity()};
        for (const double step : {1e-2, 1e-1, 1e-3, 1e-4, 1e-5}) {
            const auto distance = static_cast<T>(step * std::max<double>(std::abs(original), 0.1));
            const double high = weights[i] = original + distance, above = steps.loss_on(batch);
            const double low = weights[i] = original - distance, below = steps.loss_on(batch);
            const double numeric = (above - below) / (high - low);
            const double error = std::abs(numeric - closest.analytic) / std::max(scale, std::abs(numeric));
            if (error < closest.error) std::tie(closest.numeric, closest.error) = std::pair(numeric, error);
        }
        weights[i] = original;
        if (closest.error > worst.error || worst.variable.empty()) worst = closest;
    }
}

}  // namespace xloss::detail::XLOSS_ISA

namespace xloss::XLOSS_ISA {

/// Checks a model's `backward` on the first batch of `data`, under these losses, which are those of a
/// `phase`. In each trained variable of a copy it moves up to 32 weights that have a gradient, and the most
/// suspect of the others, at ten training passes each.
template <detail::has_variables Model, class Load, class... Losses>
backward_report check_gradient(Model model, const dataset<Load>& data, const Losses&... losses) {
    using namespace detail;
    const std::tuple phases{phase(sgd{}, losses...)};
    using only = std::tuple_element_t<0, std::remove_const_t<decltype(phases)>>;
    backward_report worst;
    if constexpr (passes(decltype(check_call<true, Model, Load>(typename only::term_types{},
                                                                mp::mp_list<only>{})){})) {
        const replica_group alone;
        const run_config config;
        const training_state state{alone, config, variable_list(model)};
        typed_step functions(state, model, data, phases);
        step_runner steps(state, functions, phases);
        const batch_plan plan = data.training_plan(config.seed, 1);
        for (std::size_t v = 0; v < state.variables.size(); ++v) {
            if (!state.variables[v].is_trained()) continue;
            with_reals(state.variables[v], state.variables[v].data, [&](auto* weights) {
                check_backward(steps, plan[0], state.variables, v, weights, worst);
            });
        }
    }
    return worst;
}

}  // namespace xloss::XLOSS_ISA
