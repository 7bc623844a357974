#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "batch.hpp"

namespace harness {

/// How an array of rows lies in memory.
enum class storage {
    row_major,
    column_major,
    spaced,  ///< with a gap after each element
};

/// How to run a batch. Only `how` may change a result.
struct plan {
    reduce how = reduce::none;
    const kernel* with = nullptr;                   ///< one of the subject's `fewer`
    xloss::strategy::mirrored* replicas = nullptr;  ///< a single one by default
    std::vector<std::size_t> cuts{};  ///< where each replica's rows begin, and the end; even by default
    std::size_t misalignment = 0;     ///< in elements
    bool in_place = false;            ///< whether each gradient is written over its input
    storage inputs = storage::row_major, gradients = storage::row_major;  ///< those with two axes
};

template <class T>
struct outcome {
    double value = 0;                 ///< under a reduction
    std::vector<T> rows;              ///< under `NONE`
    std::vector<table<T>> gradients;  ///< in the subject's order
};

/// What an output holds until it is written.
inline constexpr float unwritten = 12345;

/// For float and double.
template <class T>
outcome<T> run(const subject& s, batch<T> b, const plan& p = {});

/// Whether two numbers have the same bits, or are both NaN.
template <std::floating_point T>
bool same_bits(T a, T b) {
    return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

bool same_bits(const std::ranges::range auto& a, const std::ranges::range auto& b) {
    return std::ranges::equal(a, b, [](auto x, auto y) { return same_bits(x, y); });
}

/// Whether row `i` of one outcome has the bits of row `j` of another, in value and gradients.
template <class T>
bool same_row(const outcome<T>& a, std::size_t i, const outcome<T>& b, std::size_t j) {
    return same_bits(a.rows[i], b.rows[j]) &&
           std::ranges::equal(a.gradients, b.gradients,
                              [&](const auto& x, const auto& y) { return same_bits(x[i], y[j]); });
}

template <class T>
bool same_outcome(const outcome<T>& a, const outcome<T>& b) {
    return same_bits(a.value, b.value) && same_bits(a.rows, b.rows) &&
           std::ranges::equal(a.gradients, b.gradients,
                              [](const auto& x, const auto& y) { return same_bits(x.data, y.data); });
}

}  // namespace harness
