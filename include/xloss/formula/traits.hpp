#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include <xloss/formula/node.hpp>

namespace xloss::detail {

/// The most inputs that a formula may read.
inline constexpr int max_inputs = 32;

/// What an op asks of the arrays that it runs on.
enum class demand : std::uint8_t {
    classes,        ///< the elements of a row are classes, so one axis cannot stand for N rows
    two_classes,    ///< a row has two elements or more
    example_axes,   ///< arrays of rank 3 and above come with `example_axes`
    unit_interval,  ///< the argument, if it is an input, lies in [0, 1]
};

template <class Op>
concept has_code = requires {
    Op::code;
};

/// The op of a `let`, whose result has the kind of its body.
template <class Op>
concept is_let = Op::transparent;

template <class Op, class... Args>
concept has_formula = requires(Args... args) {
    Op::value(args...);
};

template <class Op, class... Args>
concept has_derivative = requires(Args... args) {
    Op::derivative(args...);
};

template <class F>
struct form_impl;

template <class F>
inline constexpr form form_of = form_impl<lifted<F>>::value;

template <class... F>
inline constexpr bool any_rejected = ((form_of<F>.varies == level::rejected) || ...);

template <class Indices, class... Args>
struct slots_impl;
template <std::size_t... I, class... Args>
struct slots_impl<std::index_sequence<I...>, Args...> {
    using type = mp::mp_list<node<slot<I, form_of<Args>.varies, form_of<Args>.holds, form_of<Args>.rows>>...>;
};

/// Stand-ins for `Args`. An op is expanded on these, so each argument is lowered once however often the
/// op uses it, and one expansion serves all arguments of the same form.
template <class... Args>
using slots_for = typename slots_impl<std::index_sequence_for<Args...>, Args...>::type;

template <class Op, class... Slots>
constexpr form result_form(mp::mp_list<Slots...> /*slots*/) {
    form result{std::max({level::row, form_of<Slots>.varies...})};
    result.rows = std::max({grain::constant, form_of<Slots>.rows...});
    if constexpr (any_rejected<Slots...>) {
        return result;
    } else {
        if constexpr (has_code<Op>) {
            result.varies = varies_along_row(Op::code, result.per_element()) ? level::element : level::row;
            result.rows = grain_after(Op::code, result.rows);
            result.reduces_groups = reduces_group(Op::code);
            result.reduces_batch = reduces_batch(Op::code);
            result.reads_transcript = Op::code == op::ctc;
        } else if constexpr (has_formula<Op, Slots...>) {
            constexpr form body = form_of<decltype(Op::value(Slots{}...))>;
            result = body;
            if constexpr (!is_let<Op>) result.holds = kind::real;
        }
        if constexpr (requires { Op::kind_of(form_of<Slots>...); }) {
            if (result.per_element()) result.holds = Op::kind_of(form_of<Slots>...);
        }
        if constexpr (requires { Op::declares; }) result.holds = Op::declares;
        return result;
    }
}

/// A result's form, with all that its arguments' terms do.
constexpr form with_terms_of(form result, std::initializer_list<form> arguments) {
    for (const form& each : arguments) {
        result.reduces_groups |= each.reduces_groups;
        result.reduces_batch |= each.reduces_batch;
        result.reads_transcript |= each.reads_transcript;
    }
    return result;
}

template <class Op, class... Args>
struct form_impl<node<Op, Args...>> {
    static constexpr form value = with_terms_of(result_form<Op>(slots_for<Args...>{}), {form_of<Args>...});
};

template <named_leaf Named>
struct form_impl<node<Named>> {
    static constexpr form value{Named::per_element ? level::element : level::row, Named::holds,
                                grain_of(Named::holds)};
};

template <std::size_t Index, level Varies, kind Holds, grain Rows>
struct form_impl<node<slot<Index, Varies, Holds, Rows>>> {
    static constexpr form value{Varies, Holds, Rows};
};

template <class F>
struct inputs_impl;

/// The inputs that a formula reads, each once, as a list of `named`.
template <class F>
using inputs_of = typename inputs_impl<F>::type;

/// The inputs that the body of a `let` names for itself.
template <class Op, class... Slots>
constexpr auto inputs_inside(mp::mp_list<Slots...> /*slots*/) {
    if constexpr (!any_rejected<Slots...>) {
        return inputs_of<lifted<decltype(Op::value(Slots{}...))>>{};
    } else {
        return mp::mp_list<>{};
    }
}

template <class Op, class... Args>
struct inputs_impl<node<Op, Args...>> {
    using type = mp::mp_set_union<mp::mp_list<>, inputs_of<Args>...>;
};

template <is_let Op, class... Args>
struct inputs_impl<node<Op, Args...>> {
    using type = mp::mp_set_union<mp::mp_list<>, inputs_of<Args>...,
                                  decltype(inputs_inside<Op>(slots_for<Args...>{}))>;
};

template <named_leaf Named>
struct inputs_impl<node<Named>> {
    using type = mp::mp_list<Named>;
};

template <class Input>
using is_label = mp::mp_bool < requires {
    requires Input::holds == kind::label;
}
> ;

/// The diagonal of the Hessian by an input: a call's key, and an entry in a list of the gradients that are
/// wanted.
template <class Input>
struct hessian_of {
    using of = Input;
};

template <class Key>
using is_hessian = mp::mp_similar<Key, hessian_of<void>>;

template <class Input>
using is_shared_by_rows = mp::mp_bool<grain_of(Input::holds) != grain::row>;

/// Whether a formula reaches beyond one row, and so runs in sweeps.
template <class F>
concept spans_rows = (form_of<F>.reduces_groups || form_of<F>.reduces_batch ||
                      mp::mp_any_of<inputs_of<F>, is_shared_by_rows>::value);

}  // namespace xloss::detail
