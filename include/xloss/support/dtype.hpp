#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <xloss/support/half.hpp>

namespace xloss::detail {

// clang-format off
/// An element type, known at run time. These are those of safetensors that have a whole number of bytes.
enum class dtype : std::uint8_t {
    boolean, u8, i8, f8_e5m2, f8_e4m3, f8_e8m0, f8_e4m3fnuz, f8_e5m2fnuz,
    u16, i16, f16, bf16,
    u32, i32, f32,
    u64, i64, f64, c64,
};
// clang-format on

inline constexpr std::size_t dtype_count = 19;

constexpr bool is_real(dtype type) {
    return type == dtype::f16 || type == dtype::bf16 || type == dtype::f32 || type == dtype::f64;
}

constexpr bool is_signed_integer(dtype type) {
    return type == dtype::i8 || type == dtype::i16 || type == dtype::i32 || type == dtype::i64;
}

/// The bytes in one element.
constexpr std::size_t size_of(dtype type) {
    return type >= dtype::u64 ? 8 : type >= dtype::u32 ? 4 : type >= dtype::u16 ? 2 : 1;
}

template <class T>
concept storable = (std::integral<T> && sizeof(T) <= 8) || std::same_as<T, float> ||
                   std::same_as<T, double> || half_precision<T>;

template <storable T>
consteval dtype find_dtype() {
    if (std::same_as<T, bool>) return dtype::boolean;
    if (half_precision<T>) return std::same_as<T, float16> ? dtype::f16 : dtype::bf16;
    if (std::floating_point<T>) return sizeof(T) == 4 ? dtype::f32 : dtype::f64;
    switch (sizeof(T)) {
        case 1: return std::is_signed_v<T> ? dtype::i8 : dtype::u8;
        case 2: return std::is_signed_v<T> ? dtype::i16 : dtype::u16;
        case 4: return std::is_signed_v<T> ? dtype::i32 : dtype::u32;
        default: return std::is_signed_v<T> ? dtype::i64 : dtype::u64;
    }
}

template <class T>
inline constexpr dtype dtype_of = find_dtype<std::remove_cv_t<T>>();

}  // namespace xloss::detail
