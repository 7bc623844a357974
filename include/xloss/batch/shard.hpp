#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include <xloss/array/slice.hpp>
#include <xloss/batch/split.hpp>
#include <xloss/support/fail.hpp>

namespace xloss {
namespace detail {

/// Known by its members, so that LibTorch need not be included.
template <class T>
concept torch_tensor = requires(const T& a) {
    a.narrow(0, 0, 0).sizes();
};

}  // namespace detail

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
        constexpr bool is_array = array<A>;  // a concept in the assertion would explain itself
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
