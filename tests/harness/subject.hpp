#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "bounds.hpp"
#include "call.hpp"
#include "domain.hpp"
#include "exact.hpp"

namespace harness {

using textbook::exact;

/// An input of a formula, and the numbers that it may hold.
struct role {
    template <class Named>
    role(xloss::node<Named> /*input*/, const domain& from)
        : name(Named::text), holds(Named::holds), per_element(Named::per_element), numbers(&from) {}

    std::string_view name;
    xloss::kind holds;
    bool per_element;
    const domain* numbers;

    bool is_label() const { return holds == xloss::kind::label; }
};

/// A formula compiled with the gradients of some inputs, in both precisions.
struct kernel {
    std::vector<std::string_view> gradients;
    std::tuple<std::function<double(const call<float>&)>, std::function<double(const call<double>&)>> calls;

    template <class T>
    double operator()(const call<T>& c) const {
        return std::get<std::function<double(const call<T>&)>>(calls)(c);
    }
};

/// A formula under test. Every sweep runs on every subject.
struct subject {
    std::string text;
    std::vector<role> inputs;
    const bound* accuracy;
    std::function<exact(const std::vector<exact>&)> reference;  ///< takes the inputs in order

    kernel full{};                ///< with all gradients, for any reduction and strategy
    std::vector<kernel> fewer{};  ///< with fewer gradients, for bare calls on one device
    std::size_t narrowest = 1;
    bool reads_all = true;  ///< whether a NaN in any element reaches the value

    bool takes_softmax() const {
        return std::any_of(inputs.begin(), inputs.end(),
                           [](const role& r) { return r.numbers->rule == domain::pattern::softmax; });
    }
    std::size_t least_width() const { return std::max<std::size_t>(narrowest, takes_softmax() ? 2 : 1); }
};

inline std::vector<subject>& subjects() {
    static std::vector<subject> all;
    return all;
}

/// The subject with this text, spaces aside. Throws if there is none.
inline const subject& subject_named(std::string text) {
    std::erase(text, ' ');
    for (const subject& s : subjects()) {
        std::string name = s.text;
        std::erase(name, ' ');
        if (name == text) return s;
    }
    xloss::detail::fail("no test enrols the formula ", text);
}

}  // namespace harness
