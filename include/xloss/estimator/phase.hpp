#pragma once

#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <xloss/estimator/named_values.hpp>
#include <xloss/estimator/optimizers.hpp>
#include <xloss/estimator/term.hpp>
#include <xloss/estimator/variables.hpp>

namespace xloss::detail {

/// What a phase is called, and what it trains.
struct phase_scope {
    std::string name;
    std::vector<std::string> prefixes;

    /// The name under which the phase reports a value.
    std::string report(const std::string& value) const { return name.empty() ? value : name + '/' + value; }

    /// The positions in `all` of the variables that the phase changes, in ascending order.
    std::vector<std::size_t> choose(const variable_list& all) const {
        std::set<std::size_t> chosen;
        for (const std::string& prefix : prefixes) {
            const std::vector<std::size_t> found = all.trainable_under(prefix);
            if (found.empty()) {
                fail("a phase trains the variables whose names start with \"", prefix,
                     "\", but no trainable one does. The model has: ", list_names(all, &variable::name));
            }
            chosen.insert(found.begin(), found.end());
        }
        return {chosen.begin(), chosen.end()};
    }
};

template <class T>
concept any_phase = std::same_as<decltype(T::scope), phase_scope>;

/// Throws if a trainable variable is in no phase, which is most often a misspelt name.
inline void check_all_trained(const variable_list& all, const std::vector<const phase_scope*>& phases) {
    std::vector<bool> trained(all.size());
    for (const phase_scope* each : phases) {
        for (const std::size_t v : each->choose(all)) trained[v] = true;
    }
    for (std::size_t v = 0; v < all.size(); ++v) {
        if (trained[v] || all[v].is_frozen()) continue;
        fail("no phase trains the variable \"", all[v].name,
             "\". If that is meant, mark it xl::non_trainable");
    }
}

/// Reports a phase's losses in a `named_values`: each named head, and their sum if the phase has a name.
class loss_reporter {
public:
    template <class Phase>
    loss_reporter(named_values& values, const Phase& phase) {
        if (!phase.scope.name.empty()) sum_ = &add_value(values, phase.scope.report("loss"));
        const auto add = [&](const std::string& name) {
            heads_.push_back(name.empty() ? nullptr : &add_value(values, phase.scope.report(name)));
        };
        std::apply([&](const auto&... each) { (add(each.name), ...); }, phase.terms);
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
        return {{scope.name, std::move(prefixes)}, rule, terms};
    }
};

/// A phase that trains the variables named "`name`/...", and reports its values under such names. Each loss
/// is a formula, which is averaged over the global batch, a loss from `make_loss`, or a `head`.
template <optimizer Optimizer, class... Losses>
requires(sizeof...(Losses) > 0) auto phase(std::string name, Optimizer rule, const Losses&... losses) {
    detail::phase_scope scope{std::move(name), {}};
    scope.prefixes = {scope.report("")};
    const auto of = [&]<class... Terms>(Terms... terms) {
        return basic_phase<Optimizer, Terms...>{std::move(scope), std::move(rule), {std::move(terms)...}};
    };
    return of(detail::make_term<reduction::SUM_OVER_GLOBAL_BATCH>("", losses)...);
}

/// A phase that trains all variables.
template <optimizer Optimizer, class... Losses>
requires(sizeof...(Losses) > 0) auto phase(Optimizer rule, const Losses&... losses) {
    return phase("", std::move(rule), losses...);
}

}  // namespace xloss::XLOSS_ISA
