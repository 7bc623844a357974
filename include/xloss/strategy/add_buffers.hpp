#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>

#include <xloss/batch/shard.hpp>
#include <xloss/support/float_environment.hpp>
#include <xloss/support/isa.hpp>

// The additions that collectives make.

namespace xloss::detail {

/// Reads by bytes, because the caller's 16-bit type need not be ours.
template <class T>
XLOSS_PER_ISA T load_element(const T* element) {
    T value;
    std::memcpy(&value, element, sizeof(T));
    return value;
}

/// Adds the first `sources` buffers of `count` elements, in their order, and writes the sums to the first
/// `targets`. It does part `part` of `parts` of that work.
template <class T>
XLOSS_PER_ISA [[gnu::noinline]] void add_buffers(std::invocable<std::size_t> auto buffer, std::size_t sources,
                                                 std::size_t targets, std::size_t count, std::size_t part,
                                                 std::size_t parts) {
    const default_environment environment;
    constexpr std::size_t block = 512 / sizeof(T);
    // A constant `size` and a local total let compilers vectorise this at -O2.
    const auto add_block = [=](std::size_t first, auto size) {
        using wide = std::conditional_t<std::is_arithmetic_v<T>, T, float>;  // 16-bit floats round once.
        std::array<wide, block> total;
        const T* const start = buffer(0) + first;
        for (std::size_t i = 0; i < size; ++i) total[i] = load_element(start + i);
        for (std::size_t b = 1; b < sources; ++b) {
            const T* const term = buffer(b) + first;
            for (std::size_t i = 0; i < size; ++i)
                total[i] = static_cast<wide>(total[i] + load_element(term + i));
        }
        std::array<T, block> result;
        for (std::size_t i = 0; i < size; ++i) result[i] = static_cast<T>(total[i]);
        for (std::size_t b = 0; b < targets; ++b)
            std::memcpy(buffer(b) + first, result.data(), size * sizeof(T));
    };
    const split blocks(count / block, part, parts);
    for (std::size_t b = blocks.begin(); b < blocks.end(); ++b)
        add_block(b * block, std::integral_constant<std::size_t, block>{});
    if (part + 1 == parts) add_block(count - count % block, count % block);
}

/// Adds an array of terms to an array of totals, element by element. Their type is erased.
using adder = void (*)(std::span<std::byte> totals, const std::byte* terms);

template <class T>
XLOSS_PER_ISA void add_values(std::span<std::byte> totals, const std::byte* terms) {
    for (std::size_t i = 0; i < totals.size(); i += sizeof(T))
        *reinterpret_cast<T*>(&totals[i]) += *reinterpret_cast<const T*>(terms + i);
}

/// The same for long arrays of numbers, at vector speed.
template <class T>
XLOSS_PER_ISA void add_numbers(std::span<std::byte> totals, const std::byte* terms) {
    const auto buffer = [&](std::size_t b) {
        return reinterpret_cast<T*>(b == 0 ? totals.data() : const_cast<std::byte*>(terms));
    };
    if (!totals.empty()) add_buffers<T>(buffer, 2, 1, totals.size() / sizeof(T), 0, 1);
}

/// Sets `total` to the sum of the arrays at `term(0)` to `term(count - 1)`, added in that order.
void add_in_order(std::span<std::byte> total, std::size_t count, std::invocable<std::size_t> auto term,
                  adder add) {
    if (total.empty()) return;
    std::memcpy(total.data(), term(0), total.size());
    for (std::size_t i = 1; i < count; ++i) add(total, term(i));
}

}  // namespace xloss::detail
