#pragma once

#include <sstream>
#include <stdexcept>

namespace xloss::detail {

/// Throws an `Error` whose message is "xloss: " and then the parts, streamed.
template <class Error = std::invalid_argument, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
    std::ostringstream message;
    message.precision(9);  // enough to tell a float just above 1 from 1
    message << "xloss: ";
    (message << ... << parts);
    throw Error(message.str());
}

}  // namespace xloss::detail
