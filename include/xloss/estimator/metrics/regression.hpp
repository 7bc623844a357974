#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <tuple>
#include <vector>

#include <xloss/estimator/metrics/scored_rows.hpp>

namespace xloss::detail::XLOSS_ISA {

/// A column's weighted squared error, and the mean and the squared deviations of its targets. They are added
/// by the pairwise update of Chan, Golub and LeVeque, so a large mean does not cancel the variance.
struct column_error {
    double weight = 0, mean = 0, deviations = 0, error = 0;

    void operator+=(const column_error& other) {
        if (other.weight == 0) return;
        const double shift = other.mean - mean, share = other.weight / (weight + other.weight);
        *this = {weight + other.weight, mean + shift * share,
                 deviations + other.deviations + shift * shift * weight * share, error + other.error};
    }

    /// Constant targets give 1 if they are predicted exactly and 0 otherwise, as in scikit-learn.
    double explained() const {
        return deviations == 0 && !std::isnan(error) ? error == 0 : 1 - error / deviations;
    }
};

struct regression_error {
    enum { root_mean_square, determination } reported;
    std::vector<column_error> columns{};

    auto fields() { return std::tie(columns); }
    void operator+=(const regression_error& other) { add_columns(columns, other.columns); }

    void add(const scored_rows& rows) {
        rows.for_each([&](const scored_rows::row& r) {
            const bool by_column = reported == determination;
            fix_width(columns, by_column ? rows.width : 1);
            for (std::size_t c = 0; c < rows.width; ++c) {
                const double error = r.scores[c] - r.targets[c];
                columns[by_column ? c : 0] += {r.weight, r.targets[c], 0, r.weight * error * error};
            }
        });
    }

    double value() const {
        if (columns.empty()) return std::numeric_limits<double>::quiet_NaN();
        double sum = 0;
        for (const column_error& each : columns)
            sum += reported == determination ? each.explained() : each.error / each.weight;
        const double mean = sum / static_cast<double>(columns.size());
        return reported == determination ? mean : std::sqrt(mean);
    }
};

}  // namespace xloss::detail::XLOSS_ISA

namespace xloss::XLOSS_ISA {

/// The metric "rmse": the root of the weighted mean squared error over all elements.
template <detail::scores_input Targets = std::decay_t<decltype(truth)>,
          detail::scores_input Scores = std::decay_t<decltype(pred)>>
auto rmse(const Targets& /*targets*/ = truth, const Scores& /*scores*/ = pred) {
    return detail::make_row_metric<Targets, Scores>(
        "rmse", detail::regression_error{detail::regression_error::root_mean_square});
}

/// The metric "r2": the coefficient of determination of each column, averaged.
template <detail::scores_input Targets = std::decay_t<decltype(truth)>,
          detail::scores_input Scores = std::decay_t<decltype(pred)>>
auto r2(const Targets& /*targets*/ = truth, const Scores& /*scores*/ = pred) {
    return detail::make_row_metric<Targets, Scores>(
        "r2", detail::regression_error{detail::regression_error::determination});
}

}  // namespace xloss::XLOSS_ISA
