#include "classifier.hpp"

#include "trainer.hpp"

namespace fashion_mnist {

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

// Compiled once, for the program and its test.
template training train(xloss::strategy::mirrored&, const dataset&);

}  // namespace fashion_mnist
