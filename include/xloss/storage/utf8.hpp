#pragma once

#include <algorithm>
#include <string>

#include <nlohmann/json.hpp>
#include <xloss/support/fail.hpp>

namespace xloss::detail {

/// Text from a file or a user, fit for a message: quoted, escaped, valid UTF-8 and short.
inline std::string excerpt(const std::string& text) {
    constexpr std::size_t longest = 200;
    const nlohmann::json shown = text.size() > longest ? text.substr(0, longest) + "..." : text;
    return shown.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// Throws unless the text is UTF-8, which JSON and protobuf require. `what` names it in the error.
inline void check_utf8(const char* what, const std::string& text) {
    if (std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; })) return;
    try {
        nlohmann::json(text).dump();
    } catch (const nlohmann::json::type_error&) {
        fail(what, ' ', excerpt(text), " is not valid UTF-8, so it cannot be saved");
    }
}

}  // namespace xloss::detail
