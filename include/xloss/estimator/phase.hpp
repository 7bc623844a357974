#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <xloss/estimator/named_values.hpp>
#include <xloss/estimator/optimizers.hpp>
#include <xloss/estimator/penalty.hpp>
#include <xloss/estimator/term.hpp>
#include <xloss/estimator/variables.hpp>

namespace xloss::detail {

/// What a phase is called, what it trains and penalises, and how often it runs.
struct phase_scope {
    std::string name;
    std::vector<std::string> prefixes;
    std::vector<penalty_term> penalties{};
    std::uint64_t period = 1;

    /// The name under which the phase reports a value.
    std::string report(const std::string& value) const { return name.empty() ? value : name + '/' + value; }

    /// The positions in `all` of the variables that the phase changes, in ascending order.
    std::vector<std::size_t> choose(const variable_list& all) const {
        return all.trainable_under(prefixes, "a phase trains");
    }

    /// For each penalty, the positions of its variables.
    std::vector<std::vector<std::size_t>> penalised(const variable_list& all) const {
        const std::vector<std::size_t> chosen = choose(all);
        std::vector<std::vector<std::size_t>> found;
        for (const penalty_term& each : penalties) {
            std::vector<std::size_t>& ours = found.emplace_back(
                each.prefixes.empty() ? chosen : all.trainable_under(each.prefixes, "a penalty applies to"));
            std::erase_if(ours, [&](std::size_t v) { return !all[v].is_trained(); });
            if (ours.empty()) fail("a penalty applies only to moving averages, which no loss trains");
            for (const std::size_t v : ours) {
                if (std::binary_search(chosen.begin(), chosen.end(), v)) continue;
                fail("a penalty applies to the variable \"", all[v].name,
                     "\", which its phase does not train");
            }
        }
        return found;
    }
};

template <class T>
concept any_phase = std::same_as<decltype(T::scope), phase_scope>;

/// Throws if a trainable variable is in no phase, which is most often a misspelt name, or if a step has none.
inline void check_all_trained(const variable_list& all, const std::vector<const phase_scope*>& phases) {
    if (std::none_of(phases.begin(), phases.end(), [](const phase_scope* each) { return each->period == 1; }))
        fail("each phase has an every(n), so some steps would train nothing. One must run at each step");
    std::vector<bool> trained(all.size());
    for (const phase_scope* each : phases) {
        for (const std::size_t v : each->choose(all)) trained[v] = true;
        each->penalised(all);
    }
    for (std::size_t v = 0; v < all.size(); ++v) {
        if (trained[v] || all[v].is_frozen()) continue;
        fail("no phase trains the variable \"", all[v].name,
             "\". If that is meant, mark it xl::non_trainable");
    }
}

/// Reports a phase's terms and then its penalties in a `named_values`: each that has a name, and their sum if
/// the phase has one.
class loss_reporter {
public:
    template <class Phase>
    loss_reporter(named_values& values, const Phase& phase) {
        if (!phase.scope.name.empty()) sum_ = &add_value(values, phase.scope.report("loss"));
        const auto add = [&](const std::string& name) {
            heads_.push_back(name.empty() ? nullptr : &add_value(values, phase.scope.report(name)));
        };
        std::apply([&](const auto&... each) { (add(each.name), ...); }, phase.terms);
        for (const penalty_term& each : phase.scope.penalties) add(each.name);
    }

    std::size_t size() const { return heads_.size(); }

    /// Reports the first `size()` losses, and returns their sum.
    double set(std::span<const double> losses) const {
        double sum = 0;
        for (std::size_t i = 0; i < heads_.size(); ++i) {
            if (heads_[i]) *heads_[i] = losses[i];
            sum += losses[i];
        }
        if (sum_) *sum_ = sum;
        return sum;
    }

private:
    double* sum_ = nullptr;
    std::vector<double*> heads_;
};

}  // namespace xloss::detail

namespace xloss::XLOSS_ISA {

/// One part of a training step: forward, the sum of some losses, backward, and an update. Build one with
/// `phase`.
template <optimizer Optimizer, class... Terms>
struct basic_phase {
    using optimizer_type = Optimizer;
    using term_types = detail::mp::mp_list<Terms...>;

    detail::phase_scope scope;
    Optimizer rule;
    std::tuple<Terms...> terms;

    /// The same phase, training the variables whose names start with one of `prefixes`.
    [[nodiscard]] basic_phase trains(std::vector<std::string> prefixes) const {
        if (prefixes.empty())
            detail::fail("a phase needs at least one prefix of the variables that it trains");
        basic_phase changed = *this;
        changed.scope.prefixes = std::move(prefixes);
        return changed;
    }

    /// The same phase, running in the first step and then in one of every `steps`.
    [[nodiscard]] basic_phase every(std::integral auto steps) const {
        basic_phase changed = *this;
        changed.scope.period = detail::positive_count("the steps of every", steps);
        return changed;
    }
};

/// A phase that trains the variables named "`name`/...", and reports its values under such names. Each loss
/// is a formula, which is averaged over the global batch, a loss from `make_loss`, a `penalty` or a `head`.
template <optimizer Optimizer, class... Losses>
requires(sizeof...(Losses) > 0) auto phase(std::string name, Optimizer rule, const Losses&... losses) {
    detail::phase_scope scope{std::move(name), {}};
    scope.prefixes = {scope.report("")};
    const auto of = [&]<class... Terms>(Terms... terms) {
        return basic_phase<Optimizer, Terms...>{std::move(scope), std::move(rule), {std::move(terms)...}};
    };
    const auto keep_penalty = [&]<class Loss>(const Loss& loss) {
        if constexpr (std::same_as<Loss, detail::penalty_term>) scope.penalties.push_back(loss);
    };
    const auto if_term = []<class Loss>(const Loss& loss) {
        if constexpr (std::same_as<Loss, detail::penalty_term>) {
            return std::tuple();
        } else {
            return std::tuple(head("", loss));
        }
    };
    (keep_penalty(losses), ...);
    return std::apply(of, std::tuple_cat(if_term(losses)...));
}

/// A phase that trains all variables.
template <optimizer Optimizer, class... Losses>
requires(sizeof...(Losses) > 0) auto phase(Optimizer rule, const Losses&... losses) {
    return phase("", std::move(rule), losses...);
}

}  // namespace xloss::XLOSS_ISA
