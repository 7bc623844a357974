#pragma once

#include <cstddef>
#include <iterator>
#include <span>
#include <type_traits>
#include <utility>

#include <xloss/array/array.hpp>

namespace xloss::detail {

/// Part of a sequence that a `std::span` cannot refer to, such as a `std::vector<bool>`.
template <class Iterator>
struct subsequence {
    using value_type = std::iter_value_t<Iterator>;

    Iterator first, last;

    Iterator begin() const { return first; }
    Iterator end() const { return last; }
    std::size_t size() const { return static_cast<std::size_t>(last - first); }
    decltype(auto) operator[](std::size_t i) const { return first[static_cast<std::ptrdiff_t>(i)]; }
};

template <class Iterator>
inline constexpr bool has_one_axis<subsequence<Iterator>> = true;

/// The `size` entries of `a` from `first` on, along its first axis, with no copy.
template <array A>
auto slice(A&& a, std::size_t first, std::size_t size) {
    using plain = std::remove_reference_t<A>;
    // An empty slice stays at the start: one at the end of a strided array would point beyond it.
    const auto begin = static_cast<std::ptrdiff_t>(size == 0 ? 0 : first);
    const auto end = begin + static_cast<std::ptrdiff_t>(size);

    if constexpr (xtensor_expression<plain> && (outlives_call<A> || !strided_array<A>)) {
        fill_caches(a);
        if constexpr (strided_array<A> || !xt::has_data_interface<std::remove_const_t<plain>>::value) {
            return xt::view(std::forward<A>(a), xt::range(begin, end));  // takes ownership of a temporary
        } else {  // a view would trust its data() and strides(), which the cast hides
            return xt::view(xt::cast<typename plain::value_type>(std::forward<A>(a)), xt::range(begin, end));
        }
    } else if constexpr (!outlives_call<A>) {
        static_assert(outlives_call<A>,
                      "a shard of a temporary array would dangle. Keep the array in a variable, and "
                      "pass that to of()");
    } else if constexpr (contiguous_sequence<plain>) {
        return std::span(source<plain>::origin(a) + begin, size);
    } else if constexpr (flat_sequence<plain>) {
        return subsequence<decltype(a.begin())>{a.begin() + begin, a.begin() + end};
    } else if constexpr (strided_array<A>) {
        layout part = source<plain>::layout_of(a);
        part.shape[0] = size;
        auto* const data =
            part.shape.count() == 0 ? nullptr : source<plain>::origin(a) + begin * part.strides[0];
        return view(data, part.shape, std::span(part.strides.data(), part.shape.rank()));
    } else {
        static_assert(strided_array<A>,
                      "this array has no strides, so a shard cannot refer to it. Evaluate it into a "
                      "matrix, and pass that to of()");
    }
}

}  // namespace xloss::detail
