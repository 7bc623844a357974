#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <type_traits>
#include <utility>

#include <xloss/estimator/term.hpp>

namespace xloss {

/// A metric that is no mean of rows, such as an F1 score. Each replica starts from a copy, and calls
/// `add(batch, outputs, entry)` once for each example that it evaluates. The copies are then added.
template <class T>
concept accumulator = std::is_trivially_copyable_v<T> && !formula<T> && requires(T & total, const T& part) {
    total += part;
    { part.value() } -> std::convertible_to<double>;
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

template <class T>
concept any_metric = is_term<T> || is_named_accumulator<T>;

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
    } else {
        constexpr bool is_plain = std::is_trivially_copyable_v<Formula>;
        static_assert(
            is_plain,
            "a metric's accumulator is sent between processes as bytes, so it must be trivially copyable. "
            "Keep its counts in a std::array, not in a std::vector");
        static_assert(
            !is_plain,
            "a metric is a formula, a loss, or an accumulator with void add(const auto& batch, const auto& "
            "outputs, std::size_t entry), void operator+=(const T& other) and double value() const");
        return refused_term{{}, {}, bundle<>()};
    }
}

/// 1 where the label has the highest score, and otherwise 0. Classes that tie share the 1, so scores that are
/// all equal count as guessing.
constexpr auto top_score(const formula auto& labels, const formula auto& scores) {
    return let(labels, scores, [](auto y, auto x) {
        return where(at(x, y) == max(x), 1 / sum(where(x == max(x), 1, 0)), 0);
    });
}

/// The metric "accuracy", of `label` and `logits` unless others are given.
template <formula Labels = decltype(label), formula Scores = decltype(logits)>
auto accuracy(const Labels& labels = label, const Scores& scores = logits) {
    return metric("accuracy", top_score(labels, scores));
}

}  // namespace xloss::XLOSS_ISA
