#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <xloss/support/half.hpp>

namespace xloss::detail {

// clang-format off
/// The element types of safetensors that have a whole number of bytes.
enum class dtype {
    boolean, u8, i8, f8_e5m2, f8_e4m3, f8_e8m0, f8_e4m3fnuz, f8_e5m2fnuz,
    u16, i16, f16, bf16,
    u32, i32, f32,
    u64, i64, f64, c64,
};

inline constexpr std::array<std::string_view, 19> dtype_names{
    "BOOL", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ",
    "U16", "I16", "F16", "BF16",
    "U32", "I32", "F32",
    "U64", "I64", "F64", "C64",
};
// clang-format on

constexpr std::string_view name_of(dtype type) { return dtype_names[static_cast<std::size_t>(type)]; }

/// The bytes in one element.
constexpr std::size_t size_of(dtype type) {
    return type >= dtype::u64 ? 8 : type >= dtype::u32 ? 4 : type >= dtype::u16 ? 2 : 1;
}

constexpr std::optional<dtype> dtype_named(std::string_view name) {
    for (std::size_t i = 0; i < dtype_names.size(); ++i) {
        if (dtype_names[i] == name) return static_cast<dtype>(i);
    }
    return std::nullopt;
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

/// An empty shape is a scalar.
struct tensor_header {
    std::string name;
    dtype type;
    std::vector<std::size_t> shape;

    friend bool operator==(const tensor_header&, const tensor_header&) = default;
};

/// The bytes that a tensor takes. Nothing if they would overflow, with or without its axes of size 0.
inline std::optional<std::size_t> byte_count(const tensor_header& tensor) {
    std::size_t bytes = size_of(tensor.type);
    bool empty = false;
    for (const std::size_t extent : tensor.shape) {
        if (extent == 0) {
            empty = true;
        } else if (__builtin_mul_overflow(bytes, extent, &bytes)) {
            return std::nullopt;
        }
    }
    return empty ? 0 : bytes;
}

/// The extents with commas between them, such as "2,3".
inline std::string joined_extents(const tensor_header& tensor) {
    std::string text;
    for (const std::size_t extent : tensor.shape) {
        if (!text.empty()) text += ',';
        text += std::to_string(extent);
    }
    return text;
}

/// Such as "F32[2,3]".
inline std::string describe(const tensor_header& tensor) {
    return std::string(name_of(tensor.type)) + '[' + joined_extents(tensor) + ']';
}

/// A tensor to write. It does not own its bytes.
struct stored_tensor {
    tensor_header header;
    std::span<const std::byte> bytes;

    /// Unless they are in row-major order: fills `into` with the bytes of that order from `offset` on.
    std::function<void(std::size_t offset, std::span<std::byte> into)> reorder = nullptr;
};

using metadata = std::map<std::string, std::string>;

}  // namespace xloss::detail
