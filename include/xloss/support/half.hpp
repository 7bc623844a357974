#pragma once

#include <concepts>
#include <cstdint>

#include <xloss/support/inline.hpp>

namespace xloss {
namespace detail {

// Each conversion serves scalars and GNU vectors alike. `Real` is float or a vector of floats, and `Bits`
// is as many 32-bit unsigned integers, with a 16-bit number in the low half of each.

/// With --expt-relaxed-constexpr, which PyTorch passes, nvcc 13.0 crashes on a vector's `Bits{}` in a
/// constexpr function.
template <class Bits>
constexpr XLOSS_INLINE Bits zeros_like(Bits like) {
    return like & 0u;
}

struct float16_format {
    template <class Real, class Bits>
    static constexpr XLOSS_INLINE Real decode(Bits half) {
        const Bits magnitude = (half & 0x7fffu) << 13;
        const Bits normal = magnitude + (112u << 23);
        const Bits special = magnitude | 0x7f800000u;
        const Real subnormal = __builtin_bit_cast(Real, magnitude + (113u << 23)) - 0x1p-14f;
        const Bits finite = magnitude < (1u << 23) ? __builtin_bit_cast(Bits, subnormal) : normal;
        return __builtin_bit_cast(Real, (magnitude < (31u << 23) ? finite : special) | (half & 0x8000u)
                                                                                           << 16);
    }

    template <class Bits, class Real>
    static constexpr XLOSS_INLINE Bits encode(Real value) {
        const Bits bits = __builtin_bit_cast(Bits, value);
        const Bits magnitude = bits & 0x7fffffffu;
        const Bits normal = (magnitude - (112u << 23) + 0xfffu + (magnitude >> 13 & 1u)) >> 13;
        // Floats just above 0.5 are spaced like the subnormals, so the addition does the rounding.
        const Bits subnormal = __builtin_bit_cast(Bits, __builtin_bit_cast(Real, magnitude) + 0.5f) & 0x7ffu;
        const Bits finite = magnitude < (113u << 23) ? subnormal : normal;
        const Bits special =
            magnitude > 0x7f800000u ? zeros_like(bits) + 0x7e00u : zeros_like(bits) + 0x7c00u;
        return (magnitude < (143u << 23) ? finite : special) | (bits >> 16 & 0x8000u);
    }
};

struct bfloat16_format {
    template <class Real, class Bits>
    static constexpr XLOSS_INLINE Real decode(Bits half) {
        return __builtin_bit_cast(Real, half << 16);
    }

    /// The encoding in the high half, with anything in the low.
    template <class Bits, class Real>
    static constexpr XLOSS_INLINE Bits encode_high(Real value) {
        const Bits bits = __builtin_bit_cast(Bits, value);
        const Bits if_even = (bits & 0x10000u) == 0 ? ~zeros_like(bits) : zeros_like(bits),
                   if_nan = value != value ? ~zeros_like(bits) : zeros_like(bits);
        return (bits + 0x8000u + if_even) | if_nan;
    }

    template <class Bits, class Real>
    static constexpr XLOSS_INLINE Bits encode(Real value) {
        return encode_high<Bits>(value) >> 16;
    }
};

/// Rounds doubles to odd at 13 bits, after which going through float to 16 bits rounds only once.
/// `Bits` is as many 64-bit unsigned integers.
template <class Bits, class Real>
constexpr XLOSS_INLINE Real round_to_odd(Real value) {
    constexpr std::uint64_t dropped = (std::uint64_t{1} << 40) - 1;
    const Bits bits = __builtin_bit_cast(Bits, value);
    return __builtin_bit_cast(Real, (bits | ((bits & dropped) + dropped)) & ~dropped);
}

/// A 16-bit float, for storage only. Construction rounds to nearest even; conversion to float is exact.
template <class Format>
struct half_float {
    using format = Format;

    std::uint16_t bits;

    half_float() = default;
    constexpr explicit half_float(float value)
        : bits(static_cast<std::uint16_t>(Format::template encode<std::uint32_t>(value))) {}
    constexpr explicit half_float(double value)
        : half_float(static_cast<float>(round_to_odd<std::uint64_t>(value))) {}
    constexpr operator float() const { return Format::template decode<float>(std::uint32_t{bits}); }
};

}  // namespace detail

/// IEEE binary16.
using float16 = detail::half_float<detail::float16_format>;

/// The upper half of a float.
using bfloat16 = detail::half_float<detail::bfloat16_format>;

namespace detail {

template <class S>
concept half_precision = std::same_as<S, float16> || std::same_as<S, bfloat16>;

}  // namespace detail
}  // namespace xloss
