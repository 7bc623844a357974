#include "classifier.hpp"

#include <algorithm>
#include <span>

#include <xloss/xloss.hpp>

namespace fashion_mnist {
namespace {

namespace xl = xloss;
using xl::label, xl::logits, xl::grad, xl::strategy::mirrored;
using image_rows = Eigen::Ref<const matrix>;

matrix forward(const classifier& model, const image_rows& images) {
    matrix scores = images * model.parameters.leftCols(pixels).transpose();
    scores.rowwise() += model.parameters.col(pixels).transpose();
    return scores;
}

matrix backward(const image_rows& images, const matrix& score_gradient) {
    matrix gradient(classes, pixels + 1);
    gradient.leftCols(pixels).noalias() = score_gradient.transpose() * images;
    gradient.col(pixels) = score_gradient.colwise().sum().transpose();
    return gradient;
}

}  // namespace

training train(mirrored& replicas, const dataset& data) {
    const auto loss = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, mirrored>(
        xl::sparse_categorical_crossentropy(label, logits));

    training result;
    result.last_shards.resize(replicas.size());
    replicas.run([&](auto& replica) {
        classifier model;  // a copy a replica; all_reduce gives each the same bits, so they never drift
        for (std::size_t first = 0; first < data.labels.size(); first += batch_size) {
            const auto labels = std::span(data.labels).subspan(first);
            const auto batch = labels.first(std::min(batch_size, labels.size()));
            const auto mine = replica.shard(batch.size());
            const auto images = data.images.middleRows(static_cast<Eigen::Index>(first + mine.begin()),
                                                       static_cast<Eigen::Index>(mine.size()));

            matrix scores = forward(model, images);
            // The gradient overwrites the scores. It is already divided by the whole batch's size, so the
            // replicas' parts only need adding, however unevenly the rows fall.
            const auto share = loss(replica, label = mine.of(batch), logits = scores, grad(logits) = scores);
            const double step_loss = replica.reduce(share);
            matrix gradient = backward(images, scores);
            replica.all_reduce(gradient);
            model.parameters -= learning_rate * gradient;

            result.last_shards[replica.index()] = mine.size();
            if (replica.index() == 0) result.step_losses.push_back(step_loss);
        }
        if (replica.index() == 0) result.model = model;
    });
    return result;
}

double accuracy(const classifier& model, const dataset& data) {
    const matrix scores = forward(model, data.images);
    double right = 0;
    for (Eigen::Index row = 0; const auto truth : data.labels) {
        Eigen::Index guess = 0;
        scores.row(row++).maxCoeff(&guess);
        if (guess == truth) ++right;
    }
    return right / static_cast<double>(data.labels.size());
}

}  // namespace fashion_mnist
