#pragma once

#include <zlib.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <xloss/support/dtype.hpp>

namespace xloss::detail {

// clang-format off
inline constexpr std::array<std::string_view, 19> dtype_names{
    "BOOL", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ",
    "U16", "I16", "F16", "BF16",
    "U32", "I32", "F32",
    "U64", "I64", "F64", "C64",
};
// clang-format on

constexpr std::string_view name_of(dtype type) { return dtype_names[static_cast<std::size_t>(type)]; }

constexpr std::optional<dtype> dtype_named(std::string_view name) {
    for (std::size_t i = 0; i < dtype_names.size(); ++i) {
        if (dtype_names[i] == name) return static_cast<dtype>(i);
    }
    return std::nullopt;
}

/// A tensor's name, element type and shape. The shape of a scalar is empty.
struct tensor_header {
    std::string name;
    dtype type;
    std::vector<std::size_t> shape;

    friend bool operator==(const tensor_header&, const tensor_header&) = default;
};

/// The bytes that a tensor takes, or nothing if the product of its axes other than those of size 0 overflows.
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

/// The type and the shape, such as "F32[2,3]".
inline std::string describe(const tensor_header& tensor) {
    return std::string(name_of(tensor.type)) + '[' + joined_extents(tensor) + ']';
}

/// A tensor to write. It does not own its bytes.
struct stored_tensor {
    tensor_header header;
    std::span<const std::byte> bytes;

    /// It is set if `bytes` is not in row-major order, and fills `into` with that order from `offset` on.
    std::function<void(std::size_t offset, std::span<std::byte> into)> reorder = nullptr;
};

using metadata = std::map<std::string, std::string>;

}  // namespace xloss::detail

// What the writer and the reader agree on. docs/files.md describes it.
namespace xloss::detail::safetensors {

inline constexpr char metadata_key[] = "__metadata__";
inline constexpr char format_key[] = "xloss.format";
inline constexpr char checksum_key[] = "xloss.checksum";
inline constexpr std::uint64_t format = 1;

inline constexpr std::size_t max_header_bytes = 100'000'000;
inline constexpr std::size_t max_axes = 64;

/// The end of a JSON header that xloss wrote. Another program that saves the file again may keep the
/// metadata, but will not keep this tab, so the reader can tell an edited file from a damaged one.
inline constexpr std::string_view signature = "\t}";

/// Tensors pass through the checksum in pieces of this size, which stay in the cache.
inline constexpr std::size_t piece_bytes = std::size_t{256} << 10;

/// The CRC-32 of a file's metadata and tensors, whatever their layout. Give it the tensors in order of name,
/// each as `begin` and then `add` for its bytes.
class checksum {
public:
    explicit checksum(const metadata& meta) {
        add_field(std::to_string(meta.size() - meta.count(checksum_key)));
        for (const auto& [key, value] : meta) {
            if (key == checksum_key) continue;
            add_field(key);
            add_field(value);
        }
    }

    void begin(const tensor_header& tensor) {
        add_field(tensor.name);
        add_field(name_of(tensor.type));
        add_field(joined_extents(tensor));
        add_length(byte_count(tensor).value());
    }

    void add(std::span<const std::byte> bytes) {
        // zlib takes a null pointer as a request to start again.
        if (!bytes.empty())
            crc_ = ::crc32_z(crc_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    }

    /// The text has a fixed length, so a header can be sized before the checksum is known.
    std::string text() const {
        char text[32];
        std::snprintf(text, sizeof text, "crc32:%08lx", crc_);
        return text;
    }

private:
    void add_length(std::uint64_t length) { add(std::as_bytes(std::span(&length, 1))); }

    void add_field(std::string_view text) {
        add_length(text.size());
        add(std::as_bytes(std::span(text)));
    }

    unsigned long crc_ = 0;
};

}  // namespace xloss::detail::safetensors
