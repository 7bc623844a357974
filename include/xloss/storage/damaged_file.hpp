#pragma once

#include <filesystem>
#include <stdexcept>

#include <xloss/support/fail.hpp>

namespace xloss {

/// A file is truncated, malformed or absurd in size, or fails its checksum. Trying again will not help.
/// A file that is missing, forbidden or of a later format is not damaged.
/// It is exported, so that it can be caught across shared libraries, even under `-fvisibility=hidden`.
class [[gnu::visibility("default")]] damaged_file : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

namespace detail {

template <class... Parts>
[[noreturn]] void fail_damaged(const std::filesystem::path& path, const Parts&... cause) {
    fail<damaged_file>(path, " is damaged: ", cause...);
}

}  // namespace detail
}  // namespace xloss
