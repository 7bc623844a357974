#pragma once

#include <map>
#include <stdexcept>
#include <string>

#include <xloss/storage/utf8.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/list_names.hpp>

namespace xloss {

/// Losses and metrics by name.
class named_values : public std::map<std::string, double> {
public:
    using map::map;

    /// Throws if there is no such value, and lists those that there are.
    double at(const std::string& name) const {
        const auto found = find(name);
        if (found == end())
            detail::fail<std::out_of_range>("there is no value \"", name, "\". There are: ", names());
        return found->second;
    }

    /// As `at`: unlike a map's, it does not make a misspelt name 0.
    double operator[](const std::string& name) const { return at(name); }

    std::string names() const { return detail::list_names(*this, &value_type::first); }
};

namespace detail {

/// Adds a value. Throws if its name is taken, or could not be saved.
inline double& add_value(named_values& values, const std::string& name) {
    check_utf8("the name", name);
    const auto [place, is_new] = values.emplace(name, 0);
    if (!is_new || name.empty()) {
        fail("the name \"", name, "\" is empty or taken: give each phase, head and metric a name of its own");
    }
    return place->second;
}

}  // namespace detail
}  // namespace xloss
