#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <type_traits>

#include <xloss/support/fail.hpp>

namespace xloss::detail {

inline constexpr std::size_t max_message_size = 1024;

/// A value small and plain enough for replicas to exchange by copying.
template <class T>
concept small_message = std::is_trivially_copyable_v<T> && sizeof(T) <= max_message_size &&
                        alignof(T) <= alignof(std::max_align_t);

template <class T>
constexpr std::uint64_t hash_type_name() {
    std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
    for (const char c : std::string_view(__PRETTY_FUNCTION__)) {
        hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
    }
    return hash;
}

/// Identifies a type by its name and size. Unlike an address, that is the same in every shared library and
/// every process of a program.
template <class T>
inline constexpr std::uint64_t type_id = hash_type_name<T>() + sizeof(T);

/// Reports that two replicas, or two ranks, have sent messages of different types.
[[noreturn]] inline void fail_out_of_step(const char* party, std::size_t self, std::string_view mine,
                                          std::size_t other, std::string_view theirs) {
    fail<std::logic_error>(party, ' ', self, " is in ", mine, " while ", party, ' ', other, " is in ", theirs,
                           mine == theirs ? " of another type" : "",
                           ": every replica must make the same collective calls in the same order");
}

}  // namespace xloss::detail
