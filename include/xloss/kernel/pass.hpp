#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <xloss/kernel/frame.hpp>
#include <xloss/program/execute.hpp>
#include <xloss/simd/simd.hpp>

// What every layout knows of a pass over the elements: its statements, how far to unroll them, and which
// arrays it prefetches.

namespace xloss::detail::XLOSS_ISA {

/// The rows that the flat and the columnar layouts move together.
template <class T>
using row_tile = simd::lanes<T, 4>;

/// A number for each element of a block of such tiles. This size stays in the first-level cache from one pass
/// to the next, and the odd tile keeps two buffers out of the same sets.
template <class T>
struct alignas(64) block_buffer {
    static constexpr std::size_t tiles = std::max(4096 / sizeof(row_tile<T>) + 1, simd::max_columns + 2);
    T data[tiles * row_tile<T>::size];
};

/// Contiguous rows that are narrower than this get no loop of their own. No register has more than 16 lanes,
/// and a row's tail would repeat long instructions.
constexpr std::size_t narrow_limit(const program& p) {
    return p.flat || p.has_long_value ? simd::max_columns + 1 : 16;
}

/// A reduction's total as a kernel stores it. The layouts meet the zeros of a maximum in different orders, so
/// that is never -0.
template <op Code, class V>
XLOSS_INLINE V settled(const V& total) {
    return Code == op::sum ? total : total + V(0);
}

/// A dead row's gradient is 0. If it is to be added it is -0, which leaves every number as it is.
template <bool Adds, class V, class Element>
XLOSS_INLINE void store_gradient(const V& gradient, const typename V::mask& is_live, Element* target) {
    if constexpr (Adds) {
        (V::load(target) + select(is_live, gradient, -V(0))).store(target);
    } else {
        keep(is_live, gradient).store(target);
    }
}

/// Holds the vector variables of a loop, reached with `*`. Only an unoptimised build moves them off the
/// stack.
template <class Variables>
using local_vectors = simd::local<Variables, stack_bytes::registers>;

/// `n` in every lane.
template <class V>
XLOSS_INLINE V count_in(std::size_t n) {
    return V(static_cast<typename V::value_type>(static_cast<std::ptrdiff_t>(n)));
}

/// How many registers of elements a pass works on at once, which changes no bit. Four hide the loop around a
/// very short pass, and the latency of a long instruction in double. Any other pass gains nothing from more
/// than two, unless the processor has registers to spare. A very long one would only spill them.
constexpr std::size_t unroll_factor(const auto& pass, bool in_double) {
    int length = 0;
    for (int i = 0; i < pass.size; ++i) {
        const op code = pass.list[i].code;
        if (!is_leaf(code)) length += is_long(code) && !in_double ? 10 : 1;
    }
    return length <= 5 || (simd::register_count > 16 && length <= 128) ? 4 : 2;
}

/// A set of inputs, or of their gradients: a bit for each.
using input_set = std::uint32_t;

constexpr bool is_member(input_set set, int input) { return (set >> input & 1U) != 0; }

/// The inputs, or the gradients, that a pass prefetches.
///
/// A pass with a costly instruction is compute-bound, so it can hide the latency of memory. The arrays,
/// inputs first and then gradients, are dealt round-robin to those passes, which keeps memory busy in each of
/// them. A program without such a pass leaves all its arrays to its last.
constexpr input_set prefetched_in(const program& p, int pass, bool gradients) {
    const std::uint64_t costly = p.schedule.costly_passes;
    const std::uint64_t prefetching = costly != 0 ? costly : std::uint64_t{1} << (p.schedule.passes - 1);
    if ((prefetching >> pass & 1U) == 0) return 0;
    const int rank = std::popcount(prefetching & ((std::uint64_t{1} << pass) - 1));

    input_set dealt[2]{};
    int next = 0;
    for (const bool is_gradient : {false, true}) {
        for (int input = 0; input < p.input_count; ++input) {
            if (!p.per_element[input] || (is_gradient && p.gradients[input] == none)) continue;
            if (next++ % std::popcount(prefetching) == rank) dealt[is_gradient] |= input_set{1} << input;
        }
    }
    return dealt[gradients];
}

/// Prefetches `Count` elements. The address need not be valid.
template <int Write, std::size_t Count, class Element>
XLOSS_INLINE void prefetch_lines(const Element* address) {
    constexpr std::size_t line = 64;
    XLOSS_UNROLL_4
    for (std::size_t i = 0; i < Count; i += line / sizeof(Element)) __builtin_prefetch(address + i, Write, 3);
}

/// What a layout needs to know of a program to size its blocks.
struct kernel_shape {
    int stages, passes;
    std::size_t scratch_size, reductions;
    std::size_t narrow_limit;
    bool flat;
};

/// A pass as a type that names no formula.
template <class Statements, class Shifts, std::size_t Unroll, bool ComputeBound, input_set Inputs,
          input_set Gradients>
struct pass_code {
    using body = Statements;
    using shifts = Shifts;
    using reductions = reductions_in<Statements>;
    using gradients = those_that<Statements, action::write_gradient>;

    enum : std::size_t { unroll = Unroll };
    enum : input_set { prefetched_inputs = Inputs, prefetched_gradients = Gradients };
    enum : bool { compute_bound = ComputeBound, writes_gradients = !mp::mp_empty<gradients>::value };
};

template <class P, class T, int Pass>
inline constexpr std::size_t unroll_of = unroll_factor(step_code<P, section::pass, Pass>::code,
                                                       std::is_same_v<T, double>);

template <class P, class T, int First, int... N>
auto pass_codes(indices<N...>) -> mp::mp_list<
    pass_code<statements<P, section::pass, First + N>, statements<P, section::shifts, First + N>,
              unroll_of<P, T, First + N>, (P::value.schedule.costly_passes >> (First + N) & 1U) != 0,
              prefetched_in(P::value, First + N, false), prefetched_in(P::value, First + N, true)>...>;

/// The `pass_code` of each pass from `First` up to `End`, as an `mp_list`.
template <class P, class T, int First = 0, int End = P::value.schedule.passes>
using passes_of = decltype(pass_codes<P, T, First>(std::make_integer_sequence<int, End - First>{}));

}  // namespace xloss::detail::XLOSS_ISA
