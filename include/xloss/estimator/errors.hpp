#pragma once

#include <cstddef>
#include <exception>
#include <stdexcept>
#include <string>
#include <system_error>

#include <boost/mp11/algorithm.hpp>

#include <xloss/storage/damaged_file.hpp>

namespace xloss {

/// Training met a loss, a gradient or a weight that is infinite or NaN. It names the step.
/// It is exported, as `damaged_file` is.
struct [[gnu::visibility("default")]] non_finite_error : std::runtime_error {
    using runtime_error::runtime_error;
};

namespace detail {

/// Calls `visit` with the exception, if there is one.
void inspect(const std::exception_ptr& caught, const auto& visit) {
    try {
        if (caught) std::rethrow_exception(caught);
    } catch (const std::exception& error) {
        visit(error);
    } catch (...) {
        visit(std::runtime_error("xloss: something that is no std::exception was thrown"));
    }
}

inline std::string message_of(const std::exception_ptr& caught) {
    std::string message;
    inspect(caught, [&](const std::exception& error) { message = error.what(); });
    return message;
}

/// What one process needs, besides the message, to throw the exception that another has caught.
class error_kind {
public:
    explicit error_kind(const std::exception_ptr& caught) {
        inspect(caught, [&](const std::exception& error) {
            boost::mp11::mp_for_each<boost::mp11::mp_iota<boost::mp11::mp_size<types>>>([&](auto i) {
                if (dynamic_cast<const boost::mp11::mp_at_c<types, i>*>(&error)) type_ = i;
            });
            if (const auto* of_system = dynamic_cast<const std::system_error*>(&error))
                errno_ = of_system->code().value();
        });
    }

    [[noreturn]] void raise(std::string message) const {
        if (errno_ != 0) {
            const std::error_code code(errno_, std::generic_category());
            const std::string cause = ": " + code.message();  // which the constructor adds again
            if (message.ends_with(cause)) message.resize(message.size() - cause.size());
            throw std::system_error(code, message);
        }
        std::rethrow_exception(boost::mp11::mp_with_index<boost::mp11::mp_size<types>>(
            type_, [&](auto i) { return std::make_exception_ptr(boost::mp11::mp_at_c<types, i>(message)); }));
    }

private:
    using types =
        boost::mp11::mp_list<std::runtime_error, std::invalid_argument, damaged_file, non_finite_error>;

    std::size_t type_ = 0;
    int errno_ = 0;
};

}  // namespace detail
}  // namespace xloss
