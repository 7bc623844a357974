#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

#include <xloss/estimator/variables.hpp>
#include <xloss/simd/fold.hpp>
#include <xloss/simd/lanes.hpp>

// Arithmetic on whole variables goes in blocks of 32 KiB, which threads and ranks divide between them. The
// blocks depend on the model alone, so no result depends on who takes which.

namespace xloss::detail::XLOSS_ISA {

/// A contiguous range of one variable's memory, which holds floats or doubles.
struct block {
    std::size_t variable;
    dtype type;
    std::size_t offset, size;  ///< in bytes
};

inline std::vector<block> blocks_of(const variable_list& all, std::span<const std::size_t> chosen) {
    constexpr std::size_t most = 32768;
    std::vector<block> blocks;
    for (const std::size_t v : chosen) {
        const std::size_t size = all[v].bytes().size();
        for (std::size_t offset = 0; offset < size; offset += most) {
            blocks.push_back({v, all[v].type, offset, std::min(most, size - offset)});
        }
    }
    return blocks;
}

/// Calls `visit` with a reference to each element. It is slow, and only serves steps that overflow.
void for_each_element(const block& b, std::byte* data, auto visit) {
    const auto walk = [&]<class T>(T* first) { std::for_each(first, first + b.size / sizeof(T), visit); };
    b.type == dtype_of<float> ? walk(reinterpret_cast<float*>(data)) : walk(reinterpret_cast<double*>(data));
}

inline bool is_finite(const block& b, std::byte* data) {
    bool finite = true;
    for_each_element(b, data, [&](double x) { finite &= std::isfinite(x); });
    return finite;
}

/// Calls `work` with a zero of the lanes that hold the block's type.
auto with_lanes(const block& b, auto work) {
    if (b.type == dtype_of<float>) return work(simd::lanes<float, 4>(0.0F));
    return work(simd::lanes<double, 4>(0.0));
}

/// Walks `size` bytes of some arrays one `V` at a time, and calls `visit` with a pointer into each. The tails
/// are padded with zeros.
template <simd::any_lanes V, std::size_t N>
XLOSS_INLINE void for_each_lanes(const std::array<std::byte*, N>& arrays, std::size_t size, auto visit) {
    using T = typename V::value_type;
    const std::size_t whole = size - size % sizeof(V);
    std::array<T*, N> at;
    for (std::size_t offset = 0; offset < whole; offset += sizeof(V)) {
        for (std::size_t a = 0; a < N; ++a) at[a] = reinterpret_cast<T*>(arrays[a] + offset);
        visit(at);
    }
    if (whole == size) return;
    std::array<std::array<T, V::size>, N> tails{};
    for (std::size_t a = 0; a < N; ++a) std::memcpy(at[a] = tails[a].data(), arrays[a] + whole, size - whole);
    visit(at);
    for (std::size_t a = 0; a < N; ++a) std::memcpy(arrays[a] + whole, at[a], size - whole);
}

/// `total += addend`, for memory of the block's type and size.
inline void add_block(const block& b, std::byte* total, std::byte* addend) {
    with_lanes(b, [&]<class V>(V) {
        for_each_lanes<V>(std::array{total, addend}, b.size,
                          [](const auto& at) { (V::load(at[0]) + V::load(at[1])).store(at[0]); });
    });
}

/// The result is not finite if an element is not, or if the sum overflows the block's type.
inline double sum_of_squares(const block& b, std::byte* data) {
    return with_lanes(b, [&]<class V>(V total) {
        for_each_lanes<V>(std::array{data}, b.size, [&](const auto& at) {
            const V x = V::load(at[0]);
            total = fma(x, x, total);
        });
        return static_cast<double>(simd::fold_lanes(total, [](auto x, auto y) { return x + y; }));
    });
}

}  // namespace xloss::detail::XLOSS_ISA
