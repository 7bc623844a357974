#pragma once

#include <cstddef>
#include <utility>

#include <xloss/simd/convert.hpp>
#include <xloss/simd/native.hpp>

namespace xloss::simd::XLOSS_ISA {
namespace detail {

// Going through a member keeps the indices out of deduction, so that a function can take `lanes<T, U, Arch>`.
template <std::size_t U>
struct part_indices {
    using type = std::make_index_sequence<U>;
};

}  // namespace detail

/// One truth value for each lane of `lanes<T, U, Arch>`.
template <real T, std::size_t U = 1, class Arch = default_arch,
          class = typename detail::part_indices<U>::type>
struct lane_mask;

template <real T, std::size_t U, class Arch, std::size_t... I>
struct lane_mask<T, U, Arch, std::index_sequence<I...>> {
    typename detail::native<T, Arch>::flags reg[U];

    friend XLOSS_INLINE lane_mask operator&(const lane_mask& a, const lane_mask& b) {
        return {{(a.reg[I] & b.reg[I])...}};
    }
    friend XLOSS_INLINE lane_mask operator|(const lane_mask& a, const lane_mask& b) {
        return {{(a.reg[I] | b.reg[I])...}};
    }
    friend XLOSS_INLINE lane_mask operator!(const lane_mask& a) { return {{inverse(a.reg[I])...}}; }
    friend XLOSS_INLINE bool any(const lane_mask& a) { return target<T, Arch>::any((a.reg[I] | ...)); }
    friend XLOSS_INLINE bool all(const lane_mask& a) { return target<T, Arch>::all((a.reg[I] & ...)); }

    // A function, because nvcc drops the expansion of a pack under an overloaded unary operator.
    static XLOSS_INLINE auto inverse(typename detail::native<T, Arch>::flags m) { return ~m; }
};

/// `U` registers of `T` as one value. Each operation is applied to all of them before the next begins, so a
/// long computation runs as `U` interleaved dependency chains.
///
/// A lane's result depends on that lane's operands alone: not on its position, on `U` or on where the call is
/// inlined. Every operator rounds as IEEE says, and only `fma` is fused. A NaN's sign and payload are
/// unspecified.
template <real T, std::size_t U = 1, class Arch = default_arch,
          class = typename detail::part_indices<U>::type>
struct lanes;

template <real T, std::size_t U, class Arch, std::size_t... I>
struct lanes<T, U, Arch, std::index_sequence<I...>> {
    static_assert(U == 1 || U == 2 || U == 4, "lanes hold 1, 2 or 4 registers");

    using value_type = T;
    using arch = Arch;
    using mask = lane_mask<T, U, Arch>;
    using part_type = lanes<T, 1, Arch>;
    using native = detail::native<T, Arch>;
    using register_type = typename native::type;
    using batch = typename native::batch;
    using bits = typename native::bits;
    using word = typename native::word;

    static constexpr std::size_t parts = U;
    static constexpr std::size_t size = U * native::size;

    register_type reg[U];

    lanes() = default;
    XLOSS_INLINE explicit lanes(T value) : reg{(void(I), native::broadcast(value))...} {}
    XLOSS_INLINE lanes(typename native::template nth<I>... registers) : reg{registers...} {}

    /// 0, 1, 2, ...
    static XLOSS_INLINE lanes iota() { return {native::iota(I * native::size)...}; }

    /// Reads `size` elements at any alignment, converting them.
    template <loadable S>
    static XLOSS_INLINE lanes load(const S* source) {
        return {detail::convert<T, Arch>::load(source + I * native::size)...};
    }

    /// Writes `size` elements at any alignment, rounding to nearest even.
    template <storable S>
    XLOSS_INLINE void store(S* target) const {
        (detail::convert<T, Arch>::store(reg[I], target + I * native::size), ...);
    }

    /// One of the registers. The value stays out of memory only if `index` is a constant.
    XLOSS_INLINE part_type part(std::size_t index) const { return {reg[index]}; }

    /// The value whose every part is `piece`.
    static XLOSS_INLINE lanes repeat(const part_type& piece) { return {(void(I), piece.reg[0])...}; }

    /// Consecutive numbers, given those of the first part.
    static XLOSS_INLINE lanes continuing(const part_type& first) {
        return {(I == 0 ? first.reg[0] : first.reg[0] + T{I * native::size})...};
    }

