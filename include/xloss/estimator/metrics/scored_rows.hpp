#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <xloss/estimator/context.hpp>
#include <xloss/estimator/metrics/metric.hpp>
#include <xloss/loss/check_gradient.hpp>

// What the built-in accumulators share. They see each live row with its weight, so weights, masks, ignored
// labels and padding mean to them what they mean to a formula.

namespace xloss::detail::XLOSS_ISA {

/// Stands where a term has its formula, and only names two inputs.
struct targets_and_scores {};

template <class T>
concept scores_input = is_input<T> && key_name<mp::mp_first<T>>
.per_element();

template <class T>
concept targets_input = scores_input<T> ||(is_input<T>&& label_key<mp::mp_first<T>>);

template <targets_input Targets, scores_input Scores, accumulator Accumulator>
auto make_row_metric(const std::string& name, Accumulator empty) {
    using term =
        loss_term<node<targets_and_scores, Targets, Scores>, reduction::SUM_OVER_GLOBAL_WEIGHT, bundle<>>;
    return row_metric<term, Accumulator>{name, {name, {}, bundle<>()}, std::move(empty)};
}

/// A micro-batch's targets and scores, in double and with their columns last.
class scored_rows {
public:
    /// One row, with its weight, which is positive.
    struct row {
        double weight;
        std::span<const double> scores, targets;  ///< a label is one target

        std::size_t label() const { return static_cast<std::size_t>(targets[0]); }
        bool has_nan() const {
            const auto is_nan = [](double x) { return std::isnan(x); };
            return std::any_of(scores.begin(), scores.end(), is_nan) ||
                   std::any_of(targets.begin(), targets.end(), is_nan);
        }
    };

    template <class Term, any_bundle Batch, any_bundle Outputs>
    scored_rows(const Term& term, const batch_part& part, const Batch& batch, const Outputs& outputs)
        : name_(term.name) {
        using wires = wiring<Term, Batch, Outputs>;
        using targets_key = mp::mp_first<mp::mp_second<typename Term::formula_type>>;
        using scores_key = mp::mp_first<mp::mp_third<typename Term::formula_type>>;
        const auto option = [&]<class Key>(Key) -> std::optional<std::int64_t> {
            if constexpr (listed_in<Key, typename wires::keys>)
                return wires::template find<Key>(term, batch, &outputs);
            return std::nullopt;
        };
        const auto read = [&]<class Key>(Key) {
            // Only the arrays that have columns move their class axis.
            using as = mp::mp_if_c<input_key<Key> && !label_key<Key>, Key, named<"", kind::row>>;
            const auto given = keyword<as>{} = wires::template find<Key>(term, batch, &outputs);
            tensor<double> copy = std::get<0>(in_double(given, option(key::class_axis{}))).value;
            check_entries("the batch or forward", Key::text, shape_of(copy), part.size());
            return copy;
        };
        are_logits = scores_key::holds == kind::logits;
        has_labels = label_key<targets_key>;
        scores_ = read(scores_key{});
        targets_ = read(targets_key{});
        find_rows(option(key::example_axes{}).value_or(1), part);
        if constexpr (listed_in<key::mask, typename wires::keys>) weigh(read(key::mask{}), true);
        if constexpr (listed_in<key::weight, typename wires::keys>) weigh(read(key::weight{}), false);
        if (has_labels) check_labels(option(key::ignore_label{}));
    }

    bool are_logits, has_labels;
    std::size_t width = 1;

    /// Calls `visit` with each row that counts.
    void for_each(std::invocable<row> auto visit) const {
        const std::size_t targets = has_labels ? 1 : width;
        for (std::size_t r = 0; r < weights_.size(); ++r) {
            if (weights_[r] != 0)
                visit(row{weights_[r],
                          {scores_.data() + r * width, width},
                          {targets_.data() + r * targets, targets}});
        }
    }

    [[noreturn]] void refuse(const auto&... why) const { fail("the metric \"", name_, "\" ", why...); }

private:
    void find_rows(std::int64_t row_axes, const batch_part& part) {
        const shape whole = shape_of(scores_), of_targets = shape_of(targets_);
        const auto rank = static_cast<std::int64_t>(whole.rank());
        leading_ = whole.first(static_cast<std::size_t>(std::clamp<std::int64_t>(rank - row_axes, 1, rank)));
        for (std::size_t axis = leading_.rank(); axis < whole.rank(); ++axis) width *= whole[axis];
        if (has_labels ? of_targets != leading_ : !shapes_agree(of_targets, whole, true))
            refuse("has targets of shape ", of_targets, " for scores of shape ", whole);
        if (width < (has_labels ? 2 : 1))
            refuse("has too few classes in scores of shape ", whole, ". For one score a row, give it truth");
        weights_.assign(leading_.count(), 0);
        std::fill_n(weights_.begin(), weights_.size() / part.size() * (part.size() - part.padding()), 1);
    }

    void weigh(const tensor<double>& factors, bool is_mask) {
        const shape found = shape_of(factors);
        if (found.rank() > leading_.rank() || found != leading_.first(found.rank()))
            refuse("has a ", is_mask ? "mask" : "weight", " of shape ", found, " for rows of shape ",
                   leading_);
        for (std::size_t r = 0; r < weights_.size(); ++r) {
            if (weights_[r] == 0) continue;
            const double factor = factors.data()[r / (weights_.size() / factors.size())];
            weights_[r] = is_mask ? factor != 0 : factor;
            if (!(weights_[r] >= 0 && std::isfinite(weights_[r])))
                refuse("has the weight ", factor, ", but a weight must be finite and not negative");
        }
    }

    void check_labels(std::optional<std::int64_t> ignored) {
        for (std::size_t r = 0; r < weights_.size(); ++r) {
            const double given = targets_.data()[r];
            if (ignored && given == static_cast<double>(*ignored)) weights_[r] = 0;
            if (weights_[r] == 0 ||
                (given >= 0 && given < static_cast<double>(width) && given == std::trunc(given)))
                continue;
            refuse("has the label ", given, ", but the classes are 0 to ", width - 1,
                   ". To leave such rows out, give it ignore_label");
        }
    }

    const std::string& name_;
    tensor<double> targets_, scores_;
    shape leading_;
    std::vector<double> weights_;  // by row
};

/// Gives totals that are kept by column their width, the first time. Throws if that changes.
template <class Total>
void fix_width(std::vector<Total>& columns, std::size_t width) {
    if (columns.empty()) columns.resize(width);
    if (columns.size() != width)
        fail("a metric needs rows of one width, but has had both ", columns.size(), " and ", width);
}

template <class Total>
void add_columns(std::vector<Total>& columns, const std::vector<Total>& others) {
    if (!others.empty()) fix_width(columns, others.size());
    for (std::size_t c = 0; c < others.size(); ++c) columns[c] += others[c];
}

}  // namespace xloss::detail::XLOSS_ISA
