#include <xloss/xloss.hpp>

double one_loss(const xt::xarray<int>& y, const xt::xarray<float>& x, xt::xarray<float>& g) {
    using xloss::label, xloss::logits, xloss::grad;
    return make_loss(sparse_categorical_crossentropy(label, logits))(label = y, logits = x, grad(logits) = g);
}
