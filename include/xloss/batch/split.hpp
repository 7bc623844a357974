#pragma once

#include <algorithm>
#include <cstddef>

#include <xloss/support/fail.hpp>

namespace xloss {

/// Part `index` of `total` entries cut into `count` contiguous parts, whose sizes differ by at most one,
/// larger first: 17 entries in 8 parts are 3, 2, 2, 2, 2, 2, 2, 2. A part may be empty.
class split {
public:
    constexpr split(std::size_t total, std::size_t index, std::size_t count) : total_(total) {
        if (index >= count) detail::fail("there is no part ", index, " among ", count, " parts");
        const std::size_t least = total / count, larger = total % count;
        begin_ = index * least + std::min(index, larger);
        size_ = least + (index < larger ? 1 : 0);
    }

    /// Parts `first` to `last`, inclusive, as one. Split again into as many parts, it gives the same ones.
    constexpr split(std::size_t total, std::size_t first, std::size_t last, std::size_t count)
        : split(total, first, count) {
        if (last < first) detail::fail("there are no parts from ", first, " to ", last);
        size_ = split(total, last, count).end() - begin_;
    }

    constexpr std::size_t begin() const { return begin_; }
    constexpr std::size_t end() const { return begin_ + size_; }
    constexpr std::size_t size() const { return size_; }
    constexpr bool empty() const { return size_ == 0; }

    /// The entries in all parts together.
    constexpr std::size_t total() const { return total_; }

private:
    std::size_t total_;
    std::size_t begin_ = 0;
    std::size_t size_ = 0;
};

}  // namespace xloss
