#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include <boost/align/aligned_allocator.hpp>
#include <xloss/xloss.hpp>

namespace turns {

/// Normal scores and targets, uniform labels, and room for a gradient.
struct batch {
    using buffer = std::vector<float, boost::alignment::aligned_allocator<float, 64>>;

    batch(std::size_t row_count, std::size_t row_width)
        : rows(row_count),
          width(row_width),
          targets(rows * width),
          scores(rows * width),
          gradient(rows * width),
          labels(rows) {
        std::mt19937 random(1);
        std::normal_distribution<float> normal;
        std::generate(targets.begin(), targets.end(), [&] { return normal(random); });
        std::generate(scores.begin(), scores.end(), [&] { return normal(random); });
        std::generate(labels.begin(), labels.end(), [&] { return random() % width; });
    }

    xloss::view<float> matrix(buffer& values) const { return {values.data(), {rows, width}}; }

    std::size_t rows, width;
    buffer targets, scores, gradient;
    std::vector<std::int64_t> labels;
};

}  // namespace turns
