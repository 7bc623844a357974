#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include <xloss/linear.hpp>

// Matrices for the tests of heads, and their products in plain loops.

namespace head_test {

namespace xl = xloss;
using xl::add_grad, xl::grad, xl::head_bytes, xl::label, xl::logits, xl::mask, xl::weight;
using xl::strategy::mirrored;
using namespace xl::reduction;

inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();

/// How a matrix lies in memory. BLAS takes all but the last in place.
enum class order { rows, columns, padded_rows, scattered };

template <class T = double>
struct matrix {
    std::size_t rows, columns;
    order lies;
    std::vector<T> elements;

    matrix(std::size_t height, std::size_t width, order how = order::rows, double value = nan)
        : rows(height), columns(width), lies(how), elements(2 * height * (width + 3) + 1, T(value)) {}

    static matrix random(std::size_t height, std::size_t width, std::mt19937& bits, order how = order::rows) {
        matrix made(height, width, how);
        made.each(
            [&](std::size_t i, std::size_t j) { made(i, j) = T(static_cast<double>(bits()) * 0x1p-31 - 1); });
        return made;
    }

    std::size_t row_stride() const {
        return lies == order::rows ? columns : lies == order::columns ? 1 : column_stride() * (columns + 3);
    }
    std::size_t column_stride() const {
        return lies == order::columns ? rows : lies == order::scattered ? 2 : 1;
    }

    T& operator()(std::size_t i, std::size_t j) { return elements[i * row_stride() + j * column_stride()]; }
    double operator()(std::size_t i, std::size_t j) const {
        return elements[i * row_stride() + j * column_stride()];
    }

    void each(auto f) const {
        for (std::size_t i = 0; i < rows * columns; ++i) f(i / columns, i % columns);
    }

    xl::view<T> view() { return view(0, rows); }
    xl::view<T> view(std::size_t first, std::size_t end) {
        return {
            elements.data() + first * row_stride(), {end - first, columns}, {row_stride(), column_stride()}};
    }

    /// Its first column.
    xl::view<T> vector() { return {elements.data(), {rows}, {row_stride()}}; }

    /// Its rows as [groups, length, columns].
    xl::view<T> in_groups(std::size_t length) {
        return {elements.data(),
                {rows / length, length, columns},
                {length * row_stride(), row_stride(), column_stride()}};
    }

    matrix<> transposed() const {
        matrix<> made(columns, rows);
        each([&](std::size_t i, std::size_t j) { made(j, i) = (*this)(i, j); });
        return made;
    }

    /// The rows for which `kept` is not 0.
    matrix<> select(const std::vector<int>& kept) const {
        matrix<> made(static_cast<std::size_t>(std::ranges::count(kept, 1)), columns);
        for (std::size_t i = 0, next = 0; i < rows; next += kept[i++] != 0 ? 1U : 0U) {
            for (std::size_t j = 0; kept[i] != 0 && j < columns; ++j) made(next, j) = (*this)(i, j);
        }
        return made;
    }

    /// Fills the rows for which `kept` is 0.
    void fill_others(const std::vector<int>& kept, double value) {
        each([&](std::size_t i, std::size_t j) { (*this)(i, j) = kept[i] != 0 ? (*this)(i, j) : T(value); });
    }
};

/// `a` times the transpose of `b`.
template <class A, class B>
matrix<> product(const matrix<A>& a, const matrix<B>& b) {
    matrix<> c(a.rows, b.rows, order::rows, 0);
    c.each([&](std::size_t i, std::size_t j) {
        for (std::size_t k = 0; k < a.columns; ++k) c(i, j) += a(i, k) * b(j, k);
    });
    return c;
}

/// The largest difference of `found` from `expected` + `offset`, which is infinite if one holds NaN.
template <class T>
double distance(const matrix<T>& found, const matrix<>& expected, double offset = 0) {
    double most = 0;
    expected.each([&](std::size_t i, std::size_t j) {
        const double apart = std::abs(found(i, j) - offset - expected(i, j));
        most = std::isnan(apart) ? std::numeric_limits<double>::infinity() : std::max(most, apart);
    });
    return most;
}

inline constexpr auto crossentropy = sparse_categorical_crossentropy(label, logits);

inline constexpr xl::input<"scale", xl::kind::scalar> scale;
inline constexpr auto clip = symmetric_info_nce(label, scale* logits);

/// A batch of pairs of which some are masked and hold NaN, with what one device finds on the others' stored
/// logits.
struct pairs {
    std::vector<int> live;
    matrix<> images, texts, d_images, d_texts;
    double value = 0, d_scale = 0;

