#pragma once

#include <cstddef>
#include <random>
#include <vector>

#include <xloss/array/view.hpp>

namespace array_tests {

/// A view of rank 0 to 3 that starts near `centre` and stays within 400 elements of it.
template <class T>
xloss::view<T> random_view(std::mt19937& random, T* centre) {
    const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
    xloss::shape shape;
    std::vector<int> strides;
    for (int axis = between(0, 3); axis > 0; --axis) {
        shape.push_back(between(0, 20) == 0 ? 0 : between(1, 5));
        strides.push_back(between(0, 2) == 0 ? 1 : between(-24, 24));
    }
    return {centre + between(-12, 12), shape, strides};
}

/// The address of each element, in row-major order.
template <class T>
std::vector<T*> addresses(const xloss::view<T>& view) {
    std::vector<T*> found;
    for (std::size_t i = 0; i < view.shape().count(); ++i) {
        T* at = view.data();
        for (std::size_t axis = view.shape().rank(), rest = i; axis-- > 0; rest /= view.shape(axis)) {
            at += static_cast<std::ptrdiff_t>(rest % view.shape(axis)) * view.stride(axis);
        }
        found.push_back(at);
    }
    return found;
}

}  // namespace array_tests
