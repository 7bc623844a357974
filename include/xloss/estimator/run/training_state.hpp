#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <xloss/batch/plan.hpp>
#include <xloss/estimator/config.hpp>
#include <xloss/estimator/dataset.hpp>
#include <xloss/estimator/run/replicas.hpp>
#include <xloss/estimator/run/settings.hpp>
#include <xloss/estimator/variables.hpp>

namespace xloss::detail {

/// A micro-batch. If it is empty, it has no batch.
template <any_bundle Batch>
struct loaded {
    batch_part part;
    std::optional<Batch> batch;
};

/// What training, evaluation and prediction all work with.
template <class Model, class Strategy>
struct training_state {
    training_state(const team<Strategy>& replicas, const run_config& settings, const Model& initial)
        : crew(replicas), config(settings), model(initial), variables(variables_of(model)) {}

    training_state(const training_state&) = delete;

    std::size_t micro_batches() const {
        return config.micro_batches ? static_cast<std::size_t>(*config.micro_batches)
                                    : crew.where().replicas();
    }

    /// A collective: throws unless all processes have the same model and batches, and the same of whatever
    /// `add_more` adds.
    void check_shared(const auto& add_more) const {
        if constexpr (spans_processes<Strategy>) {
            shared_settings all;
            all.add("micro_batches", micro_batches());
            all.add("seed", config.seed);
            all.add_variables(variables);
            add_more(all);
            all.check(crew.hosts());
        }
    }

    step_contexts contexts(mode purpose, const batch_step& step) const {
        return {purpose, config.seed, step.index(), purpose == mode::train ? step.index() : trained_steps};
    }

    /// Loads a replica's micro-batches of a step in turn, and gives each to `take`.
    template <class Load>
    void load(const dataset<Load>& data, mode purpose, const batch_step& step, const auto& replica,
              auto take) const {
        for (const batch_part part : step.micro_batches(replica, micro_batches())) {
            loaded<batch_of<Load>> piece{part, std::nullopt};
            if (!part.empty()) piece.batch.emplace(data.load(contexts(purpose, step).for_input(part)));
            take(std::move(piece));
        }
    }

    template <class Batch>
    auto forward(const loaded<Batch>& piece, context given) const {
        return model.forward(*piece.batch, given);
    }

    const team<Strategy>& crew;
    const run_config& config;
    Model model;
    const variable_list variables;
    std::uint64_t trained_steps = 0;  ///< of the weights, for evaluation and prediction
};

}  // namespace xloss::detail
