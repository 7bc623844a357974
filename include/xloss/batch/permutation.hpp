#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include <xloss/support/draw.hpp>

namespace xloss::detail {

/// A pseudo-random order of 0 .. size - 1 that takes no memory and depends only on its three arguments.
/// Saved positions rely on it, so it must never change. It is not cryptographic.
///
/// A Feistel network permutes the next power of two, and is applied again until its result is below `size`.
class permutation {
public:
    constexpr permutation(std::uint64_t size, std::uint64_t seed, std::uint64_t epoch)
        : size_(size),
          key_(draw(draw(seed, 0), epoch)),
          bits_(std::max(min_bits, 64 - std::countl_zero(size - 1))) {}

    /// The value at `place`, which must be below the size.
    constexpr std::uint64_t operator()(std::uint64_t place) const {
        do {
            place = scramble(place);
        } while (place >= size_);
        return place;
    }

private:
    static constexpr std::uint64_t rounds = 8;
    static constexpr int min_bits = 8;  // narrower halves would need many more rounds to mix

    static constexpr std::uint64_t low_bits(std::uint64_t x, int count) {
        return x & ((std::uint64_t{1} << count) - 1);
    }

    constexpr std::uint64_t scramble(std::uint64_t x) const {
        int right_bits = bits_ / 2, left_bits = bits_ - right_bits;
        std::uint64_t left = x >> right_bits, right = low_bits(x, right_bits);
        for (std::uint64_t round = 0; round < rounds; ++round) {
            // Exclusive or, in place of the addition, would reach only the even permutations.
            left = low_bits(left + draw(key_, right * rounds + round), left_bits);
            std::swap(left, right);
            std::swap(left_bits, right_bits);
        }
        return (left << right_bits) | right;
    }

    std::uint64_t size_;
    std::uint64_t key_;
    int bits_;
};

}  // namespace xloss::detail
