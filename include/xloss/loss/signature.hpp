#pragma once

#include <concepts>
#include <type_traits>

#include <xloss/array/source.hpp>
#include <xloss/batch/sizes.hpp>
#include <xloss/formula/inputs.hpp>
#include <xloss/loss/keywords.hpp>
#include <xloss/reduction/policies.hpp>
#include <xloss/reduction/running_mean.hpp>

// The compile-time checks on a call's named arguments. Each fires its own error and returns false, and the
// next runs only if it passed, so that a wrong call gets exactly one message.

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
    static constexpr bool repeats =
        !mp::mp_is_set<mp::mp_list<Keys...>>::value ||
        ((one_of<key::grad<Inputs>, Keys...> && one_of<key::add_grad<Inputs>, Keys...>) || ...);
};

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

/// Whether the loss has a use for the argument `Key`.
template <class Key, class Call>
constexpr bool is_used() {
    using missing = typename Call::missing;
    if constexpr (one_of<Key, probs_key> && !listed_in<Key, typename Call::inputs> &&
                  listed_in<logits_key, missing>) {
        static_assert(
            never<Key>,
            "the call binds probs, but the formula reads logits. Bind the scores from before the softmax "
            "or sigmoid as logits = array, or write the formula on probs");
    } else if constexpr (one_of<Key, logits_key> && !listed_in<Key, typename Call::inputs> &&
                         listed_in<probs_key, missing>) {
        static_assert(
            never<Key>,
            "the call binds logits, but the formula reads probs. Write the formula on logits, which is "
            "the stable form, or bind probs = array");
    } else if constexpr (input_key<Key> && !listed_in<Key, typename Call::inputs>) {
        static_assert(
            never<Key>,
            "unused argument: the formula does not read this input. Remove it, or bind the array by the "
            "name that the formula uses");
    } else if constexpr (gradient_key<Key> && !gradient_of_one_in<Key, typename Call::inputs>) {
        static_assert(never<Key>,
                      "unused argument: the formula does not read the input in this grad(...). Ask for the "
                      "gradient of one that it reads");
    } else if constexpr (one_of<Key, key::out> && !one_of<typename Call::reduction, reduction::NONE>) {
        static_assert(never<Key>,
                      "unused argument: out takes a value for each row. Remove it, or use reduction::NONE");
    } else if constexpr (one_of<Key, key::global_batch> &&
                         !one_of<typename Call::reduction, reduction::SUM_OVER_GLOBAL_BATCH>) {
        static_assert(never<Key>,
                      "unused argument: global_batch is a divisor. Remove it, or use "
                      "reduction::SUM_OVER_GLOBAL_BATCH");
    } else if constexpr (one_of<Key, key::ignore_label> && Call::labels == 0) {
        static_assert(never<Key>,
                      "unused argument: ignore_label needs a formula that reads a label. Leave rows out with "
                      "mask = array");
    } else if constexpr (one_of<Key, key::class_weight> && Call::labels != 1) {
        static_assert(
            never<Key>,
            "unused argument: class_weight needs a formula that reads exactly one label. Weight the "
            "rows with weight = array");
    } else if constexpr (one_of<Key, key::grad_scale> && !Call::has_gradient) {
        static_assert(
            never<Key>,
            "unused argument: grad_scale multiplies gradients alone. Remove it, or add grad(x) = buffer");
    } else if constexpr (!input_key<Key> && !output_key<Key> && !count_key<Key> &&
                         !one_of<Key, key::weight, key::mask, key::class_weight, key::grad_scale,
                                 key::planned, key::running>) {
        static_assert(never<Key>,
                      "unused argument: this option belongs in the formula, as in "
                      "binary_crossentropy(truth, logits, label_smoothing = 0.1)");
    } else {
        return true;
    }
    return false;
}

/// Whether `Value` is what the argument `Key` takes.
template <class Key, class Value>
constexpr bool has_right_type() {
    if constexpr (count_key<Key>) {
        constexpr bool whole = whole_number<std::remove_cvref_t<Value>>;
        static_assert(whole, "ignore_label, global_batch and example_axes each take one integer");
        return whole;
    } else if constexpr (one_of<Key, key::grad_scale>) {
        static_assert(arithmetic<Value>, "grad_scale takes one number");
        return arithmetic<Value>;
    } else if constexpr (one_of<Key, key::planned>) {
        constexpr bool from_plan = std::same_as<std::remove_cvref_t<Value>, step_size>;
        static_assert(from_plan, "planned takes the size of a batch plan's step: xl::planned = step.size()");
        return from_plan;
    } else if constexpr (one_of<Key, key::running>) {
        static_assert(std::is_same_v<Value, running_mean&>,
                      "running takes a variable of type xl::running_mean");
        return std::is_same_v<Value, running_mean&>;
    } else if constexpr (!array<Value>) {
        static_assert(
            never<Key>,
            "this argument takes an array: an xtensor expression, a vector, a span, an Eigen matrix, an "
            "mdspan, or xl::view{pointer, {rows, width}}");
    } else if constexpr (output_key<Key> && !writable<Value>) {
        static_assert(never<Key>,
                      "a gradient or out buffer is written to, so it cannot be const, a temporary or a lazy "
                      "expression. Pass a non-const array, or a view of one");
    } else if constexpr (output_key<Key> && !real_element<element_t<Value>>) {
        static_assert(never<Key>, "a gradient or out buffer holds float, double, float16 or bfloat16");
    } else if constexpr (label_key<Key> && !whole_number<element_t<Value>>) {
        static_assert(
            never<Key>,
            "labels are integers: bind an array of an integer type. For a probability a class, write "
            "categorical_crossentropy(truth, logits)");
    } else if constexpr (one_of<Key, key::mask> && !std::integral<element_t<Value>>) {
        static_assert(never<Key>, "a mask holds bool or integers. For real factors, write weight = array");
    } else if constexpr (!real_element<element_t<Value>> && !std::integral<element_t<Value>>) {
        static_assert(never<Key>,
                      "an array holds float, double, float16, bfloat16 or integers: convert it to double");
    } else {
        return true;
    }
    return false;
}

/// Whether `Arg` is a right argument. It is a class so that a conjunction can stop at the first that is not.
template <class Call, class Arg>
struct argument_check {
    static constexpr bool value = [] {
        if constexpr (is_used<typename Arg::key, Call>()) {
            return has_right_type<typename Arg::key, typename Arg::value_type>();
        }
        return false;
    }();
};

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
    } else if constexpr (!std::conjunction_v<argument_check<call, Args>...>) {
        return false;
    } else if constexpr (!mp::mp_empty<typename call::missing>::value) {
        return report_missing<mp::mp_front<typename call::missing>>();
    } else {
        return true;
    }
}

}  // namespace xloss::detail
