#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <vector>

#include <xloss/array/footprint.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// The sums of `stride * i` over its terms, each with its own `i` in [0, steps].
class lattice {
public:
    /// Adds the distances of a footprint's bytes from either of its ends.
    [[gnu::noinline]] void add(const footprint& a) {
        add(1, a.element_size - 1);
        for (std::size_t axis = 0; axis < a.layout.shape.rank(); ++axis) {
            add(std::abs(a.layout.strides[axis]) * a.element_size, a.layout.extent(axis) - 1);
        }
    }

    /// Whether `target` is one of the sums, or nothing if `budget` trials do not settle it. Slices of one
    /// array leave at most two choices a term.
    std::optional<bool> contains(std::ptrdiff_t target, std::size_t budget) const {
        const bool found = search(0, target, reach_, budget);
        return found || budget > 0 ? std::optional(found) : std::nullopt;
    }

private:
    struct term {
        std::ptrdiff_t stride, steps;
    };

    // Keeps the terms in falling order of stride, one for each.
    void add(std::ptrdiff_t stride, std::ptrdiff_t steps) {
        if (stride == 0 || steps == 0) return;
        reach_ += stride * steps;
        term* const end = terms_.data() + size_;
        term* const at = std::find_if(terms_.data(), end, [&](term t) { return t.stride <= stride; });
        if (at == end || at->stride != stride) {
            std::move_backward(at, end, end + 1);
            *at = {stride, 0};
            ++size_;
        }
        at->steps += steps;
    }

    [[gnu::noinline]] bool search(std::size_t k, std::ptrdiff_t target, std::ptrdiff_t reach,
                                  std::size_t& budget) const {
        if (k == size_) return target == 0;
        const auto [stride, steps] = terms_[k];
        const std::ptrdiff_t rest = reach - stride * steps;
        for (auto i = std::min(steps, target / stride); i >= 0 && target - i * stride <= rest; --i) {
            if (budget == 0) return false;
            --budget;
            if (search(k + 1, target - i * stride, rest, budget)) return true;
        }
        return false;
    }

    std::array<term, 2 * shape::max_rank + 1> terms_{};
    std::size_t size_ = 0;
    std::ptrdiff_t reach_ = 0;
};

XLOSS_PER_ISA [[gnu::cold]] inline std::vector<std::intptr_t> sorted_addresses(const footprint& a) {
    std::vector<std::intptr_t> addresses(a.layout.shape.count());
    std::intptr_t* next = addresses.data();
    a.layout.for_each_run([&](std::ptrdiff_t offset, std::ptrdiff_t stride, std::ptrdiff_t count) {
        for (std::ptrdiff_t i = 0; i < count; ++i)
            *next++ = reinterpret_cast<std::intptr_t>(a.origin) + (offset + i * stride) * a.element_size;
    });
    std::partial_sort(addresses.data(), next,
                      next);  // a heapsort, which compiles much faster than `std::sort`
    return addresses;
}

/// `overlap` for footprints whose address ranges meet. It solves for a common byte, and sorts the addresses
/// if that takes more trials than there are elements.
XLOSS_PER_ISA [[gnu::noinline, gnu::cold]] inline bool interleaved_overlap(const footprint& a,
                                                                           const footprint& b) {
    // A common byte is some distance above a's first byte and some distance below b's last.
    lattice distances;
    distances.add(a);
    distances.add(b);
    const auto span = b.high - 1 - a.low;
    if (const auto answer = distances.contains(span, a.layout.shape.count() + b.layout.shape.count())) {
        return *answer;
    }

    const auto in_a = sorted_addresses(a);
    const auto in_b = sorted_addresses(b);
    return std::any_of(in_a.begin(), in_a.end(), [&](std::intptr_t address) {
        const auto next = std::upper_bound(in_b.begin(), in_b.end(), address - b.element_size);
        return next != in_b.end() && *next < address + a.element_size;
    });
}

/// Whether two footprints share a byte. Exact, and at worst O(n log n) in their elements.
inline bool overlap(const footprint& a, const footprint& b) {
    return a.low < b.high && b.low < a.high && interleaved_overlap(a, b);
}

/// Whether every index names the same element in both, axes of length 1 aside. False if either is empty.
XLOSS_PER_ISA [[gnu::noinline]] inline bool same_elements(const footprint& a, const footprint& b) {
    if (a.empty() || a.origin != b.origin || a.element_size != b.element_size) return false;
    const layout of_a = a.layout.squeezed(), of_b = b.layout.squeezed();
    return of_a.shape == of_b.shape && of_a.strides == of_b.strides;
}

/// Whether the axes can be ordered so that each steps over all that the ones before it span.
inline bool axes_nest(const layout& a) {
    for (std::size_t axis = 0; axis < a.shape.rank(); ++axis) {
        const auto stride = std::abs(a.strides[axis]);
        std::ptrdiff_t inner_reach = 0;
        for (std::size_t other = 0; other < a.shape.rank(); ++other) {
            const auto step = std::abs(a.strides[other]);
            if (other != axis && step <= stride) inner_reach += step * (a.extent(other) - 1);
        }
        if (a.shape[axis] > 1 && stride <= inner_reach) return false;
    }
    return true;
}

/// `overlaps_itself` for axes that do not nest.
[[gnu::noinline, gnu::cold]] inline bool repeats_an_address(const footprint& a) {
    const auto places = static_cast<std::size_t>((a.high - a.low) / a.element_size);
    if (a.layout.shape.count() > places) return true;
    const auto addresses = sorted_addresses(a);
    return std::adjacent_find(addresses.begin(), addresses.end()) != addresses.end();
}

/// Whether two indices name one element, as in a broadcast. Exact.
inline bool overlaps_itself(const footprint& a) {
    return !a.dense && !a.empty() && !axes_nest(a.layout) && repeats_an_address(a);
}

/// Calls `found(a, b)`, with a < b < `count`, wherever the footprints `memory(a)` and `memory(b)` share a
/// byte. It sweeps them in the order of their addresses, and so compares only those whose ranges meet. It
/// allocates nothing for up to 1024.
void find_overlaps(std::size_t count, std::invocable<std::size_t> auto memory,
                   std::invocable<std::size_t, std::size_t> auto found) {
    std::array<std::uint32_t, 1024> few;
    std::vector<std::uint32_t> many(count > few.size() ? count : 0);
    std::uint32_t *const first = many.empty() ? few.data() : many.data(), *const last = first + count;
    std::iota(first, last, 0U);
    std::sort(first, last, [&](std::size_t a, std::size_t b) { return memory(a).low < memory(b).low; });
    for (const std::uint32_t* a = first; a != last; ++a) {
        for (const std::uint32_t* b = a + 1; b != last && memory(*b).low < memory(*a).high; ++b) {
            if (overlap(memory(*a), memory(*b))) found(std::min(*a, *b), std::max(*a, *b));
        }
    }
}

}  // namespace xloss::detail
