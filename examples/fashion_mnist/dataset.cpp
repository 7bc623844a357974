#include "dataset.hpp"

#include <zlib.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace fashion_mnist {
namespace {

/// The first `size` values of a gzipped IDX file of bytes.
std::vector<std::uint8_t> read_idx(const std::filesystem::path& path, int rank, int size) {
    const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"), gzclose);
    if (!file) throw std::runtime_error("cannot open " + path.string());

    const auto read = [&](int count) {
        std::vector<std::uint8_t> bytes(static_cast<std::size_t>(count));
        if (gzread(file.get(), bytes.data(), static_cast<unsigned>(count)) != count) {
            throw std::runtime_error(path.string() + " is damaged or too short");
        }
        return bytes;
    };
    // Two zeros, 8 for unsigned bytes, the rank, and then four bytes for each extent.
    const auto header = read(4 + 4 * rank);
    if (header[2] != 8 || header[3] != rank) {
        throw std::runtime_error(path.string() + " is not an IDX file of rank " + std::to_string(rank));
    }
    return read(size);
}

dataset read_set(const std::filesystem::path& folder, const std::string& part, int count) {
    const auto bytes = read_idx(folder / (part + "-images-idx3-ubyte.gz"), 3, count * pixels);
    const Eigen::Map<const Eigen::Matrix<std::uint8_t, Eigen::Dynamic, pixels, Eigen::RowMajor>> grey(
        bytes.data(), count, pixels);
    return {grey.cast<float>() / 255, read_idx(folder / (part + "-labels-idx1-ubyte.gz"), 1, count)};
}

}  // namespace

dataset read_training_set(const std::filesystem::path& folder, int count) {
    return read_set(folder, "train", count);
}

dataset read_test_set(const std::filesystem::path& folder) { return read_set(folder, "t10k", 10000); }

}  // namespace fashion_mnist
