#pragma once

#include <concepts>

namespace xloss {
namespace detail {

/// What a reduction divides the weighted sum of the rows by.
enum class divisor { one, rows, weight };

template <divisor Divisor>
struct dividing_by {
    static constexpr divisor divides_by = Divisor;
};

}  // namespace detail

/// How the rows' losses l and weights w become a result. A zero divisor gives 0 and a zero gradient.
namespace reduction {

/// w l for each row.
struct NONE : detail::dividing_by<detail::divisor::one> {};

/// The sum of w l over all replicas.
struct SUM : detail::dividing_by<detail::divisor::one> {};

/// The sum of w l over the number of unmasked rows on all replicas. Rows of weight 0 count.
struct SUM_OVER_GLOBAL_BATCH : detail::dividing_by<detail::divisor::rows> {};

/// The sum of w l over the sum of w on all replicas.
struct SUM_OVER_GLOBAL_WEIGHT : detail::dividing_by<detail::divisor::weight> {};

/// The sum of w l over the number of unmasked rows in this call. One device only.
struct SUM_OVER_BATCH_SIZE : detail::dividing_by<detail::divisor::rows> {};

/// The default, which means `SUM_OVER_BATCH_SIZE`. One device only.
struct AUTO : detail::dividing_by<detail::divisor::rows> {};

}  // namespace reduction

template <class Reduction>
concept reduction_policy = std::same_as<decltype(Reduction::divides_by), const detail::divisor>;

}  // namespace xloss
