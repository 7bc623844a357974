#pragma once

// Fashion-MNIST, by Zalando Research (MIT licence): 28 x 28 grey pictures of ten kinds of clothing.

#include <Eigen/Core>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <vector>

namespace fashion_mnist {

inline constexpr int pixels = 28 * 28;
inline constexpr int classes = 10;

/// Where Debian's package dataset-fashion-mnist puts the files.
inline constexpr const char* debian_folder = "/usr/share/datasets/fashion-mnist";

using matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

struct dataset {
    matrix images;  // one a row, with pixels in [0, 1]
    std::vector<std::uint8_t> labels;
};

/// The first `count` of the 60000 training images. Of 12753 at 64 a batch the last has 17, which 2 or 8
/// replicas cannot split evenly.
dataset read_training_set(const std::filesystem::path& folder, int count = 12753);

/// All 10000 test images.
dataset read_test_set(const std::filesystem::path& folder);

}  // namespace fashion_mnist
