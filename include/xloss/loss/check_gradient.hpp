#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <limits>
#include <ostream>
#include <string_view>
#include <tuple>
#include <type_traits>

#include <xloss/loss/loss.hpp>

namespace xloss {

/// The element at which a formula's gradient is furthest from its finite difference.
struct gradient_report {
    std::string_view input;
    std::size_t row = 0, column = 0;
    double analytic = 0, numeric = 0;

    /// Their difference, relative to the largest of them and a thousandth of max(1, the row's loss).
    double error = 0;

    bool passed(double tolerance = 1e-5) const { return error <= tolerance; }

    friend std::ostream& operator<<(std::ostream& stream, const gradient_report& r) {
        return stream << "worst at " << r.input << '[' << r.row << ", " << r.column << "]: gradient "
                      << r.analytic << ", finite difference " << r.numeric << ", relative error " << r.error;
    }
};

}  // namespace xloss

namespace xloss::detail::XLOSS_ISA {

/// An argument of `check_gradient` as a call takes it, in a tuple: a real input becomes a copy in double.
template <class Arg>
auto in_double(Arg& arg) {
    using Key = key_of<Arg>;
    if constexpr (formula<Arg>) {
        return std::tuple<>{};
    } else if constexpr (requires {
                             requires input_key<Key> && !label_key<Key> && array<typename Arg::value_type>;
                         }) {
        auto source = stage_input(arg.value);
        tensor<double> copy = make_tensor<double>(source.shape());
        const auto elements = source.as_matrix(0);
        for (std::size_t i = 0; i < copy.size(); ++i) {
            element_t<typename Arg::value_type> element;
            std::memcpy(&element, elements.row(i), sizeof element);
            copy.data()[i] = static_cast<double>(element);
        }
        return std::tuple(argument<Key, tensor<double>>{std::move(copy)});
    } else {
        return std::tuple<Arg&>(arg);
    }
}

/// Checks one input. Rows are independent, so one pair of calls moves a column in all of them.
template <class Input, class F, class... Args>
void check_input(gradient_report& worst, const F& row_loss, Args&... args) {
    constexpr auto index = mp::mp_find<inputs_of<F>, Input>::value;
    constexpr bool is_probability = compiled<F, mp::mp_list<>>::value.offences[index] != none;
    const auto rows_of = make_loss<reduction::NONE>(row_loss);

    tensor<double>& x = value_of<Input>(args...);
    tensor<double> gradient = x;
    const tensor<double> point = x, values = rows_of(args..., grad(node<Input>{}) = gradient);
    const std::size_t rows = values.size(), columns = rows == 0 ? 0 : x.size() / rows;
    const auto moved = [&](std::size_t i, double direction) {
        const double from = point.data()[i], to = from + direction * 6e-6 * std::max(std::abs(from), 0.01);
        return is_probability ? std::clamp(to, 0.0, 1.0) : to;
    };
    const auto values_with = [&](std::size_t column, double direction) {
        for (std::size_t i = column; i < x.size(); i += columns) x.data()[i] = moved(i, direction);
        tensor<double> result = rows_of(args...);
        for (std::size_t i = column; i < x.size(); i += columns) x.data()[i] = point.data()[i];
        return result;
    };

    for (std::size_t column = 0; column < columns; ++column) {
        const tensor<double> above = values_with(column, 1), below = values_with(column, -1);
        for (std::size_t row = 0, i = column; row < rows; ++row, i += columns) {
            const double analytic = gradient.data()[i], rise = above.data()[row] - below.data()[row];
            const double numeric = rise == 0 ? 0 : rise / (moved(i, 1) - moved(i, -1));
            const double least = 1e-3 * std::max(1.0, std::abs(values.data()[row]));
            double error =
                std::abs(analytic - numeric) / std::max({std::abs(analytic), std::abs(numeric), least});
            if (std::isnan(error)) error = std::numeric_limits<double>::infinity();
            if (error > worst.error || worst.input.empty())
                worst = {Input::text, row, column, analytic, numeric, error};
        }
    }
}

template <class Input>
using is_checked_by_default = mp::mp_bool<!label_key<Input> && !one_of<Input, truth_key>>;

template <class Arg>
using is_formula = mp::mp_bool<formula<Arg>>;

}  // namespace xloss::detail::XLOSS_ISA

namespace xloss::XLOSS_ISA {

/// Compares a formula's gradient with central differences, in double, and reports the worst element. It takes
/// the arguments of a call, and checks every real input but `truth`; or those that stand bare among the
/// arguments: `check_gradient(f, truth, truth = y, pred = p)`. It costs two calls a column.
template <formula F, class... Args>
gradient_report check_gradient(const F& row_loss, Args&&... args) {
    using namespace detail;
    using named_inputs =
        mp::mp_transform<mp::mp_first, mp::mp_copy_if<mp::mp_list<std::remove_cvref_t<Args>...>, is_formula>>;
    using checked = mp::mp_if<mp::mp_empty<named_inputs>, mp::mp_copy_if<inputs_of<F>, is_checked_by_default>,
                              named_inputs>;
    static_assert(!mp::mp_empty<checked>::value,
                  "name the input to check: check_gradient(f, truth, truth = y)");

    gradient_report worst;
    auto copies = std::tuple_cat(in_double(args)...);
    std::apply(
        [&]<class... Copies>(Copies&... copy) {
            if constexpr (arguments_are_right<reduction::NONE, inputs_of<F>,
                                              std::remove_const_t<Copies>...>()) {
                mp::mp_for_each<checked>(
                    [&]<class Input>(Input) { check_input<Input>(worst, row_loss, copy...); });
            }
        },
        copies);
    return worst;
}

}  // namespace xloss::XLOSS_ISA