    friend XLOSS_INLINE lanes operator-(const lanes& a) { return {-a.reg[I]...}; }
    friend XLOSS_INLINE lanes operator+(const lanes& a, const lanes& b) { return {(a.reg[I] + b.reg[I])...}; }
    friend XLOSS_INLINE lanes operator-(const lanes& a, const lanes& b) { return {(a.reg[I] - b.reg[I])...}; }
    friend XLOSS_INLINE lanes operator*(const lanes& a, const lanes& b) {
        return {native::rounded(a.reg[I] * b.reg[I])...};
    }
    // Division by a constant power of two becomes a product, which could be fused too.
    friend XLOSS_INLINE lanes operator/(const lanes& a, const lanes& b) {
        return {native::rounded(a.reg[I] / b.reg[I])...};
    }

    friend XLOSS_INLINE mask operator<(const lanes& a, const lanes& b) {
        return {{native::compared(batch(a.reg[I]) < batch(b.reg[I]))...}};
    }
    friend XLOSS_INLINE mask operator<=(const lanes& a, const lanes& b) {
        return {{native::compared(batch(a.reg[I]) <= batch(b.reg[I]))...}};
    }
    friend XLOSS_INLINE mask operator==(const lanes& a, const lanes& b) {
        return {{native::compared(batch(a.reg[I]) == batch(b.reg[I]))...}};
    }
    friend XLOSS_INLINE mask operator>(const lanes& a, const lanes& b) { return b < a; }
    friend XLOSS_INLINE mask operator>=(const lanes& a, const lanes& b) { return b <= a; }
    // On AVX, xsimd 8's own != is false for NaN.
    friend XLOSS_INLINE mask operator!=(const lanes& a, const lanes& b) { return !(a == b); }

    /// `m ? a : b`
    friend XLOSS_INLINE lanes select(const mask& m, const lanes& a, const lanes& b) {
        return {native::select(m.reg[I], a.reg[I], b.reg[I])...};
    }
    /// `m ? a : +0`
    friend XLOSS_INLINE lanes keep(const mask& m, const lanes& a) {
        return {native::keep(m.reg[I], a.reg[I])...};
    }
    /// `m ? +0 : a`
    friend XLOSS_INLINE lanes drop(const mask& m, const lanes& a) {
        return {native::drop(m.reg[I], a.reg[I])...};
    }
    /// `a > b ? a : b`, so `b` if either is NaN.
    friend XLOSS_INLINE lanes larger(const lanes& a, const lanes& b) {
        return {native::larger(a.reg[I], b.reg[I])...};
    }
    /// `a < b ? a : b`, so `b` if either is NaN.
    friend XLOSS_INLINE lanes smaller(const lanes& a, const lanes& b) {
        return {native::smaller(a.reg[I], b.reg[I])...};
    }

    friend XLOSS_INLINE lanes abs(const lanes& a) { return {native::abs(a.reg[I])...}; }
    friend XLOSS_INLINE lanes sqrt(const lanes& a) { return {native::sqrt(a.reg[I])...}; }
    friend XLOSS_INLINE lanes copysign(const lanes& a, const lanes& b) {
        return {native::copysign(a.reg[I], b.reg[I])...};
    }
    /// The nearest integer, ties to even.
    friend XLOSS_INLINE lanes round(const lanes& a) { return {native::round(a.reg[I])...}; }
    /// `a * b + c`, rounded once if `has_fma` and twice otherwise.
    friend XLOSS_INLINE lanes fma(const lanes& a, const lanes& b, const lanes& c) {
        return {native::fma(a.reg[I], b.reg[I], c.reg[I])...};
    }

    // Integer arithmetic on the bit patterns, from which exp and log are built.
    template <int Count>
    XLOSS_INLINE lanes bits_left() const {
        return {register_type(bits(reg[I]) << Count)...};
    }
    template <int Count>
    XLOSS_INLINE lanes bits_right() const {
        return {register_type(bits(reg[I]) >> Count)...};
    }
    XLOSS_INLINE lanes bits_minus(const lanes& b) const {
        return {register_type(bits(reg[I]) - bits(b.reg[I]))...};
    }
    XLOSS_INLINE lanes bits_larger(const lanes& b) const {
        return {register_type(bits(reg[I]) > bits(b.reg[I]) ? bits(reg[I]) : bits(b.reg[I]))...};
    }
    XLOSS_INLINE lanes bits_plus(word b) const { return {register_type(bits(reg[I]) + b)...}; }
    XLOSS_INLINE lanes bits_and(word b) const { return {register_type(bits(reg[I]) & b)...}; }
};

namespace detail {

template <class V>
inline constexpr bool is_lanes = false;

template <class T, std::size_t U, class Arch, class Parts>
inline constexpr bool is_lanes<lanes<T, U, Arch, Parts>> = true;

}  // namespace detail

/// Any `lanes<T, U, Arch>`.
template <class V>
concept any_lanes = detail::is_lanes<V>;

}  // namespace xloss::simd::XLOSS_ISA
