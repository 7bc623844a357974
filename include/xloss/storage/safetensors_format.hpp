#pragma once

#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <span>
#include <string>
#include <string_view>

#include <xloss/storage/stored_tensor.hpp>

// What the writer and the reader agree on. docs/files.md describes it.
namespace xloss::detail::safetensors {

inline constexpr char metadata_key[] = "__metadata__";
inline constexpr char format_key[] = "xloss.format";
inline constexpr char checksum_key[] = "xloss.checksum";
inline constexpr std::uint64_t format = 1;

inline constexpr std::size_t max_header_bytes = 100'000'000;
inline constexpr std::size_t max_axes = 64;

/// How our JSON ends. A program that saves the file again may pass the metadata on, but not this tab.
inline constexpr std::string_view signature = "\t}";

/// Tensors pass through the checksum in pieces of this size, which stay in the cache.
inline constexpr std::size_t piece_bytes = std::size_t{256} << 10;

/// The CRC-32 of what a file means, whatever its layout. Give it the tensors in order of name, each as
/// `begin` and then `add` for its bytes.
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

    /// Always of the same length.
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
