#pragma once

#include <cstddef>
#include <cstring>
#include <random>
#include <stdexcept>
#include <vector>

#include <xloss/cuda.hpp>

/// A test's size. The emulator is slow, but its small shared memory and grid take every path at small sizes.
constexpr std::size_t size_for([[maybe_unused]] std::size_t card, [[maybe_unused]] std::size_t emulator) {
#if defined(XLOSS_EMULATED)
    return emulator;
#else
    return card;
#endif
}

/// Where an array's rows lie, in elements.
struct placement {
    std::size_t margin = 0;  ///< before the first row and after the last, which misaligns them
    std::size_t gap = 0;     ///< between rows
};

/// An array on the device. Its margins and gaps hold NaN, or -1, and reading it back throws if they have
/// changed.
template <class T>
class device_array {
public:
    device_array(const xloss::shape& shape, const std::vector<T>& values, placement where = {})
        : shape_(shape),
          width_(shape.rank() > 1 ? shape[shape.rank() - 1] : 1),
          stride_(width_ + where.gap),
          rows_(shape.count() / width_),
          margin_(where.margin) {
        const std::vector<T> image = spread(values);
        check(cudaMalloc(&memory_, image.size() * sizeof(T)));
        check(cudaMemcpy(memory_, image.data(), image.size() * sizeof(T), cudaMemcpyHostToDevice));
    }

    /// An array for a result: all NaN.
    explicit device_array(const xloss::shape& shape, placement where = {})
        : device_array(shape, poison(shape.count()), where) {}

    device_array(const device_array&) = delete;
    ~device_array() { cudaFree(memory_); }

    xloss::cuda::view<T> operator*() const {
        return {memory_ + margin_, shape_, static_cast<std::ptrdiff_t>(stride_)};
    }

    std::vector<T> read() const {
        std::vector<T> image(size()), values(shape_.count());
        check(cudaMemcpy(image.data(), memory_, size() * sizeof(T), cudaMemcpyDeviceToHost));
        for (std::size_t i = 0; i < values.size(); ++i) values[i] = image[place(i)];
        if (std::memcmp(image.data(), spread(values).data(), size() * sizeof(T)) != 0) {
            throw std::runtime_error("a kernel wrote outside an array");
        }
        return values;
    }

private:
    static void check(cudaError_t status) { xloss::detail::gpu::check(status, "moving a test's array"); }

    static std::vector<T> poison(std::size_t count) {
        std::vector<T> all(count);
        if (count != 0) std::memset(static_cast<void*>(all.data()), 0xff, count * sizeof(T));
        return all;
    }

    std::size_t size() const { return 2 * margin_ + (rows_ == 0 ? 1 : (rows_ - 1) * stride_ + width_); }
    std::size_t place(std::size_t i) const { return margin_ + i / width_ * stride_ + i % width_; }

    std::vector<T> spread(const std::vector<T>& values) const {
        std::vector<T> image = poison(size());
        for (std::size_t i = 0; i < shape_.count(); ++i) image[place(i)] = values.at(i);
        return image;
    }

    xloss::shape shape_;
    std::size_t width_, stride_, rows_, margin_;
    T* memory_ = nullptr;
};

/// Numbers drawn evenly from [low, high).
template <class T>
std::vector<T> draw(std::size_t count, float low, float high) {
    static std::minstd_rand random;
    std::uniform_real_distribution<float> between(low, high);
    std::vector<T> numbers(count);
    for (T& x : numbers) x = static_cast<T>(between(random));
    return numbers;
}

template <class T>
bool same_bits(const std::vector<T>& a, const std::vector<T>& b) {
    return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0;
}
