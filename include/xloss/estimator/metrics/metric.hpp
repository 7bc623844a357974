#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include <xloss/estimator/named_values.hpp>
#include <xloss/estimator/term.hpp>

namespace xloss {

namespace detail {

/// Whether an object can travel between processes: as bytes, or as the members that `fields()` ties.
template <class T>
concept sendable = std::is_trivially_copyable_v<T> || requires(T& total) {
    std::tuple_size<decltype(total.fields())>::value;
};

template <class T>
concept metric_value = std::convertible_to<T, double> || std::same_as<T, named_values>;

}  // namespace detail

/// A metric that is no mean of rows. Copies of it get `add(batch, outputs, entry)` once for each example, and
/// are then added. `value()` is a number, or `named_values`. Unless it is trivially copyable, `fields()` ties
/// the members that `add` changes: plain data, vectors of that, strings or maps.
template <class T>
concept accumulator = detail::sendable<T> && !formula<T> && requires(T & total, const T& part) {
    total += part;
    { part.value() } -> detail::metric_value;
};

namespace detail {

template <accumulator Accumulator>
struct named_accumulator {
    std::string name;
    Accumulator empty;
};

template <class T>
inline constexpr bool is_named_accumulator = false;
template <class Accumulator>
inline constexpr bool is_named_accumulator<named_accumulator<Accumulator>> = true;

template <class Accumulator, class Batch, class Outputs>
concept adds_examples = requires(Accumulator& total, const Batch& batch, const Outputs& outputs) {
    total.add(batch, outputs, std::size_t{});
};

/// A built-in accumulator, which takes `scored_rows`. It reads its arguments as the term `inputs` would.
template <class Term, accumulator Accumulator>
struct row_metric {
    std::string name;
    Term inputs;
    Accumulator empty;
};

template <class T>
inline constexpr bool is_row_metric = false;
template <class Term, class Accumulator>
inline constexpr bool is_row_metric<row_metric<Term, Accumulator>> = true;

template <class T>
concept any_metric = is_term<T> || is_named_accumulator<T> || is_row_metric<T>;

}  // namespace detail

template <accumulator Accumulator>
detail::named_accumulator<Accumulator> metric(std::string name, const Accumulator& empty) {
    return {std::move(name), empty};
}

}  // namespace xloss

namespace xloss::XLOSS_ISA {

/// The weighted mean of a formula over all rows, or the value that a loss has on them as one batch. It takes
/// arguments as `head` does.
template <class Formula, class... Keys, class... Values>
requires(!accumulator<Formula>) auto metric(std::string name, const Formula& of_row,
                                            argument<Keys, Values>... options) {
    using namespace detail;
    constexpr bool is_loss =
        formula<Formula> || is_term<Formula> || made_loss<Formula> || one_of<Formula, refused_loss>;
    if constexpr (is_loss) {
        return make_term<reduction::SUM_OVER_GLOBAL_WEIGHT>(std::move(name), of_row, std::move(options)...);
    } else if constexpr (is_row_metric<Formula>) {
        static_assert((is_batch_key<Keys>::value && ...),
                      "this metric takes other names for its inputs, and weight, mask, ignore_label, "
                      "example_axes and class_axis. It takes no other argument");
        auto inputs = metric(name, of_row.inputs, std::move(options)...);
        return row_metric<decltype(inputs), decltype(of_row.empty)>{inputs.name, inputs, of_row.empty};
    } else {
        constexpr bool can_travel = sendable<Formula>;
        static_assert(can_travel,
                      "a metric's accumulator is sent between processes, so one that holds a vector must "
                      "name the members "
                      "that add changes: auto fields() { return std::tie(counts, total); }");
        static_assert(
            !can_travel,
            "a metric is a formula, a loss, or an accumulator with void add(const auto& batch, const auto& "
            "outputs, std::size_t entry), void operator+=(const T& other) and double value() const");
        return refused_term{{}, {}, bundle<>()};
    }
}

}  // namespace xloss::XLOSS_ISA
