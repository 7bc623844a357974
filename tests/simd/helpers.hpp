#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include <xloss/simd/lanes.hpp>

namespace simd_test {

template <xloss::simd::any_lanes V>
std::array<typename V::value_type, V::size> unpack(const V& a) {
    std::array<typename V::value_type, V::size> values;
    a.store(values.data());
    return values;
}

/// Equal with the same sign, or both NaN.
template <std::floating_point T>
bool identical(T a, T b) {
    return (std::isnan(a) && std::isnan(b)) || (a == b && std::signbit(a) == std::signbit(b));
}

/// Every bit pattern is as likely as any other.
template <std::floating_point T>
T any_number(std::mt19937_64& random) {
    using word = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    return std::bit_cast<T>(static_cast<word>(random()));
}

/// Both signs of the numbers at which arithmetic changes its behaviour.
template <std::floating_point T>
std::vector<T> edge_values() {
    using limits = std::numeric_limits<T>;
    const T integers = 1 / limits::epsilon();
    std::vector<T> values;
    for (T x : {T(0), limits::denorm_min(), limits::min(), limits::epsilon(), std::nextafter(T(0.5), T(0)),
                T(0.5), std::nextafter(T(1), T(0)), T(1), T(1.5), T(2.5), integers - T(0.5), integers + 1,
                2 * integers + 2, T(1e30), limits::max(), limits::infinity(), limits::quiet_NaN()}) {
        values.insert(values.end(), {x, -x});
    }
    return values;
}

/// The largest distance of `function` from `reference` over `inputs`, in units in the last place.
/// A misplaced NaN or infinity counts as infinitely far.
template <std::floating_point T>
double worst_ulps(std::vector<T> inputs, auto function, auto reference) {
    using V = xloss::simd::lanes<T, 2>;
    using limits = std::numeric_limits<T>;
    inputs.resize(inputs.size() + V::size - inputs.size() % V::size, inputs.front());
    double worst = 0;
    for (std::size_t i = 0; i < inputs.size(); i += V::size) {
        const auto results = unpack(function(V::load(&inputs[i])));
        for (std::size_t l = 0; l < V::size; ++l) {
            const long double exact = reference(static_cast<long double>(inputs[i + l]));
            const auto nearest = static_cast<T>(exact);
            if (std::isfinite(nearest) && std::isfinite(results[l])) {
                const int exponent = std::max(std::ilogb(exact), limits::min_exponent - 1);
                const long double error =
                    std::ldexp(std::abs(results[l] - exact), limits::digits - 1 - exponent);
                worst = std::max(worst, static_cast<double>(error));
            } else if (!identical(nearest, results[l])) {
                return HUGE_VAL;
            }
        }
    }
    return worst;
}

/// Numbers in [low, high]: evenly spread, of every magnitude, next to both ends, and the edge values and
/// NaNs.
template <std::floating_point T>
std::vector<T> samples(T low, T high) {
    std::mt19937_64 random(1);
    std::uniform_real_distribution<T> even(std::max(low, T(-1000)), std::min(high, T(1000)));
    std::vector<T> values = edge_values<T>();
    for (int i = 0; i < 100'000; ++i) values.insert(values.end(), {even(random), any_number<T>(random)});
    T up = low, down = high;
    for (int i = 0; i < 100; ++i, up = std::nextafter(up, high), down = std::nextafter(down, low)) {
        values.insert(values.end(), {up, down});
    }
    std::erase_if(values, [&](T x) { return x < low || x > high; });
    return values;
}

}  // namespace simd_test
