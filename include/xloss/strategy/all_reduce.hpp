#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <type_traits>

#include <xloss/array/overlap.hpp>
#include <xloss/array/staged.hpp>
#include <xloss/batch/split.hpp>
#include <xloss/strategy/rendezvous.hpp>
#include <xloss/support/fail.hpp>

namespace xloss::detail {

/// What a replica tells the others of its buffer of `T`.
template <class T>
struct offered_buffer {
    footprint memory;
    T* elements;  // contiguous, in an order that all replicas share
};

/// Sums `size` elements from `first` on over all buffers, and writes the sums to each. A constant `size` and
/// a local total let compilers vectorise this at -O2.
template <class T, std::size_t Capacity>
void sum_block(std::invocable<std::size_t> auto buffer, std::size_t buffers, std::size_t first, auto size) {
    using wide = std::conditional_t<std::is_arithmetic_v<T>, T, float>;  // 16-bit floats round once
    const auto load = [](const T* element) {
        T value;
        std::memcpy(&value, element, sizeof(T));  // the caller's 16-bit type need not be ours
        return static_cast<wide>(value);
    };

    std::array<wide, Capacity> total;
    const T* const start = buffer(0) + first;
    for (std::size_t i = 0; i < size; ++i) total[i] = load(start + i);
    for (std::size_t b = 1; b < buffers; ++b) {
        const T* const term = buffer(b) + first;
        for (std::size_t i = 0; i < size; ++i) total[i] = static_cast<wide>(total[i] + load(term + i));
    }
    std::array<T, Capacity> result;
    for (std::size_t i = 0; i < size; ++i) result[i] = static_cast<T>(total[i]);
    for (std::size_t b = 0; b < buffers; ++b) std::memcpy(buffer(b) + first, result.data(), size * sizeof(T));
}

/// Throws unless the buffers have one shape and no element in common. All members reach the same verdict.
void check_buffers(std::invocable<std::size_t> auto memory, std::size_t buffers) {
    for (std::size_t b = 0; b < buffers; ++b) {
        if (memory(b).layout.shape != memory(0).layout.shape) {
            fail("all_reduce: the buffer of replica ", b, " has shape ", memory(b).layout.shape,
                 " and that of replica 0 has ", memory(0).layout.shape);
        }
        if (overlaps_itself(memory(b))) fail("all_reduce: the buffer of replica ", b, " repeats an element");
        for (std::size_t a = 0; a < b; ++a) {
            if (!overlap(memory(a), memory(b))) continue;
            fail("all_reduce: replicas ", a, " and ", b,
                 " passed the same memory; each needs its own buffer");
        }
    }
}

/// Whether elements that do not repeat fill the memory from the origin on, in any order of the axes.
inline bool is_dense(const layout& a) {
    std::ptrdiff_t last = 0;
    for (std::size_t axis = 0; axis < a.shape.rank(); ++axis) {
        if (a.strides[axis] < 0) return false;
        last += (a.extent(axis) - 1) * a.strides[axis];
    }
    return static_cast<std::size_t>(last) + 1 == a.shape.count();
}

/// Each member sums one stretch of the elements and writes it to all buffers, so all get the same bits.
template <class T>
void all_reduce(rendezvous& meeting, std::size_t member, staged<T> mine) {
    using offer = offered_buffer<T>;
    const std::size_t members = meeting.size(), count = mine.shape().count();
    const auto memory = [&](std::size_t m) -> auto& { return meeting.received<offer>(member, m).memory; };
    const auto buffer = [&](std::size_t m) { return meeting.received<offer>(member, m).elements; };

    auto* const origin = static_cast<T*>(const_cast<void*>(mine.footprint().origin));
    meeting.gather(member, "all_reduce", offer{mine.footprint(), origin});
    check_buffers(memory, members);
    if (count == 0) return;

    // Dense buffers that are laid out alike, column-major ones too, are summed where they lie.
    bool in_place = is_dense(memory(0).layout);
    for (std::size_t m = 1; m < members; ++m)
        in_place &= memory(m).layout.strides == memory(0).layout.strides;
    if (!in_place) {
        meeting.gather(member, "all_reduce", offer{{}, mine.as_matrix(mine.shape().rank()).data});
    }

    constexpr std::integral_constant<std::size_t, 512 / sizeof(T)> block;
    const split blocks(count / block, member, members);
    for (std::size_t b = blocks.begin(); b < blocks.end(); ++b) {
        sum_block<T, block>(buffer, members, b * block, block);
    }
    if (member + 1 == members) sum_block<T, block>(buffer, members, count - count % block, count % block);

    struct written {};
    meeting.gather(member, "all_reduce", written{});
    mine.commit();
}

}  // namespace xloss::detail
