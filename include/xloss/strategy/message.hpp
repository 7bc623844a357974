#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string_view>

#include <xloss/support/fail.hpp>
#include <xloss/support/hash.hpp>
#include <xloss/support/isa.hpp>

// Each message says which collective it belongs to. Replicas that are out of step therefore get an error, and
// not each other's bytes.

namespace xloss::detail {

template <class T>
constexpr std::uint64_t hash_type_name() {
    return hash_text(__PRETTY_FUNCTION__);
}

/// Identifies a type by its name and size. Unlike an address, that is the same in every shared library and
/// every process of a program.
template <class T>
inline constexpr std::uint64_t type_id = hash_step(hash_type_name<T>(), sizeof(T));

/// Identifies a call of a collective.
struct collective {
    const char* name;         ///< for errors
    std::uint64_t signature;  ///< a hash of the types and sizes on which the replicas must agree

    /// Throws unless `other`, the call of another replica or rank, matches this one.
    void require_match(const char* party, std::size_t self, const collective& other,
                       std::size_t sender) const {
        if (signature == other.signature) return;
        fail<std::logic_error>(party, ' ', self, " is in ", name, " while ", party, ' ', sender, " is in ",
                               other.name,
                               std::string_view(name) == other.name ? " of another type or size" : "",
                               ": every replica must make the same collective calls in the same order");
    }
};

inline constexpr std::size_t max_payload = 1024;

std::span<std::byte> bytes_of(auto& value) { return std::as_writable_bytes(std::span(&value, 1)); }

/// Like `memcpy`, but an empty span may be null.
inline void copy_bytes(std::span<const std::byte> from, std::byte* to) {
    if (!from.empty()) std::memcpy(to, from.data(), from.size());
}

/// Up to `max_payload` bytes on their way to another process.
struct message {
    static constexpr std::size_t header_size = 64;

    std::uint64_t sender = ~std::uint64_t{0};  ///< no rank, until the message has been sent
    std::uint64_t signature = 0;
    std::array<char, header_size - 2 * sizeof(std::uint64_t)> name{};
    alignas(std::max_align_t) std::array<std::byte, max_payload> payload{};

    XLOSS_PER_ISA message() = default;
    XLOSS_PER_ISA message(std::size_t rank, const collective& call, std::span<const std::byte> bytes)
        : sender(rank), signature(call.signature) {
        std::string_view(call.name).copy(name.data(), name.size() - 1);
        copy_bytes(bytes, payload.data());
    }

    /// Throws unless this message belongs to the `call` that rank `self` is in.
    void require_part_of(const collective& call, std::size_t self) const {
        call.require_match("rank", self, {name.data(), signature}, sender);
    }
};

static_assert(sizeof(message) == message::header_size + max_payload);

}  // namespace xloss::detail
