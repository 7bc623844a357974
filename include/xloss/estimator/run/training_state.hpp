#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include <xloss/batch/plan.hpp>
#include <xloss/estimator/checkpoint/weights_file.hpp>
#include <xloss/estimator/dataset.hpp>
#include <xloss/estimator/model.hpp>
#include <xloss/estimator/run/replicas.hpp>

namespace xloss::detail {

/// What one call of an estimator works on, whether it trains, evaluates or predicts.
struct training_state {
    const replica_group& replicas;
    const run_config& config;
    const variable_list variables;    ///< of the call's own copy of the model
    std::uint64_t trained_steps = 0;  ///< that the weights have had, for evaluation and prediction

    /// The micro-batches of a whole step.
    std::size_t micro_batches() const {
        return config.micro_batches ? static_cast<std::size_t>(*config.micro_batches) : replicas.replicas();
    }

    step_contexts contexts(mode purpose, const batch_step& step) const {
        return {purpose, config.seed, step.index(), purpose == mode::train ? step.index() : trained_steps};
    }

    /// Fills `tensors`, which are named as variables, from saved weights of this model. It returns their
    /// step, if the file has it. It is a collective.
    std::optional<std::uint64_t> restore(const saved_weights& weights, const auto& tensors) {
        std::optional<std::uint64_t> step;
        on_chief(replicas.ranks(), [&] {
            const weights_file file = find_weights(config, weights);
            file.check_variables(variables);
            for (const named_tensor& each : tensors) file.read_into(each);
            step = file.number(step_key);
        });
        broadcast_tensors(replicas.ranks(), tensors);
        step = broadcast(replicas.ranks(), step);
        trained_steps = step.value_or(0);
        return step;
    }

    std::optional<std::uint64_t> restore(const saved_weights& weights) { return restore(weights, variables); }
};

/// A micro-batch and the model's outputs on it. The outputs may refer to the batch, so it cannot move.
template <class Model, class Load>
struct inference {
    inference(const Model& model, const dataset<Load>& data, const step_contexts& contexts,
              const batch_part& given)
        : part(given),
          batch(data.load(contexts.for_input(part))),
          outputs(run_forward(model, batch, contexts.for_model(part))) {}

    inference(const inference&) = delete;

    const batch_part part;
    const batch_of<Load> batch;
    const outputs_of<Model, batch_of<Load>> outputs;
};

}  // namespace xloss::detail
