#pragma once

#include <initializer_list>
#include <sstream>
#include <stdexcept>

#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// A reference to anything that streams. With it, one function builds every message.
class message_part {
public:
    template <class T>
    explicit message_part(const T& value) : value_(&value), write_(write<T>) {}
    explicit message_part(const char* text) : value_(text), write_(write_text) {}

    void write_to(std::ostream& stream) const { write_(stream, value_); }

private:
    template <class T>
    XLOSS_PER_ISA static void write(std::ostream& stream, const void* value) {
        stream << *static_cast<const T*>(value);
    }
    static void write_text(std::ostream& stream, const void* text) {
        stream << static_cast<const char*>(text);
    }

    const void* value_;
    void (*write_)(std::ostream&, const void*);
};

template <class Error>
XLOSS_PER_ISA [[noreturn, gnu::cold, gnu::noinline]] void throw_message(
    std::initializer_list<message_part> parts) {
    std::ostringstream message;
    message.precision(9);  // enough to tell a float just above 1 from 1
    message << "xloss: ";
    for (const message_part& part : parts) part.write_to(message);
    throw Error(message.str());
}

/// Throws an `Error` whose message is "xloss: " and then the parts, streamed.
template <class Error = std::invalid_argument, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
    throw_message<Error>({message_part(parts)...});
}

}  // namespace xloss::detail
