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
    group,   ///< one real number a group of rows
    column,  ///< one real number a column
    scalar,  ///< one real number a call
};

namespace detail {

/// How often a value varies. `absent` marks an option that was not given, and `rejected` a formula that has
/// had its compile error, so that nothing built on it reports another.
enum class level : std::uint8_t { absent, row, element, rejected };

/// Which rows share one value: none, those of a group, or all. A `constant` depends on no input.
enum class grain : std::uint8_t { constant, batch, group, row };

constexpr bool has_columns(kind holds) { return holds <= kind::probs || holds == kind::column; }

constexpr grain grain_of(kind holds) {
    return holds <= kind::row ? grain::row : holds == kind::group ? grain::group : grain::batch;
}

/// All that the type system knows of a formula's value.
struct form {
    level varies = level::row;
    kind holds = kind::real;
    grain rows = grain::constant;
    bool reduces_groups = false, reduces_batch = false;  ///< whether any of its terms does
    bool reads_transcript = false;

    /// As a loss, what it has one number for. One that ends in a number for the batch gives that to every
    /// row.
    constexpr grain example() const { return rows == grain::group ? grain::group : grain::row; }

    /// Whether an example's loss depends on other examples.
    constexpr bool couples_examples() const {
        return reduces_batch || (reduces_groups && rows != grain::group);
    }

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
