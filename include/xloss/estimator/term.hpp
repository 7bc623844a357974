#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

#include <boost/mp11/bind.hpp>

#include <xloss/estimator/bundle.hpp>
#include <xloss/estimator/schedules.hpp>
#include <xloss/loss/loss.hpp>

// A term is a loss or a metric as an estimator holds it: a named formula, a reduction and some arguments.

namespace xloss {

/// Binds a `kind::scalar` input to a variable of one element, which then gets the loss's gradient:
/// `head("clip", loss, temperature = model_variable("temperature"))`.
struct model_variable {
    explicit model_variable(std::string variable_name) : name(std::move(variable_name)) {}

    std::string name;
};

}  // namespace xloss

namespace xloss::detail {

/// What a scalar may be bound to in place of a number: a variable, or a function of the step.
template <class T>
concept changing_scalar = std::same_as<T, model_variable> ||
    (!formula<T> && !array<T> && std::is_invocable_r_v<double, T, std::uint64_t>);

template <class Formula, reduction_policy Reduction, any_bundle Options>
struct loss_term {
    using formula_type = Formula;
    using reduction_type = Reduction;
    using options_type = Options;

    std::string name;
    Formula row_formula;
    Options options;

    template <any_bundle Others>
    loss_term<Formula, Reduction, Others> with(std::string new_name, Others others) const {
        return {std::move(new_name), row_formula, std::move(others)};
    }
};

/// Replaces a term that has had its compile error, so that no second error follows.
using refused_term = loss_term<rejected, reduction::SUM, bundle<>>;

template <class T>
inline constexpr bool is_term = mp::mp_similar<T, refused_term>::value;

template <class Term>
concept accepted = !std::is_same_v<typename Term::formula_type, rejected>;

/// Whether the options give `Key` another name to read, as `label = digit` does.
template <class Options, class Key>
concept renames = holds<Options, Key> && is_input<held<Options, Key>>;

/// Whether the options bind `Key` to a variable.
template <class Options, class Key>
concept learns = holds<Options, Key> && scalar_key<Key> && std::same_as<held<Options, Key>, model_variable>;

template <class Options, class Key>
using is_scheduled =
    mp::mp_bool<scalar_key<Key> && changing_scalar<held<Options, Key>> && !learns<Options, Key>>;

/// Whether a term is another function at each step.
template <class Term>
using follows_schedule = mp::mp_any_of_q<typename Term::options_type::keys,
                                         mp::mp_bind_front<is_scheduled, typename Term::options_type>>;

/// The name under which the argument `Key` is looked up.
template <class Options, class Key>
struct alias : std::type_identity<Key> {};
template <class Options, class Key>
requires renames<Options, Key>
struct alias<Options, Key> : std::type_identity<mp::mp_first<held<Options, Key>>> {
};

/// The keywords that a batch may hold. They apply to each loss and metric that has a use for them.
using row_keys = mp::mp_list<key::weight, key::mask, key::ignore_label, key::example_axes, key::class_axis>;

template <class Key>
using is_batch_key = mp::mp_bool<input_key<Key> || listed_in<Key, row_keys>>;

/// Where each argument of a term's call comes from: its own options, the model's outputs, or the batch.
template <class Term, any_bundle Batch, any_bundle Outputs>
struct wiring {
    using options = typename Term::options_type;
    using inputs = inputs_of<typename Term::formula_type>;

    template <class Key>
    using name_for = typename alias<options, Key>::type;

    template <class Key>
    using is_constant = mp::mp_bool<holds<options, Key> && !renames<options, Key>>;

    /// The divisor is counted before the model runs, so labels, masks and weights come from the batch.
    template <class Key>
    using is_output = mp::mp_bool<input_key<Key> && !label_key<Key> && !is_constant<Key>::value &&
                                  holds<Outputs, name_for<Key>>>;

    template <class Key>
    using is_found =
        mp::mp_bool<is_constant<Key>::value || is_output<Key>::value || holds<Batch, name_for<Key>>>;

    template <class Key>
    using is_useful = mp::mp_bool<is_found<Key>::value && (!one_of<Key, key::ignore_label> ||
                                                           mp::mp_any_of<inputs, is_label>::value)>;

    using keys = mp::mp_set_union<inputs, typename options::keys, mp::mp_copy_if<row_keys, is_useful>>;
    using output_keys = mp::mp_copy_if<inputs, is_output>;
    using counted_keys = mp::mp_remove_if<keys, is_output>;

    template <class Key>
    using is_learned = mp::mp_bool<learns<options, Key>>;
    using learned_keys = mp::mp_copy_if<inputs, is_learned>;

