#pragma once

#include <utility>

#include <xloss/array/slice.hpp>
#include <xloss/batch/split.hpp>
#include <xloss/support/fail.hpp>

namespace xloss {

/// One replica's part of a batch: `shard(total, index, count)` is that `split` of the first axis.
class shard : public split {
public:
    using split::split;

    /// This shard's entries of `a`, with no copy: an `xt::view` of an xtensor expression, a `std::span` of a
    /// contiguous container, an `xloss::view` of other strided arrays. Throws unless `a` has `total()`
    /// entries on its first axis. A temporary that owns its elements does not compile.
    template <array A>
    auto of(A&& a) const {
        const shape whole = detail::shape_of(a);
        if (whole.rank() == 0 || whole[0] != total()) {
            detail::fail("a shard of ", total(), " entries was taken of an array of shape ", whole,
                         "; the first axis must have ", total());
        }
        return detail::slice(std::forward<A>(a), begin(), size());
    }

    /// The same, of a view of a GPU's memory.
    template <detail::device_view View>
    auto of(const View& a) const {
        return View(of(a.addresses()));
    }
};

}  // namespace xloss
