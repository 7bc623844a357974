#pragma once

#include <cstddef>
#include <cstring>
#include <limits>
#include <random>

#include <xloss/xloss.hpp>

#include "catch.hpp"

// What the tests of the loss layer share. They keep to two formulas, since each kernel costs build time.

namespace loss_test {

namespace xl = xloss;
using Catch::Contains;
using xl::truth, xl::pred, xl::logits, xl::probs, xl::label, xl::grad, xl::add_grad, xl::weight, xl::mask;
using xl::strategy::mirrored;
using namespace xl::reduction;

using floats = xt::xarray<float>;
using ints = xt::xarray<int>;

inline constexpr auto squares = xl::mean_squared_error(truth, pred);
inline constexpr auto entropy = xl::sparse_categorical_crossentropy(label, logits);
inline constexpr float quiet_nan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float inf = std::numeric_limits<float>::infinity();

/// Seeded multiples of 1/16 in [-4, 4], which every floating type holds exactly.
inline floats random_floats(const floats::shape_type& shape, unsigned seed) {
    std::mt19937 random(seed);
    floats result(shape);
    for (float& x : result) x = static_cast<float>(static_cast<int>(random() % 129) - 64) / 16;
    return result;
}

inline ints random_ints(const ints::shape_type& shape, unsigned limit, unsigned seed) {
    std::mt19937 random(seed);
    ints result(shape);
    for (int& x : result) x = static_cast<int>(random() % limit);
    return result;
}

inline bool same_bits(const floats& a, const floats& b) {
    return a.size() == b.size() &&
           (a.size() == 0 || std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0);
}

}  // namespace loss_test
