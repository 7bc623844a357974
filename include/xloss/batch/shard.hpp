#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <xloss/array/slice.hpp>
#include <xloss/support/fail.hpp>

namespace xloss {
namespace detail {

/// A tensor is recognised by its members, so that LibTorch need not be included.
template <class T>
concept torch_tensor = requires(const T& a) {
    a.narrow(0, 0, 0).sizes();
};

}  // namespace detail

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

/// One replica's part of a batch: `shard(total, index, count)` is that `split` of the first axis.
class shard : public split {
public:
    using split::split;

    /// This shard's entries of `a`, with no copy: an `xt::view` of an xtensor expression, a `std::span` of a
    /// contiguous container, an `xloss::view` of other strided arrays. Throws unless `a` has `total()`
    /// entries on its first axis. A temporary that owns its elements does not compile.
    template <array A>
    auto of(A&& a) const {
        check(detail::shape_of(a));
        return detail::slice(std::forward<A>(a), begin(), size());
    }

    /// The same, of a view of a GPU's memory.
    template <detail::device_view View>
    auto of(const View& a) const {
        return View(of(a.addresses()));
    }

    /// The same, of a LibTorch tensor: a view that autograd follows.
    template <detail::torch_tensor Tensor>
    Tensor of(const Tensor& a) const {
        check(a.sizes());
        return a.narrow(0, static_cast<std::int64_t>(begin()), static_cast<std::int64_t>(size()));
    }

    template <class A>
    requires(!array<A> && !detail::device_view<std::remove_cvref_t<A>> &&
             !detail::torch_tensor<std::remove_cvref_t<A>>) auto of(A&& /*a*/) const {
        constexpr bool is_array = array<A>;  // A concept would add its own explanation to the error.
        static_assert(
            is_array,
            "of() takes an array: an xtensor expression, a vector, a span, an Eigen matrix, an mdspan, or "
            "xl::view{pointer, {rows, width}}");
        return view<float>(nullptr, {0});
    }

private:
    void check(const shape& whole) const {
        if (whole.rank() != 0 && whole[0] == total()) return;
        detail::fail("a shard of ", total(), " entries was taken of an array of shape ", whole,
                     "; the first axis must have ", total());
    }
};

}  // namespace xloss
