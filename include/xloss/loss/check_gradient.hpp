#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>

#include <xloss/loss/finite_differences.hpp>
#include <xloss/loss/loss.hpp>
#include <xloss/support/float_environment.hpp>

namespace xloss::detail::XLOSS_ISA {

/// The key of `x` or of `hessian(x)`, where it stands bare among the arguments, and otherwise `void`.
template <class Arg>
struct bare_name : std::type_identity<void> {};
template <class Input>
struct bare_name<node<Input>> : std::type_identity<Input> {};
template <class Input>
struct bare_name<keyword<hessian_of<Input>>> : std::type_identity<hessian_of<Input>> {};

/// An argument of `check_gradient` as a call takes it, in a tuple. A real input becomes a copy in double,
/// with its classes last.
template <class Arg>
auto in_double(Arg& arg, [[maybe_unused]] std::optional<std::int64_t> class_axis) {
    using Key = key_of<Arg>;
    if constexpr (!std::is_void_v<typename bare_name<std::remove_const_t<Arg>>::type>) {
        return std::tuple<>{};
    } else if constexpr (one_of<Key, key::class_axis>) {
        return std::tuple(argument<Key, int>{-1});
    } else if constexpr (requires {
                             requires input_key<Key> && !label_key<Key> && array<typename Arg::value_type>;
                         }) {
        const auto source = stage_input(arg.value);
        const shape& whole = source.shape();
        const bool moves = class_axis && key_name<Key>.per_element();
        const std::size_t axis = moves ? class_axis_of(key_name<Key>, whole, *class_axis) : 0;
        tensor<double> copy = make_tensor<double>(moves ? with_axis_last(whole, axis) : whole);

        const std::size_t width = moves ? whole[axis] : 1;
        const auto elements = std::make_unique<element_t<typename Arg::value_type>[]>(copy.size());
        if (copy.size() != 0)
            source.as_rows(moves ? axis_set{1} << axis : 0, width)
                .pack(0, copy.size() / width, elements.get());
        for (std::size_t i = 0; i < copy.size(); ++i) copy.data()[i] = static_cast<double>(elements[i]);
        return std::tuple(argument<Key, tensor<double>>{std::move(copy)});
    } else {
        return std::tuple<Arg&>(arg);
    }
}

template <class Input, bool Named, class F, class... Args>
void check_input(gradient_report& worst, const F& row_loss, Args&... args) {
    constexpr auto index = mp::mp_find<inputs_of<F>, Input>::value;
    // Where rows share an input or depend on each other, the whole batch is checked as one row.
    using policy = mp::mp_if_c<spans_rows<F>, reduction::SUM_OVER_GLOBAL_WEIGHT, reduction::NONE>;
    const auto rows_of = [&](auto&&... all) { return tensor<double>(make_loss<policy>(row_loss)(all...)); };
    tensor<double>& x = value_of<Input>(args...);
    const bool whole_numbers = std::all_of(x.begin(), x.end(), [](double v) { return v == std::trunc(v); });
    const gradient_check<tensor<double>> check{
        .name = Input::text,
        .x = x,
        .is_probability = program_of<F>().range_checks[index] != none,
        .may_be_discrete = whole_numbers && !Named && !is_model_output<Input>::value,
        .values = [&] { return rows_of(args...); },
        .values_and_gradient = [&](tensor<double>& g) { return rows_of(args..., grad(node<Input>{}) = g); },
        .whole_width = !spans_rows<F>       ? 0
                       : Input::per_element ? x.shape().back()
                                            : 1};
    check.run(worst);
}

/// Compares a Hessian with differences of the gradient.
template <class Input, class F, class... Args>
void check_hessian(gradient_report& worst, const F& row_loss, Args&... args) {
    tensor<double>& x = value_of<Input>(args...);
    std::size_t rows = 0;
    const auto gradient_beside = [&](tensor<double>& second) {
        tensor<double> first = x;
        rows = tensor<double>(make_loss<reduction::NONE>(row_loss)(args..., grad(node<Input>{}) = first,
                                                                   hessian(node<Input>{}) = second))
                   .size();
        return first;
    };
    tensor<double> unused = x;
    gradient_beside(unused);
    const gradient_check<tensor<double>> check{
        .name = Input::text,
        .x = x,
        .is_probability = program_of<F>().range_checks[mp::mp_find<inputs_of<F>, Input>::value] != none,
        .may_be_discrete = false,
        .values = [&] { return gradient_beside(unused); },
        .values_and_gradient = gradient_beside,
        .hessian_rows = rows};
    check.run(worst);
}

template <class Input, class Arg>
concept binds_integers =
    std::same_as<key_of<Arg>, Input> && std::integral<element_t<typename Arg::value_type>>;

/// Whether an input is checked when none is named. Integers and `bool` are flags or indices, and have no
/// gradient.
template <class... Args>
struct is_checked_by_default {
    template <class Input>
    using fn = mp::mp_bool<is_model_output<Input>::value || !(label_key<Input> || one_of<Input, truth_key> ||
                                                              (binds_integers<Input, Args> || ...))>;
};

}  // namespace xloss::detail::XLOSS_ISA

namespace xloss::XLOSS_ISA {

/// Compares a formula's gradient with central differences, in double, and reports the worst element. It takes
/// the arguments of a call, and checks every input but `truth` and those bound to integers; or those that
/// stand bare among the arguments: `check_gradient(f, truth, truth = y, pred = p)`. A bare `hessian(x)`
/// checks both derivatives by x. It costs two calls a column, and six more for a column that meets a kink.
/// For a formula that spans rows it costs that for each element.
template <formula F, class... Args>
[[gnu::noinline]] gradient_report check_gradient(const F& row_loss, Args&&... args) {
    using namespace detail;
    using named_inputs =
        mp::mp_remove<mp::mp_list<typename bare_name<std::remove_cvref_t<Args>>::type...>, void>;
    using checked =
        mp::mp_if<mp::mp_empty<named_inputs>,
                  mp::mp_copy_if_q<inputs_of<F>, is_checked_by_default<std::remove_cvref_t<Args>...>>,
                  named_inputs>;
    static_assert(!mp::mp_empty<checked>::value,
                  "name the input to check: check_gradient(f, truth, truth = y)");

    const default_environment environment;
    gradient_report worst{};
    std::optional<std::int64_t> axis;
    if constexpr (given<key::class_axis, std::remove_cvref_t<Args>...>)
        axis = value_of<key::class_axis>(args...);
    auto copies = std::tuple_cat(in_double(args, axis)...);
    std::apply(
        [&]<class... Copies>(Copies&... copy) {
            if constexpr (arguments_are_right<reduction::SUM_OVER_GLOBAL_WEIGHT, F, required_by<F>,
                                              std::remove_const_t<Copies>...>()) {
                mp::mp_for_each<checked>([&]<class Input>(Input) {
                    if constexpr (is_hessian<Input>::value) {
                        check_input<typename Input::of, true>(worst, row_loss, copy...);
                        check_hessian<typename Input::of>(worst, row_loss, copy...);
                    } else {
                        check_input<Input, !mp::mp_empty<named_inputs>::value>(worst, row_loss, copy...);
                    }
                });
            }
        },
        copies);
    return worst;
}

}  // namespace xloss::XLOSS_ISA
