#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <xloss/simd/fold.hpp>
#include <xloss/simd/lanes.hpp>

namespace xloss::simd::XLOSS_ISA {

/// Whether each of `count` elements, which fill a register at least, lies in [0, `most`] or is NaN.
template <real T, loadable S>
[[gnu::noinline]] bool all_between_0_and(T most, const S* elements, std::size_t count) {
    using part = lanes<T>;
    using wide = lanes<T, 4>;
    // As unsigned integers, the numbers from +0 up come first, and in order.
    wide highs(0);
    std::size_t done = 0;
    for (; done + wide::size <= count; done += wide::size)
        highs = highs.bits_larger(wide::load(elements + done));
    const part highest = fold_parts(highs, [](part a, part b) { return a.bits_larger(b); });
    if (!all(highest.bits_larger(part(most)) == part(most))) done = 0;  // -0 or NaN may be the cause

    auto outside = part(0) < part(0);
    for (; done < count; done += part::size) {
        const part x = part::load(elements + std::min(done, count - part::size));
        outside = outside | (x > part(most)) | (x < part(0));
    }
    return !any(outside);
}

/// Whether each of `count` integers lies in [0, `limit`). If one does not, its own sign bit is set or that of
/// `limit` - 1 less it.
template <std::integral S>
bool all_below(const void* integers, std::size_t count, std::size_t limit) {
    using word = std::conditional_t<sizeof(S) == 8, std::uint64_t, std::uint32_t>;
    constexpr std::size_t step = 64 / sizeof(word);
    const auto last = static_cast<word>(limit - 1);
    const auto sign_of = [&](std::size_t i) XLOSS_INLINE_LAMBDA {
        S stored;
        std::memcpy(&stored, static_cast<const S*>(integers) + i, sizeof stored);
        const auto x = static_cast<word>(stored);  // NOLINT(bugprone-signed-char-misuse): it is a number
        return x | (last - x);
    };
    word signs[step]{}, any_sign = 0;
    std::size_t i = 0;
    for (; i + step <= count; i += step) {
        XLOSS_UNROLL_4
        for (std::size_t k = 0; k < step; ++k) signs[k] |= sign_of(i + k);
    }
    for (; i < count; ++i) any_sign |= sign_of(i);
    for (const word each : signs) any_sign |= each;
    return any_sign >> (8 * sizeof(word) - 1) == 0;
}

}  // namespace xloss::simd::XLOSS_ISA