    pairs(std::size_t rows, std::size_t depth, bool masked, std::mt19937& bits)
        : images(matrix<>::random(rows, depth, bits)),
          texts(matrix<>::random(rows, depth, bits, static_cast<order>(bits() % 4))),
          d_images(0, 0),
          d_texts(0, 0) {
        for (std::size_t i = 0; i < rows; ++i) live.push_back(!masked || i < 2 || bits() % 3 != 0 ? 1 : 0);
        images.fill_others(live, nan);
        texts.fill_others(live, nan);
        const matrix<> a = images.select(live), b = texts.select(live);
        matrix<> z = product(a, b);
        std::vector<std::int64_t> numbers(a.rows);
        std::iota(numbers.begin(), numbers.end(), 0);
        const std::vector<int> all(a.rows, 1);
        value = xl::make_loss<SUM_OVER_GLOBAL_BATCH>(clip)(label = numbers, logits = z.view(), scale = 3.0,
                                                           mask = all, grad(logits) = z.view(),
                                                           grad(scale) = d_scale);
        d_images = product(z, b.transposed());
        d_texts = product(z.transposed(), a.transposed());
    }

    /// Calls a loss on the pairs [first, end), which writes those rows of the gradients.
    auto differentiate(const auto& loss, auto&& where, std::size_t first, std::size_t end,
                       matrix<>& by_images, matrix<>& by_texts, double& by_scale, std::size_t bytes) {
        return loss(where, label = xl::diagonal,
                    logits = xl::pairwise(images.view(first, end), texts.view(first, end)), scale = 3.0,
                    mask = xl::view{live.data() + first, {end - first}}, head_bytes = bytes,
                    grad(logits) = xl::pairwise(by_images.view(first, end), by_texts.view(first, end)),
                    grad(scale) = by_scale);
    }

    /// The error of the rows [first, end) of a gradient. Those of a masked pair must be 0.
    double error(const matrix<>& found, const matrix<>& expected, std::size_t first, std::size_t end,
                 double factor = 1) const {
        matrix<> mine(end - first, found.columns), wanted = mine;
        mine.each([&](std::size_t i, std::size_t j) {
            const auto before =
                std::count(live.begin(), live.begin() + static_cast<std::ptrdiff_t>(first + i), 1);
            mine(i, j) = found(first + i, j);
            wanted(i, j) = live[first + i] != 0 ? factor * expected(static_cast<std::size_t>(before), j) : 0;
        });
        return distance(mine, wanted);
    }
};

/// A linear layer's inputs, whose dead rows hold NaN.
template <class T = double>
struct layer {
    matrix<T> hidden, weights, bias;
    std::vector<int> labels, live;

    /// A row is dead with this probability.
    layer(std::size_t rows, std::size_t depth, std::size_t classes, double dead, std::mt19937& bits)
        : hidden(matrix<T>::random(rows, depth, bits, static_cast<order>(bits() % 4))),
          weights(matrix<T>::random(classes, depth, bits, static_cast<order>(bits() % 4))),
          bias(matrix<T>::random(classes, 1, bits, static_cast<order>(bits() % 4))) {
        for (std::size_t i = 0; i < rows; ++i) {
            live.push_back(static_cast<double>(bits()) * 0x1p-32 < dead ? 0 : 1);
            labels.push_back(live.back() != 0 ? static_cast<int>(bits() % classes) : -100);
        }
        hidden.fill_others(live, nan);
    }

    auto head() { return xl::linear(hidden.view(), weights.view(), bias.vector()); }

    matrix<> stored() const {
        matrix<> z = product(hidden, weights);
        z.each([&](std::size_t i, std::size_t j) { z(i, j) += bias(j, 0); });
        return z;
    }

    /// Makes it buffers for gradients, in any orders.
    void clear(double value, std::mt19937& bits) {
        for (matrix<T>* const m : {&hidden, &weights, &bias})
            *m = matrix<T>(m->rows, m->columns, static_cast<order>(bits() % 4), value);
    }

    /// The error of `found` - `offset` as its gradients, given that by the logits.
    template <class G>
    double error(const layer<G>& found, const matrix<>& by_logits, double offset = 0) const {
        matrix<T> finite = hidden;
        finite.fill_others(live, 0);
        const matrix<> by_class = by_logits.transposed(), ones(1, hidden.rows, order::rows, 1);
        return std::max({distance(found.hidden, product(by_logits, weights.transposed()), offset),
                         distance(found.weights, product(by_class, finite.transposed()), offset),
                         distance(found.bias, product(by_class, ones), offset)});
    }
};

}  // namespace head_test
