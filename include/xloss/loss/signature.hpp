#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include <xloss/array/source.hpp>
#include <xloss/batch/sizes.hpp>
#include <xloss/formula/inputs.hpp>
#include <xloss/loss/keywords.hpp>
#include <xloss/reduction/policies.hpp>
#include <xloss/reduction/running_mean.hpp>

// The compile-time checks on a call's named arguments. A wrong call gets one message, for its first fault.

namespace xloss::detail {

template <class Key, class... Choices>
concept one_of = (std::same_as<Key, Choices> || ...);

template <class Key>
concept input_key = is_input<node<Key>>;

template <class Key>
concept gradient_key = input_key<typename Key::of>;

template <class Key>
concept output_key = gradient_key<Key> || one_of<Key, key::out>;

template <class Key>
concept count_key = one_of<Key, key::ignore_label, key::global_batch, key::example_axes>;

template <class Key>
concept label_key = input_key<Key> && Key::holds == kind::label;

template <class Key, class List>
concept listed_in = mp::mp_contains<List, Key>::value;

template <class Key, class Inputs>
concept gradient_of_one_in = listed_in<typename Key::of, Inputs>;

template <class T>
concept real_element = one_of<T, float, double, float16, bfloat16>;

template <class T>
concept whole_number = std::integral<T> && !std::same_as<T, bool>;

using truth_key = named<"truth", kind::real>;
using pred_key = named<"pred", kind::real>;
using logits_key = named<"logits", kind::logits>;
using probs_key = named<"probs", kind::probs>;

/// What a loss takes, and the keys that a call gives it.
template <class Reduction, class Inputs, class... Keys>
struct call_form;

template <class Reduction, class... Inputs, class... Keys>
struct call_form<Reduction, mp::mp_list<Inputs...>, Keys...> {
    using reduction = Reduction;
    using inputs = mp::mp_list<Inputs...>;
    using missing = mp::mp_set_difference<inputs, mp::mp_unique<mp::mp_list<Keys...>>>;
    static constexpr int labels = (0 + ... + label_key<Inputs>);
    static constexpr bool has_gradient = (gradient_key<Keys> || ...);
    static constexpr bool shrinks_gradients =
        Reduction::divides_by != divisor::one && !one_of<key::grad_scale, Keys...>;
    static constexpr bool repeats =
        !mp::mp_is_set<mp::mp_list<Keys...>>::value ||
        ((one_of<key::grad<Inputs>, Keys...> && one_of<key::add_grad<Inputs>, Keys...>) || ...);
};

/// Why an argument is wrong.
enum class misuse : std::uint8_t {
    fine,
    probs_for_logits,
    logits_for_probs,
    unused_input,
    unused_gradient,
    unused_out,
    unused_global_batch,
    unused_ignore_label,
    unused_class_weight,
    unused_grad_scale,
    formula_option,
    no_integer,
    no_number,
    no_step_size,
    no_running_mean,
    no_array,
    not_writable,
    integer_output,
    real_label,
    real_mask,
    unknown_element,
    unscaled_float16,
};

/// Whether the loss has no use for the argument `Key`.
template <class Key, class Call>
constexpr misuse misuse_of_key() {
    using inputs = typename Call::inputs;
    using reduction_type = typename Call::reduction;
    if (input_key<Key> && !listed_in<Key, inputs>) {
        if (one_of<Key, probs_key> && listed_in<logits_key, typename Call::missing>)
            return misuse::probs_for_logits;
        if (one_of<Key, logits_key> && listed_in<probs_key, typename Call::missing>)
            return misuse::logits_for_probs;
        return misuse::unused_input;
    }
    if (gradient_key<Key> && !gradient_of_one_in<Key, inputs>) return misuse::unused_gradient;
    if (one_of<Key, key::out> && !one_of<reduction_type, reduction::NONE>) return misuse::unused_out;
    if (one_of<Key, key::global_batch> && !one_of<reduction_type, reduction::SUM_OVER_GLOBAL_BATCH>) {
        return misuse::unused_global_batch;
    }
    if (one_of<Key, key::ignore_label> && Call::labels == 0) return misuse::unused_ignore_label;
    if (one_of<Key, key::class_weight> && Call::labels != 1) return misuse::unused_class_weight;
    if (one_of<Key, key::grad_scale> && !Call::has_gradient) return misuse::unused_grad_scale;
    const bool known =
        input_key<Key> || output_key<Key> || count_key<Key> ||
        one_of<Key, key::weight, key::mask, key::class_weight, key::grad_scale, key::planned, key::running>;
    return known ? misuse::fine : misuse::formula_option;
}

/// Whether `Value` is not what the argument `Key` takes.
template <class Key, class Value, class Bare = std::remove_cvref_t<Value>>
constexpr misuse misuse_of_value() {
    if (count_key<Key>) return whole_number<Bare> ? misuse::fine : misuse::no_integer;
    if (one_of<Key, key::grad_scale>) return arithmetic<Value> ? misuse::fine : misuse::no_number;
    if (one_of<Key, key::planned>) return one_of<Bare, step_size> ? misuse::fine : misuse::no_step_size;
    if (one_of<Key, key::running>)
        return one_of<Value, running_mean&> ? misuse::fine : misuse::no_running_mean;
    if constexpr (array<Value>) {
        using element = element_t<Value>;
        if (output_key<Key> && !writable<Value>) return misuse::not_writable;
        if (output_key<Key> && !real_element<element>) return misuse::integer_output;
        if (label_key<Key> && !whole_number<element>) return misuse::real_label;
        if (one_of<Key, key::mask> && !std::integral<element>) return misuse::real_mask;
        return real_element<element> || std::integral<element> ? misuse::fine : misuse::unknown_element;
    }
    return misuse::no_array;
}

template <class Value>
concept float16_array = array<Value> && one_of<element_t<Value>, float16>;

/// The first fault of `Key = Value` in a call.
template <class Call, class Key, class Value>
constexpr misuse misuse_of_argument() {
    if (const misuse found = misuse_of_key<Key, Call>(); found != misuse::fine) return found;
    if (const misuse found = misuse_of_value<Key, Value>(); found != misuse::fine) return found;
    if (gradient_key<Key> && float16_array<Value> && Call::shrinks_gradients) return misuse::unscaled_float16;
    return misuse::fine;
}

template <class Call, class Arg>
inline constexpr misuse misuse_of = misuse_of_argument<Call, typename Arg::key, typename Arg::value_type>();

template <class Call>
struct is_misused {
    template <class Arg>
    using fn = mp::mp_bool<misuse_of<Call, Arg> != misuse::fine>;
};

/// The error for the argument `Key`.
template <class Key, misuse Found>
constexpr bool report() {
    static_assert(
        Found != misuse::probs_for_logits,
        "the call binds probs, but the formula reads logits. Bind the scores from before the softmax "
        "or sigmoid as logits = array, or write the formula on probs");
    static_assert(Found != misuse::logits_for_probs,
                  "the call binds logits, but the formula reads probs. Write the formula on logits, which is "
                  "the stable form, or bind probs = array");
    static_assert(
        Found != misuse::unused_input,
        "unused argument: the formula does not read this input. Remove it, or bind the array by the "
        "name that the formula uses");
    static_assert(
        Found != misuse::unused_gradient,
        "unused argument: the formula does not read the input in this grad(...). Ask for the gradient "
        "of one that it reads");
    static_assert(Found != misuse::unused_out,
                  "unused argument: out takes a value for each row. Remove it, or use reduction::NONE");
    static_assert(
        Found != misuse::unused_global_batch,
        "unused argument: global_batch is a divisor. Remove it, or use reduction::SUM_OVER_GLOBAL_BATCH");
    static_assert(
        Found != misuse::unused_ignore_label,
        "unused argument: ignore_label needs a formula that reads a label. Leave rows out with mask = array");
    static_assert(
        Found != misuse::unused_class_weight,
        "unused argument: class_weight needs a formula that reads exactly one label. Weight the rows "
        "with weight = array");
    static_assert(
        Found != misuse::unused_grad_scale,
        "unused argument: grad_scale multiplies gradients alone. Remove it, or add grad(x) = buffer");
    static_assert(Found != misuse::formula_option,
                  "unused argument: this option belongs in the formula, as in "
                  "binary_crossentropy(truth, logits, label_smoothing = 0.1)");
    static_assert(
        Found != misuse::no_integer,
        "ignore_label, global_batch and example_axes each take one integer. A plan counts examples and "
        "not rows, so its size goes in as xl::planned = step.size()");
    static_assert(Found != misuse::no_number, "grad_scale takes one number");
    static_assert(Found != misuse::no_step_size,
                  "planned takes the size of a batch plan's step: xl::planned = step.size()");
    static_assert(Found != misuse::no_running_mean, "running takes a variable of type xl::running_mean");
    static_assert(
        Found != misuse::no_array,
        "this argument takes an array: an xtensor expression, a vector, a span, an Eigen matrix, an "
        "mdspan, or xl::view{pointer, {rows, width}}");
    static_assert(Found != misuse::not_writable,
                  "a gradient or out buffer is written to, so it cannot be const, a temporary or a lazy "
                  "expression. Pass a non-const array, or a view of one");
    static_assert(Found != misuse::integer_output,
                  "a gradient or out buffer holds float, double, float16 or bfloat16");
    static_assert(Found != misuse::real_label,
                  "labels are integers: bind an array of an integer type. For a probability a class, write "
                  "categorical_crossentropy(truth, logits)");
    static_assert(Found != misuse::real_mask,
                  "a mask holds bool or integers. For real factors, write weight = array");
    static_assert(Found != misuse::unknown_element,
                  "an array holds float, double, float16, bfloat16 or integers: convert it to double");
    static_assert(
        Found != misuse::unscaled_float16,
        "a float16 gradient of a mean needs a loss scale, or its small elements round to zero. Add "
        "xl::grad_scale = 1024, say, and divide it out in float. Or use a bfloat16 or float buffer");
    return false;
}

template <class Input>
constexpr bool report_missing() {
    // A message is a literal, so each of our own names has one.
    static_assert(!one_of<Input, truth_key>,
                  "missing argument: the formula reads truth. Add xl::truth = array");
    static_assert(!one_of<Input, pred_key>, "missing argument: the formula reads pred. Add xl::pred = array");
    static_assert(!one_of<Input, logits_key>,
                  "missing argument: the formula reads logits. Add xl::logits = array");
    static_assert(!one_of<Input, probs_key>,
                  "missing argument: the formula reads probs. Add xl::probs = array");
    static_assert(!label_key<Input>,
                  "missing argument: the formula reads a label. Add xl::label = array, or its name");
    static_assert(one_of<Input, truth_key, pred_key, logits_key, probs_key> || label_key<Input>,
                  "missing argument: the formula reads the input named above. Add its name = array");
    return false;
}

/// Whether `Args` are right for a loss with this reduction and these inputs.
template <class Reduction, class Inputs, class... Args>
constexpr bool arguments_are_right() {
    using call = call_form<Reduction, Inputs, key_of<Args>...>;
    if constexpr (given<refused_key, Args...>) {
        return false;
    } else if constexpr (given<unnamed, Args...>) {
        static_assert(
            never<call>,
            "unnamed argument: arrays are bound by name, as in loss(truth = y, pred = p). If a local "
            "variable called pred hides the name, write xl::pred = pred");
        return false;
    } else if constexpr (call::repeats) {
        static_assert(
            never<call>,
            "repeated argument: give each name once, and one of grad(x) and add_grad(x) for an input");
        return false;
    } else if constexpr (((misuse_of<call, Args> != misuse::fine) || ...)) {
        using wrong = mp::mp_front<mp::mp_copy_if_q<mp::mp_list<Args...>, is_misused<call>>>;
        return report<key_of<wrong>, misuse_of<call, wrong>>();
    } else if constexpr (!mp::mp_empty<typename call::missing>::value) {
        return report_missing<mp::mp_front<typename call::missing>>();
    } else {
        return true;
    }
}

}  // namespace xloss::detail