    /// The names of the outputs that the term has a gradient for.
    using reads = mp::mp_transform<name_for, output_keys>;

    /// Whether no input but the model's outputs has a number for each row.
    static constexpr bool reads_only_outputs =
        mp::mp_all_of<mp::mp_remove_if<inputs, is_output>, is_shared_by_rows>::value;

    /// The value of an argument. `outputs` may be null unless the argument is an output.
    template <class Key>
    static const auto& find(const Term& loss, const Batch& batch, const Outputs* outputs) {
        if constexpr (is_constant<Key>::value) {
            return loss.options[keyword<Key>{}];
        } else if constexpr (is_output<Key>::value) {
            return (*outputs)[keyword<name_for<Key>>{}];
        } else {
            return batch[keyword<name_for<Key>>{}];
        }
    }

    template <class Name>
    using is_owned = mp::mp_bool<writable<held<Outputs, Name>&> && !outlives_call<held<Outputs, Name>>>;

    static constexpr bool outputs_are_owned = mp::mp_all_of<reads, is_owned>::value;

    template <class Name>
    using is_float16 = mp::mp_bool<array_of<held<Outputs, Name>, float16>>;

    /// Whether the term would write the unscaled gradient of a mean in float16.
    static constexpr bool gradient_underflows = mp::mp_any_of<reads, is_float16>::value &&
                                                Term::reduction_type::divides_by != divisor::one &&
                                                !holds<options, key::grad_scale>;

    /// The names that the term needs and that nothing provides.
    using missing =
        mp::mp_transform<name_for,
                         mp::mp_remove_if<mp::mp_set_union<inputs, typename options::keys>, is_found>>;
};

/// The gradients that a phase with these terms gives to `backward`.
template <class Batch, class Outputs, class Terms>
struct output_gradients;

template <class Batch, class Outputs, class... Terms>
struct output_gradients<Batch, Outputs, mp::mp_list<Terms...>> {
    template <class... Names>
    using bundle_of = bundle<argument<Names, held<Outputs, Names>>...>;

    using names = mp::mp_unique<mp::mp_append<typename wiring<Terms, Batch, Outputs>::reads...>>;
    using type = mp::mp_apply<bundle_of, names>;

    static constexpr bool underflow = (wiring<Terms, Batch, Outputs>::gradient_underflows || ...);
};

}  // namespace xloss::detail

namespace xloss::detail::XLOSS_ISA {

/// The term of a loss, of a formula under the reduction `Default`, or of a term with more options.
template <reduction_policy Default, class Loss, class... Options>
auto make_term(std::string name, const Loss& loss, Options&&... options) {
    if constexpr (is_term<Loss>) {
        return [&]<class... Keys>(mp::mp_list<Keys...>) {
            return loss.with(name.empty() ? loss.name : name,
                             bundle((keyword<Keys>{} = loss.options[keyword<Keys>{}])...,
                                    std::forward<Options>(options)...));
        }(typename Loss::options_type::keys{});
    } else if constexpr (formula<Loss>) {
        return make_term<Default>(std::move(name), make_loss<Default>(loss),
                                  std::forward<Options>(options)...);
    } else if constexpr (!made_loss<Loss>) {
        static_assert(one_of<Loss, refused_loss>, "an estimator takes a formula, or a loss from make_loss");
        return refused_term{{}, {}, bundle<>()};
    } else if constexpr (one_of<typename Loss::reduction_type, reduction::NONE>) {
        static_assert(
            never<Loss>,
            "a NONE loss has a value for each row, and no single one to train on or to report. Write "
            "make_loss<reduction::SUM_OVER_GLOBAL_BATCH>(formula), or pass the formula itself");
        return refused_term{{}, {}, bundle<>()};
    } else {
        bundle kept(std::forward<Options>(options)...);
        using formula_type = std::remove_cvref_t<decltype(loss.row_formula())>;
        return loss_term<formula_type, typename Loss::reduction_type, decltype(kept)>{
            std::move(name), loss.row_formula(), std::move(kept)};
    }
}

}  // namespace xloss::detail::XLOSS_ISA

namespace xloss::XLOSS_ISA {

/// A loss that is reported under a name of its own, with arguments of its own. Each is a constant, as in
/// `ignore_label = -100`, or the name to read in its place, as in `label = digit` or `mask = has_digit`. That
/// of a scalar may also be a `schedule` or a `model_variable`.
template <class Loss, class... Keys, class... Values>
auto head(std::string name, const Loss& loss, argument<Keys, Values>... options) {
    return detail::make_term<reduction::SUM_OVER_GLOBAL_BATCH>(std::move(name), loss, std::move(options)...);
}

}  // namespace xloss::XLOSS_ISA
