#include <xloss/any_loss.hpp>

double call_any_loss(const xloss::any_loss<>& loss, const xt::xarray<int>& y, const xt::xarray<float>& x,
                     xt::xarray<float>& g) {
    using xloss::label, xloss::logits, xloss::grad;
    return loss(label = y, logits = x, grad(logits) = g);
}
