#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include <xloss/kernel/frame.hpp>
#include <xloss/simd/simd.hpp>

// What a pass over the elements is like in any layout.

namespace xloss::detail::XLOSS_ISA {

/// Rows narrower than this are no loop of their own. It is no less than the lanes of any register.
inline constexpr std::size_t narrow_limit = simd::max_columns + 1;

/// How many registers of elements a pass works on at once, which changes no bit. Four hide the loop around a
/// very short pass, and the latency of a long instruction in double. Any other pass gains nothing from more
/// than two, unless the processor has registers to spare. A very long one would only spill them.
constexpr std::size_t interleave(const program& p, int pass, bool in_double) {
    int length = 0;
    for (int id = 0; id < p.code.size; ++id) {
        const instruction& inst = p.code[id];
        if (p.schedule.reduces(p.code, id, pass)) ++length;
        if (inst.per_element && p.schedule.in_pass(id, pass) &&
            origin_in(p, id, pass_step(pass)) == origin::computed)
            length += is_long(inst.code) && !in_double ? 10 : 1;
    }
    return length <= 5 || (simd::register_count > 16 && length <= 128) ? 4 : 2;
}

template <class P, class T, int Pass>
using pass_lanes = simd::lanes<T, interleave(P::value, Pass, std::is_same_v<T, double>)>;

/// The registers of the instructions `Ids`, reached with `*`.
template <class P, class V, class Ids>
using local_registers = simd::local<registers<P, V, Ids>, stack_bytes::registers>;

/// The most rows in a block.
template <class T>
inline constexpr std::size_t most_rows = 32 * simd::lanes<T>::size;

/// The row values that wait for a pass or for a later stage. A condition is 1 or 0. The odd line keeps two
/// values out of the same cache sets.
template <class P, class T, std::size_t Rows = most_rows<T> + 64 / sizeof(T)>
struct alignas(64) row_values : cells<T[Rows], members<P, group::spilled>> {};

/// The rows whose row instructions run together.
template <class T>
using row_vector = simd::lanes<T, 2>;

/// A register as memory keeps it.
template <class V, class Register>
XLOSS_INLINE V as_numbers(const Register& value) {
    if constexpr (std::is_same_v<Register, V>) {
        return value;
    } else {
        return keep(value, V(1));
    }
}

/// What the register of `Id` holds, given its numbers from memory.
template <class P, int Id, class V>
XLOSS_INLINE auto as_register(const V& numbers) {
    if constexpr (is_condition(instruction_of<P, Id>.code)) {
        return numbers > V(0);
    } else {
        return numbers;
    }
}

}  // namespace xloss::detail::XLOSS_ISA
