#pragma once

#include <algorithm>
#include <cstddef>

#include <xloss/simd/fold.hpp>
#include <xloss/simd/lanes.hpp>

namespace xloss::simd::XLOSS_ISA {

/// Whether each of `count` elements, which fill a register at least, lies in [0, `most`] or is NaN.
template <real T, loadable S>
[[gnu::noinline]] bool all_between_0_and(T most, const S* elements, std::size_t count) {
    using part = lanes<T>;
    using wide = lanes<T, 4>;
    wide highs(0), lows(0);
    std::size_t done = 0;
    for (; done + wide::size <= count; done += wide::size) {
        const wide x = wide::load(elements + done);
        highs = larger(x, highs);
        lows = smaller(x, lows);
    }
    auto outside = (fold_parts(highs, [](part a, part b) { return larger(a, b); }) > part(most)) |
                   (fold_parts(lows, [](part a, part b) { return smaller(a, b); }) < part(0));
    for (; done < count; done += part::size) {
        const part x = part::load(elements + std::min(done, count - part::size));
        outside = outside | (x > part(most)) | (x < part(0));
    }
    return !any(outside);
}

}  // namespace xloss::simd::XLOSS_ISA
