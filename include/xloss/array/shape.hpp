#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <ostream>
#include <type_traits>

#include <xloss/support/fail.hpp>
#include <xloss/support/isa.hpp>

namespace xloss {
namespace detail {

template <class R>
concept integer_range = std::integral<std::remove_cvref_t<decltype(*std::begin(std::declval<const R&>()))>>;

/// A count, from any integer type, so that `{rows, 10}` may mix types without narrowing errors.
struct length {
    template <std::integral I>
    constexpr length(I n) : value(static_cast<std::size_t>(n)) {
        if constexpr (std::is_signed_v<I>) {
            if (n < 0) fail("a length cannot be negative, but is ", +n);
        }
    }

    std::size_t value;
};

}  // namespace detail

/// The lengths of up to eight axes, held in place. With no axes it describes a single element.
class shape {
public:
    static constexpr std::size_t max_rank = 8;

    XLOSS_PER_ISA constexpr shape() = default;

    XLOSS_PER_ISA constexpr shape(std::initializer_list<detail::length> lengths) {
        for (const auto n : lengths) push_back(n);
    }

    template <detail::integer_range R>
    XLOSS_PER_ISA constexpr shape(const R& lengths) {
        for (const auto n : lengths) push_back(n);
    }

    constexpr std::size_t rank() const { return rank_; }
    constexpr std::size_t operator[](std::size_t axis) const { return lengths_[axis]; }
    constexpr std::size_t& operator[](std::size_t axis) { return lengths_[axis]; }
    constexpr const std::size_t* begin() const { return lengths_.data(); }
    constexpr const std::size_t* end() const { return lengths_.data() + rank_; }

    constexpr void push_back(detail::length n) {
        if (rank_ == max_rank) detail::fail("an array may have at most ", max_rank, " axes");
        lengths_[rank_++] = n.value;
    }

    /// The number of elements. Throws if it does not fit a signed 64-bit offset.
    constexpr std::size_t count() const {
        std::ptrdiff_t product = 1;
        bool overflow = false;
        for (const auto n : *this) {
            if (n == 0) return 0;
            overflow |= __builtin_mul_overflow(product, n, &product);
        }
        if (overflow) detail::fail("the shape ", *this, " has too many elements to index");
        return static_cast<std::size_t>(product);
    }

    /// The leading `n` axes.
    constexpr shape first(std::size_t n) const {
        if (n > rank_) detail::fail("the shape ", *this, " has fewer than ", n, " axes");
        shape leading = *this;
        leading.rank_ = n;
        return leading;
    }

    friend constexpr bool operator==(const shape& a, const shape& b) {
        // The predicate keeps a comparison of two or three words from becoming a call to memcmp.
        return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](auto m, auto n) { return m == n; });
    }

    friend std::ostream& operator<<(std::ostream& stream, const shape& s) {
        stream << '[';
        for (std::size_t axis = 0; axis < s.rank_; ++axis) stream << (axis == 0 ? "" : ", ") << s[axis];
        return stream << ']';
    }

private:
    std::array<std::size_t, max_rank> lengths_{};
    std::size_t rank_ = 0;
};

}  // namespace xloss
