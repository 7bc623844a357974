#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include <xloss/xloss.hpp>

#include "classifier.hpp"

namespace fashion_mnist {

inline constexpr std::size_t batch_size = 64;
inline constexpr float learning_rate = 0.05F;

struct training {
    classifier model;
    std::vector<double> step_losses;
    std::vector<std::size_t> last_shards;  // each replica's rows of the last batch
};

/// One epoch of SGD on the mean cross-entropy, in file order. Every process holds all the data, and gets the
/// same result.
template <class Strategy>
training train(Strategy& replicas, const dataset& data) {
    namespace xl = xloss;
    using xl::label, xl::logits, xl::grad;
    const auto loss = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, Strategy>(
        xl::sparse_categorical_crossentropy(label, logits));
    const xl::batch_plan plan(data.labels.size(), xl::global_batch_size(batch_size));

    training result;
    replicas.run([&](auto& replica) {
        // A copy a replica. all_reduce gives each the same bits, so they never drift.
        training mine{{}, {}, std::vector<std::size_t>(replica.count())};
        for (const xl::batch_step step : plan) {
            const xl::batch_part part = step.for_replica(replica);
            const std::size_t first = part.empty() ? 0 : part.example(0);  // unshuffled, so consecutive
            const auto labels = std::span(data.labels).subspan(first, part.size());
            const auto images = data.images.middleRows(static_cast<Eigen::Index>(first),
                                                       static_cast<Eigen::Index>(part.size()));

            matrix scores = forward(mine.model, images);
            // The gradient overwrites the scores. It is already divided by the whole batch's size, so the
            // replicas' parts only need adding, however unevenly the rows fall.
            const auto share = loss(replica, label = labels, logits = scores, grad(logits) = scores,
                                    xl::planned = step.size());
            mine.step_losses.push_back(replica.reduce(share));
            matrix gradient = backward(images, scores);
            replica.all_reduce(gradient);
            mine.model.parameters -= learning_rate * gradient;
            mine.last_shards[replica.index()] = part.size();
        }
        replica.all_reduce(mine.last_shards);
        if (replica.index() == replica.first_replica()) result = mine;
    });
    return result;
}

extern template training train(xloss::strategy::mirrored&, const dataset&);

}  // namespace fashion_mnist
