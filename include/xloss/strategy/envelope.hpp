#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <new>
#include <string_view>

#include <xloss/strategy/message.hpp>

namespace xloss::detail {

/// A message on its way to another process. It says what it holds, so that ranks in different collectives
/// get an error and not each other's bytes.
class envelope {
public:
    static constexpr std::size_t header_size = 64;

    /// One that nobody has sent.
    envelope() = default;

    template <small_message T>
    envelope(std::size_t sender, std::string_view collective, const T& message)
        : sender_(sender), type_(type_id<T>) {
        collective.copy(collective_.data(), collective_.size() - 1);
        ::new (bytes_.data()) T(message);
    }

    bool is_from(std::size_t rank) const { return sender_ == rank; }

    /// Throws unless this holds the same type as `mine`.
    void check_against(const envelope& mine) const {
        if (type_ == mine.type_) return;
        fail_out_of_step("rank", mine.sender_, mine.collective_.data(), sender_, collective_.data());
    }

    template <small_message T>
    const T& open() const {
        return *std::launder(reinterpret_cast<const T*>(bytes_.data()));
    }

    bool operator==(const envelope&) const = default;

private:
    std::uint64_t sender_ = ~std::uint64_t{0};
    std::uint64_t type_ = 0;
    std::array<char, header_size - 2 * sizeof(std::uint64_t)> collective_{};
    alignas(std::max_align_t) std::array<std::byte, max_message_size> bytes_{};
};

static_assert(sizeof(envelope) == envelope::header_size + max_message_size);

}  // namespace xloss::detail
