#pragma once

#include <cstdint>

namespace xloss {

/// What an input holds.
enum class kind : std::uint8_t {
    real,    ///< a real number an element
    logits,  ///< unnormalised log-probabilities
    probs,   ///< probabilities, checked to lie in [0, 1]
    label,   ///< one integer class a row
    row,     ///< one real number a row
};

namespace detail {

/// How often a value varies. `absent` marks an option that was not given, and `rejected` a formula that has
/// had its compile error, so that nothing built on it reports another.
enum class level : std::uint8_t { absent, row, element, rejected };

/// All that the type system knows of a formula's value.
struct form {
    level varies = level::row;
    kind holds = kind::real;

    constexpr bool per_element() const { return varies == level::element; }
    constexpr kind scores() const {
        return holds == kind::logits || holds == kind::probs ? holds : kind::real;
    }
};

/// The kind of a sum or a choice: scores keep their kind unless they meet the other kind.
constexpr kind mixed(form a, form b) {
    if (a.scores() == kind::real) return b.scores();
    return b.scores() == kind::real || b.scores() == a.scores() ? a.scores() : kind::real;
}

/// The kind of `a` times `factor`: scores keep their kind if the whole row has one factor.
constexpr kind times_factor(form a, form factor) { return factor.per_element() ? kind::real : a.scores(); }

/// `found` if it is `wanted`, and no kind otherwise.
constexpr kind only(kind wanted, kind found) { return found == wanted ? wanted : kind::real; }

}  // namespace detail
}  // namespace xloss
