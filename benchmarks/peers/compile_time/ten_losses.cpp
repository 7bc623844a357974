#include <xloss/xloss.hpp>

double ten_losses(const xt::xarray<int>& y, const xt::xarray<float>& t, const xt::xarray<float>& x,
                  xt::xarray<float>& g) {
    using xloss::truth, xloss::pred, xloss::label, xloss::logits, xloss::grad;
    const auto of_pred = [&](auto f) { return make_loss(f)(truth = t, pred = x, grad(pred) = g); };
    const auto of_logits = [&](auto f) { return make_loss(f)(truth = t, logits = x, grad(logits) = g); };
    return of_pred(mean_squared_error(truth, pred)) + of_pred(mean_absolute_error(truth, pred)) +
           of_pred(relative_mean_squared_error(truth, pred)) + of_pred(huber(truth, pred)) +
           of_pred(cosine_distance(truth, pred)) + of_pred(hinge(truth, pred)) +
           of_logits(binary_crossentropy(truth, logits)) +
           of_logits(categorical_crossentropy(truth, logits)) + of_logits(kl_divergence(truth, logits)) +
           make_loss(sparse_categorical_crossentropy(label, logits))(label = y, logits = x, grad(logits) = g);
}
