#pragma once

#include <xloss/array/shape.hpp>
#include <xloss/array/xtensor.hpp>

namespace xloss::detail {

/// The owning, row-major array in which a loss returns one value a row.
template <class T>
using tensor = xt::xarray<T, xt::layout_type::row_major>;

/// A tensor whose elements are not initialised.
template <class T>
tensor<T> make_tensor(const shape& lengths) {
    return tensor<T>(typename tensor<T>::shape_type(lengths.begin(), lengths.end()));
}

}  // namespace xloss::detail
