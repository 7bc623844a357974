#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "subject.hpp"

namespace harness {

template <class T>
struct table {
    xloss::shape shape;
    std::vector<T> data = std::vector<T>(shape.count());

    /// The number of elements under one index of the first axis.
    std::size_t step() const { return data.size() / shape[0]; }
    std::span<T> operator[](std::size_t row) { return {data.data() + row * step(), step()}; }
    std::span<const T> operator[](std::size_t row) const { return {data.data() + row * step(), step()}; }
};

/// The arguments of a call. An empty weight, class weight or mask stands for ones.
template <class T>
struct batch {
    std::vector<table<T>> inputs;  ///< in the subject's order; labels are whole numbers
    std::vector<T> weight{}, class_weight{};
    std::vector<std::uint8_t> mask{};
    int ignore_label = -1;
    std::optional<int> global_batch{};

    std::size_t rows() const { return inputs[0].shape[0]; }
};

/// Ordinary numbers from each input's domain.
template <class T>
batch<T> draw(const subject& s, std::size_t rows, std::size_t width, engine& random) {
    batch<T> drawn;
    for (const role& input : s.inputs) {
        table<T>& to =
            drawn.inputs.emplace_back(input.per_element ? table<T>{{rows, width}} : table<T>{{rows}});
        std::vector<double> numbers(to.step());
        for (std::size_t row = 0; row < rows; ++row) {
            input.numbers->draw(numbers, random);
            if (input.is_label()) numbers[0] = static_cast<double>(random() % width);
            for (std::size_t i = 0; i < numbers.size(); ++i) to[row][i] = static_cast<T>(numbers[i]);
        }
    }
    return drawn;
}

/// Gives a batch uneven weights and a mask. About one row in five has weight 0, and as many are masked.
template <class T>
void draw_weights(batch<T>& b, engine& random) {
    for (std::size_t row = 0; row < b.rows(); ++row) {
        b.weight.push_back(random() % 5 == 0 ? 0 : static_cast<T>(uniform(random, 0.1, 3)));
        b.mask.push_back(random() % 5 != 0);
    }
}

}  // namespace harness
