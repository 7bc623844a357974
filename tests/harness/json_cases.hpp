#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <fstream>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "catch.hpp"
#include "run.hpp"

// Reading the reference cases of tests/data, and comparing with their numbers.

namespace harness {

using nlohmann::json;

inline json cases_in(const std::string& file) {
    return json::parse(std::ifstream(XLOSS_TEST_DATA "/" + file));
}

inline std::string without_spaces(std::string text) {
    std::erase(text, ' ');
    return text;
}

/// The one of `all` whose `text` is that of a formula, spaces aside.
const auto& with_text(const auto& all, const std::string& formula) {
    const auto found = std::find_if(all.begin(), all.end(), [&](const auto& each) {
        return without_spaces(each.text) == without_spaces(formula);
    });
    REQUIRE(found != all.end());
    return *found;
}

template <class T>
std::vector<T> flat(const json& numbers) {
    if (numbers.is_string()) return {static_cast<T>(std::stod(numbers.get<std::string>()))};
    if (!numbers.is_array()) return {numbers.is_boolean() ? T(numbers.get<bool>()) : numbers.get<T>()};
    std::vector<T> all;
    for (const json& part : numbers) {
        for (const T x : flat<T>(part)) all.push_back(x);
    }
    return all;
}

inline xloss::shape shape_of(const json& numbers) {
    xloss::shape lengths;
    for (const json* axis = &numbers; axis->is_array(); axis = &axis->front())
        lengths.push_back(axis->size());
    return lengths;
}

struct tolerance {
    double relative;
    bool to_each;  ///< or to the largest in the array
};

template <class T>
void check_close(const std::vector<T>& found, const json& numbers, tolerance allowed) {
    const std::vector<double> expected = flat<double>(numbers);
    REQUIRE(found.size() == expected.size());
    double largest = 0;
    for (const double x : expected) largest = std::max(largest, std::abs(x));
    for (std::size_t i = 0; i < found.size(); ++i) {
        const auto x = static_cast<double>(found[i]);
        const double margin = allowed.relative * (allowed.to_each ? std::abs(expected[i]) : largest);
        if (std::isfinite(expected[i]) ? std::abs(x - expected[i]) <= margin : same_bits(x, expected[i]))
            continue;
        FAIL_CHECK("element " << i << " is " << x << " and not " << expected[i]);
    }
}

template <class T>
inline constexpr tolerance of_largest{sizeof(T) == sizeof(float) ? 2e-5 : 1e-9, false};

}  // namespace harness
