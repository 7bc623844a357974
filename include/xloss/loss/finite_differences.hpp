#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <functional>
#include <limits>
#include <ostream>
#include <string_view>
#include <vector>

#include <xloss/array/tensor.hpp>
#include <xloss/support/isa.hpp>

// The numerical half of `check_gradient`, which knows nothing of formulas.

namespace xloss {

/// The element at which a formula's gradient is furthest from its finite difference.
struct gradient_report {
    std::string_view input;
    std::size_t row = 0, column = 0;
    double analytic = 0, numeric = 0;

    /// Their difference, relative to the largest of them and a thousandth of max(1, the row's loss).
    double error = 0;

    bool is_hessian = false;  ///< whether those are of the gradient's own derivative

    XLOSS_PER_ISA bool passed(double tolerance = 1e-5) const { return error <= tolerance; }

    friend std::ostream& operator<<(std::ostream& stream, const gradient_report& r) {
        return stream << "worst at " << r.input << '[' << r.row << ", " << r.column
                      << (r.is_hessian ? "]: Hessian " : "]: gradient ") << r.analytic
                      << ", finite difference " << r.numeric << ", relative error " << r.error;
    }
};

}  // namespace xloss

namespace xloss::detail::XLOSS_ISA {

/// Compares the gradient by one input with central differences. Rows are independent, so one call moves a
/// column in all of them.
///
/// At a kink, a jump or a pole no difference equals the gradient. An element that fails is therefore tried
/// again a little to each side: a wrong derivative is wrong there too, and a right one is not.
///
/// It is a template so that a file which checks nothing does not compile it.
template <std::same_as<tensor<double>> Tensor>
struct gradient_check {
    std::string_view name;
    Tensor& x;
    bool is_probability;
    bool may_be_discrete;  ///< as a flag is in `where(flag != 0, flag * y, 0)`, whose gradient at 0 nobody
                           ///< needs
    std::function<Tensor()> values;
    std::function<Tensor(Tensor&)> values_and_gradient;
    std::size_t whole_width = 0;   ///< the width of x, if the calls give one value for the whole batch
    std::size_t hessian_rows = 0;  ///< if the "values" are gradients, and the "gradient" their Hessian

    void run(gradient_report& worst) const {
        const evaluation centre = evaluate();
        const std::size_t rows = hessian_rows != 0 ? hessian_rows : centre.values.size(),
                          columns = rows == 0 ? 0 : x.size() / rows;
        for (std::size_t column = 0; column < columns; ++column) {
            std::vector<sample> samples = sample_column(column, columns, centre);
            if (std::any_of(samples.begin(), samples.end(),
                            [](const sample& s) { return s.error() > noise; })) {
                const auto below = sample_beside(column, columns, -1),
                           above = sample_beside(column, columns, 1);
                for (std::size_t row = 0; row < rows; ++row)
                    samples[row] = verdict(below[row], samples[row], above[row]);
            }
            for (std::size_t row = 0; row < rows; ++row) {
                const sample& s = samples[row];
                const std::size_t element = row * columns + column,
                                  width = whole_width == 0 ? columns : whole_width;
                if (s.error() > worst.error || worst.input.empty())
                    worst = {name,      element / width, element % width,  s.analytic,
                             s.central, s.error(),       hessian_rows != 0};
            }
        }
    }

private:
    // Distances are relative to max(|x|, 0.1). The step is the cube root of the machine epsilon. The offset
    // is far enough from a pole for that step, and no round number, so that it does not land on another kink.
    static constexpr double step = 6e-6, offset = 7.31e-3, noise = 1e-7;

    struct evaluation {
        Tensor values, gradient;
    };

    /// A row's loss at one element, with its gradient and its three difference quotients.
    struct sample {
        double value, analytic, central, backward, forward;

        bool is_finite() const { return std::isfinite(value) && std::isfinite(central); }
        double least_slope() const { return 1e-3 * std::max(1.0, std::abs(value)); }

        double error() const {
            const double relative = std::abs(analytic - central) /
                                    std::max({std::abs(analytic), std::abs(central), least_slope()});
            return std::isnan(relative) ? std::numeric_limits<double>::infinity() : relative;
        }
    };

    evaluation evaluate() const {
        evaluation result{{}, x};
        result.values = values_and_gradient(result.gradient);
        return result;
    }

    /// An infinity stays where it is, and a probability in [0, 1].
    double moved(double from, double distance) const {
        const double to = std::isfinite(from) ? from + distance * std::max(std::abs(from), 0.1) : from;
        return is_probability ? std::clamp(to, 0.0, 1.0) : to;
    }

    /// What `call` returns while a column is moved.
    template <class Call>
    std::invoke_result_t<Call> with_moved(std::size_t column, std::size_t columns, double distance,
                                          Call call) const {
        std::vector<double> original;
        for (std::size_t i = column; i < x.size(); i += columns) {
            original.push_back(x.data()[i]);
            x.data()[i] = moved(x.data()[i], distance);
        }
        auto result = call();
        for (std::size_t row = 0; row < original.size(); ++row)
            x.data()[row * columns + column] = original[row];
        return result;
    }

    std::vector<sample> sample_column(std::size_t column, std::size_t columns,
                                      const evaluation& centre) const {
        const Tensor below = with_moved(column, columns, -step, values),
                     above = with_moved(column, columns, step, values);
        const auto slope = [](double rise, double run) { return rise == 0 ? 0 : rise / run; };
        std::vector<sample> samples;
        for (std::size_t row = 0, i = column; i < x.size(); ++row, i += columns) {
            const double at = x.data()[i], left = moved(at, -step), right = moved(at, step);
            const std::size_t k = hessian_rows != 0 ? i : row;
            const double low = below.data()[k], value = centre.values.data()[k], high = above.data()[k];
            samples.push_back({value, centre.gradient.data()[i], slope(high - low, right - left),
                               slope(value - low, at - left), slope(high - value, right - at)});
        }
        return samples;
    }

    /// A side on which a probability has no room gets a sample that is not finite.
    std::vector<sample> sample_beside(std::size_t column, std::size_t columns, double side) const {
        auto samples = with_moved(column, columns, side * offset,
                                  [&] { return sample_column(column, columns, evaluate()); });
        for (std::size_t row = 0; is_probability && row < samples.size(); ++row) {
            const double to = moved(x.data()[row * columns + column], side * offset);
            if (to == 0 || to == 1) samples[row].value = std::numeric_limits<double>::quiet_NaN();
        }
        return samples;
    }

    /// The sample that speaks for an element: its own, or the worse of those beside it.
    sample verdict(const sample& below, const sample& centre, const sample& above) const {
        if (std::isnan(centre.value) || std::isnan(centre.analytic)) return centre;
        if (!below.is_finite() && !above.is_finite()) return centre;
        const bool both_sides = below.is_finite() && above.is_finite();
        const sample& beside =
            !above.is_finite() || (both_sides && below.error() > above.error()) ? below : above;
        if (beside.error() > centre.error() / 2) return centre;
        if (!both_sides || may_be_discrete) return beside;

        // Where the loss has a slope on each side, its gradient must lie between the two.
        const auto [low, high] = std::minmax(centre.backward, centre.forward);
        const double steepest =
            std::max({std::abs(below.central), std::abs(above.central), centre.least_slope()});
        const bool has_slopes = std::max(std::abs(low), std::abs(high)) <= 10 * steepest;
        const double slack = (high - low) / 100;
        return has_slopes && (centre.analytic < low - slack || centre.analytic > high + slack) ? centre
                                                                                               : beside;
    }
};

}  // namespace xloss::detail::XLOSS_ISA
