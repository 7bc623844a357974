#pragma once

#include <cstddef>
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

/// Reports that two replicas, or two ranks, have sent messages of different types.
[[noreturn]] inline void fail_out_of_step(const char* party, std::size_t self, std::string_view mine,
                                          std::size_t other, std::string_view theirs) {
    fail<std::logic_error>(party, ' ', self, " is in ", mine, " while ", party, ' ', other, " is in ", theirs,
                           mine == theirs ? " of another type" : "",
                           ": every replica must make the same collective calls in the same order");
}

}  // namespace xloss::detail
