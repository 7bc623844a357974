#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <span>
#include <type_traits>

#include <xloss/array/source.hpp>
#include <xloss/batch/sizes.hpp>
#include <xloss/call/keywords.hpp>
#include <xloss/formula/inputs.hpp>
#include <xloss/reduction/policies.hpp>
#include <xloss/reduction/running_mean.hpp>
#include <xloss/support/dtype.hpp>

// Which named arguments a call takes. A wrong call gets one message, for its first error. The compiler gives
// it, unless only the run knows the formula, as in `any_loss`, or an element type, as in a LibTorch tensor.

namespace xloss::detail {

template <class Key, class... Choices>
concept one_of = (std::same_as<Key, Choices> || ...);

template <class Key, class List>
concept listed_in = mp::mp_contains<List, Key>::value;

template <class Key>
concept count_key =
    one_of<Key, key::ignore_label, key::global_batch, key::example_axes, key::class_axis, key::head_bytes>;

template <class T>
concept real_element = one_of<T, float, double, float16, bfloat16>;

template <class T>
concept whole_number = std::integral<T> && !std::same_as<T, bool>;

using truth_key = named<"truth", kind::real>;
using pred_key = named<"pred", kind::real>;
using logits_key = named<"logits", kind::logits>;
using probs_key = named<"probs", kind::probs>;

/// Whether an input is one that a model computes, as opposed to data.
template <class Input>
using is_model_output = mp::mp_bool<one_of<Input, pred_key, logits_key, probs_key>>;

/// In place of a formula that only the run knows.
struct unknown_formula {};

/// In place of an array whose element type only the run knows.
struct dynamic_array {};

using input_names = std::span<const parameter_name>;

template <class Keys>
inline constexpr std::array<parameter_name, 0> names_of{};
template <class... Keys>
inline constexpr std::array<parameter_name, sizeof...(Keys)> names_of<mp::mp_list<Keys...>>{
    key_name<Keys>...};

/// What a call must know of its formula.
struct signature {
    input_names inputs;
    form whole;
    bool plain = false;         ///< whether it is a plain mean or sum of elements
    bool two_classes = false;   ///< whether a row needs two elements or more
    bool example_axes = false;  ///< whether arrays of rank 3 and above must come with `example_axes`
    std::size_t least_width = 0, most_width = SIZE_MAX;

    /// Whether its examples are groups.
    constexpr bool per_group() const { return whole.rows == grain::group; }

    /// Whether any of its values has one number for each group.
    constexpr bool has_groups() const {
        return whole.reduces_groups || std::any_of(inputs.begin(), inputs.end(),
                                                   [](const auto& i) { return i.holds == kind::group; });
    }
};

/// A kernel's `Inputs` have one more for each Hessian.
template <class F, class Inputs = inputs_of<F>>
constexpr signature signature_of(const auto& program) {
    return {names_of<Inputs>,
            form_of<F>,
            program.plain,
            program.needs.two_classes,
            program.needs.example_axes,
            program.needs.least_width,
            program.needs.most_width};
}

/// An array argument, as far as its type tells.
struct typed_name : parameter_name {
    dtype type;
};

/// The type in which a call on these `typed_name`s computes: float if the per-element inputs hold floats or
/// halves and no doubles; with none, the others decide, but for scalars. Gradients have no say, so that
/// asking for one does not change the value.
constexpr dtype precision_of(const auto& arrays) {
    bool dense = false, floats = false, doubles = false;
    for (const typed_name& a : arrays) dense |= a.is == role::input && a.per_element();
    for (const typed_name& a : arrays) {
        if (a.is != role::input || a.per_element() != dense || a.holds == kind::scalar) continue;
        floats |= is_real(a.type);
        doubles |= a.type == dtype::f64;
    }
    return floats && !doubles ? dtype::f32 : dtype::f64;
}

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
    weighted_batch,
    class_weight_in_group,
    global_batch_of_batch,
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
    real_offsets,
    real_transcript,
    unknown_element,
    unscaled_float16,
    coupled_hessian,
    shared_hessian,
    erased_hessian,
    rounded_sum,
};

/// Whether a formula has no use for a name, in a loss that divides `by` this.
constexpr misuse misuse_of_name(const parameter_name& given, const signature& formula, divisor by) {
    const input_names inputs = formula.inputs;
    const auto reads = [&](const parameter_name& name) {
        return std::any_of(inputs.begin(), inputs.end(), [&](const auto& i) { return name.belongs_to(i); });
    };
    const auto labels =
        std::count_if(inputs.begin(), inputs.end(), [](const auto& i) { return i.is_label(); });
    if (given.is == role::input && !reads(given)) {
        constexpr parameter_name as_logits = key_name<logits_key>, as_probs = key_name<probs_key>;
        if (given.belongs_to(as_probs) && reads(as_logits)) return misuse::probs_for_logits;
        if (given.belongs_to(as_logits) && reads(as_probs)) return misuse::logits_for_probs;
        return misuse::unused_input;
    }
    if (given.is == role::transcript && !formula.whole.reads_transcript) return misuse::unused_input;
    if (given.is_derivative() && !reads(given)) return misuse::unused_gradient;
    if (given.is == role::class_weight && labels != 1) return misuse::unused_class_weight;
    if (given.is == role::option && given.name == key::ignore_label::text && labels == 0)
        return misuse::unused_ignore_label;
    if (given.is == role::class_weight && formula.per_group()) return misuse::class_weight_in_group;
    if (!formula.whole.reduces_batch) return misuse::fine;
    if ((given.is == role::weight || given.is == role::class_weight) && by != divisor::weight)
        return misuse::weighted_batch;
    if (given.is == role::option && given.name == key::global_batch::text)
        return misuse::global_batch_of_batch;
    return misuse::fine;
}

/// Whether an array has elements that its name does not take.
constexpr misuse misuse_of_dtype(const typed_name& given) {
    if (given.is_output() && !is_real(given.type)) return misuse::integer_output;
    const bool is_integer = !is_real(given.type) && given.type != dtype::boolean;
    if (given.is_label() && !is_integer) return misuse::real_label;
    if (given.is == role::offsets && !is_integer) return misuse::real_offsets;
    if (given.is == role::transcript && !is_integer) return misuse::real_transcript;
    return given.is == role::mask && is_real(given.type) ? misuse::real_mask : misuse::fine;
}

/// Whether `Value` is not what the argument `Key` takes.
template <class Key, class Value, class Bare = std::remove_cvref_t<Value>>
constexpr misuse misuse_of_value() {
    if (count_key<Key>) return whole_number<Bare> ? misuse::fine : misuse::no_integer;
    if (one_of<Key, key::grad_scale>) return arithmetic<Value> ? misuse::fine : misuse::no_number;
    if (one_of<Key, key::planned>) return one_of<Bare, step_size> ? misuse::fine : misuse::no_step_size;
    if (one_of<Key, key::running>)
        return one_of<Value, running_mean&> ? misuse::fine : misuse::no_running_mean;
    if (!array_key<Key> || one_of<Bare, dynamic_array>) return misuse::fine;
    if constexpr (array<Value>) {
        if (output_key<Key> && !writable<Value>) return misuse::not_writable;
        if constexpr (storable<element_t<Value>>)
            return misuse_of_dtype({key_name<Key>, dtype_of<element_t<Value>>});
        return misuse::unknown_element;
    }
    return misuse::no_array;
}

template <class Value, class Element>
concept array_of = array<Value> && one_of<element_t<Value>, Element>;

/// What the types of an argument tell. One that is no array has the role `option`.
template <class Arg, class Value = typename Arg::value_type>
constexpr typed_name typed_name_of() {
    if constexpr (array_key<key_of<Arg>> && requires { requires storable<element_t<Value>>; })
        return {key_name<key_of<Arg>>, dtype_of<element_t<Value>>};
    return {{{}, role::option}, dtype::boolean};
}

template <class... Args>
inline constexpr std::array<typed_name, sizeof...(Args)> typed_names_of{typed_name_of<Args>()...};

/// The first error of the argument `Arg` among the `Args` of a call.
template <class Reduction, class F, class Arg, class... Args>
constexpr misuse misuse_of_argument() {
    using Key = key_of<Arg>;
    using Value = typename Arg::value_type;
    constexpr parameter_name name = key_name<Key>;
    if (name.is == role::unknown) return misuse::formula_option;
    if (one_of<Key, key::out> && !one_of<Reduction, reduction::NONE>) return misuse::unused_out;
    if (one_of<Key, key::global_batch> && !one_of<Reduction, reduction::SUM_OVER_GLOBAL_BATCH>)
        return misuse::unused_global_batch;
    if (one_of<Key, key::grad_scale> && !(gradient_key<key_of<Args>> || ...))
        return misuse::unused_grad_scale;
    if constexpr (formula<F>) {
        const misuse found =
            misuse_of_name(name, {names_of<inputs_of<F>>, form_of<F>}, Reduction::divides_by);
        if (found != misuse::fine) return found;
        if (name.is == role::hessian && (form_of<F>.reduces_groups || form_of<F>.reduces_batch))
            return misuse::coupled_hessian;
    }
    if (name.is == role::hessian && !formula<F>) return misuse::erased_hessian;
    if (name.is == role::hessian && name.varies_by() != grain::row) return misuse::shared_hessian;
    if (const misuse found = misuse_of_value<Key, Value>(); found != misuse::fine) return found;
    if (name.is_derivative() && array_of<Value, float16> && Reduction::divides_by != divisor::one &&
        !given<key::grad_scale, Args...>)
        return misuse::unscaled_float16;
    if (name.is == role::add_grad && name.per_element() && array_of<Value, double> &&
        precision_of(typed_names_of<Args...>) == dtype::f32)
        return misuse::rounded_sum;
    return misuse::fine;
}

// The messages that both the compiler and a run give. A `static_assert` takes only a literal.
#define XLOSS_PROBS_FOR_LOGITS                                                                        \
    "the call binds probs, but the formula reads logits. Bind the scores from before the softmax or " \
    "sigmoid as logits = array, or write the formula on probs"
#define XLOSS_LOGITS_FOR_PROBS                                                                       \
    "the call binds logits, but the formula reads probs. Write the formula on logits, which is the " \
    "stable form, or bind probs = array"
#define XLOSS_UNUSED_INPUT                                                                             \
    "unused argument: the formula does not read this input. Remove it, or bind the array by the name " \
    "that the formula uses"
#define XLOSS_UNUSED_GRADIENT                                                                          \
    "unused argument: the formula does not read the input in this grad(...). Ask for the gradient of " \
    "one that it reads"
#define XLOSS_UNUSED_IGNORE_LABEL \
    "unused argument: ignore_label needs a formula that reads a label. Leave rows out with mask = array"
#define XLOSS_UNUSED_CLASS_WEIGHT                                                                       \
    "unused argument: class_weight needs a formula that reads exactly one label. Weight the rows with " \
    "weight = array"
#define XLOSS_REAL_LABEL                                                                       \
    "labels are integers: bind an array of an integer type. For a probability a class, write " \
    "categorical_crossentropy(truth, logits)"
#define XLOSS_REAL_MASK "a mask holds bool or integers. For real factors, write weight = array"
#define XLOSS_REAL_OFFSETS "offsets are integers: the first row of each group, and then the number of rows"
#define XLOSS_REAL_TRANSCRIPT \
    "a transcript holds integers: the classes of its symbols, and then negative padding"
#define XLOSS_WEIGHTED_BATCH                                                                               \
    "weights would scale this formula's term for the whole batch, since it has a batch_ reduction. Write " \
    "make_loss<reduction::SUM_OVER_GLOBAL_WEIGHT>, or multiply the rows' term by an input of kind::row"
#define XLOSS_CLASS_WEIGHT_IN_GROUP                                                            \
    "this formula ends per group, and weights never act inside a group. Multiply its rows by " \
    "at(weights, label), for an input of kind::column, or weight the groups with weight = array"
#define XLOSS_GLOBAL_BATCH_OF_BATCH                                                                         \
    "a formula with a batch_ reduction must count its own batch, so it takes no global_batch. For several " \
    "calls, write step = loss.count(replica, ...) over all the micro-batches"

/// The message of an error that `misuse_of_name` finds, or `misuse_of_dtype` in an array that is read.
constexpr const char* message_of(misuse found) {
    switch (found) {
        case misuse::probs_for_logits: return XLOSS_PROBS_FOR_LOGITS;
        case misuse::logits_for_probs: return XLOSS_LOGITS_FOR_PROBS;
        case misuse::unused_gradient: return XLOSS_UNUSED_GRADIENT;
        case misuse::unused_ignore_label: return XLOSS_UNUSED_IGNORE_LABEL;
        case misuse::unused_class_weight: return XLOSS_UNUSED_CLASS_WEIGHT;
        case misuse::real_label: return XLOSS_REAL_LABEL;
        case misuse::real_mask: return XLOSS_REAL_MASK;
        case misuse::real_offsets: return XLOSS_REAL_OFFSETS;
        case misuse::real_transcript: return XLOSS_REAL_TRANSCRIPT;
        case misuse::weighted_batch: return XLOSS_WEIGHTED_BATCH;
        case misuse::class_weight_in_group: return XLOSS_CLASS_WEIGHT_IN_GROUP;
        case misuse::global_batch_of_batch: return XLOSS_GLOBAL_BATCH_OF_BATCH;
        default: return XLOSS_UNUSED_INPUT;
    }
}

/// The error for the argument `Key`.
template <class Key, misuse Found>
constexpr bool report() {
    static_assert(Found != misuse::probs_for_logits, XLOSS_PROBS_FOR_LOGITS);
    static_assert(Found != misuse::logits_for_probs, XLOSS_LOGITS_FOR_PROBS);
    static_assert(Found != misuse::unused_input, XLOSS_UNUSED_INPUT);
    static_assert(Found != misuse::unused_gradient, XLOSS_UNUSED_GRADIENT);
    static_assert(Found != misuse::unused_out,
                  "unused argument: out takes a value for each row. Remove it, or use reduction::NONE");
    static_assert(
        Found != misuse::unused_global_batch,
        "unused argument: global_batch is a divisor. Remove it, or use reduction::SUM_OVER_GLOBAL_BATCH");
    static_assert(Found != misuse::unused_ignore_label, XLOSS_UNUSED_IGNORE_LABEL);
    static_assert(Found != misuse::unused_class_weight, XLOSS_UNUSED_CLASS_WEIGHT);
    static_assert(
        Found != misuse::unused_grad_scale,
        "unused argument: grad_scale multiplies gradients alone. Remove it, or add grad(x) = buffer");
    static_assert(Found != misuse::formula_option,
                  "unused argument: this option belongs in the formula, as in "
                  "binary_crossentropy(truth, logits, label_smoothing = 0.1)");
    static_assert(Found != misuse::no_integer,
                  "ignore_label, global_batch, example_axes, class_axis and head_bytes each take one "
                  "integer. A plan counts "
                  "examples and not rows, so its size goes in as xl::planned = step.size()");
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
    static_assert(Found != misuse::real_label, XLOSS_REAL_LABEL);
    static_assert(Found != misuse::real_offsets, XLOSS_REAL_OFFSETS);
    static_assert(Found != misuse::real_transcript, XLOSS_REAL_TRANSCRIPT);
    static_assert(Found != misuse::weighted_batch, XLOSS_WEIGHTED_BATCH);
    static_assert(Found != misuse::class_weight_in_group, XLOSS_CLASS_WEIGHT_IN_GROUP);
    static_assert(Found != misuse::global_batch_of_batch, XLOSS_GLOBAL_BATCH_OF_BATCH);
    static_assert(Found != misuse::real_mask, XLOSS_REAL_MASK);
    static_assert(Found != misuse::unknown_element,
                  "an array holds float, double, float16, bfloat16 or integers: convert it to double");
    static_assert(
        Found != misuse::unscaled_float16,
        "a float16 gradient of a mean needs a loss scale, or its small elements round to zero. Add "
        "xl::grad_scale = 1024, say, and divide it out in float. Or use a bfloat16 or float buffer");
    static_assert(Found != misuse::coupled_hessian,
                  "hessian needs a formula of one row, and this one couples rows through a group_ or batch_ "
                  "reduction. Pass what it shares as an input, or ask for the gradient alone");
    static_assert(
        Found != misuse::shared_hessian,
        "hessian takes an input that each row has for itself, and not a scalar, a column or a group's. "
        "Declare it with kind::row, or with a number for each element");
    static_assert(Found != misuse::erased_hessian,
                  "an any_loss has no kernels for a Hessian. Call the loss that make_loss returns");
    static_assert(
        Found != misuse::rounded_sum,
        "this call computes in float, so add_grad would round what its double buffer holds. Give it a "
        "float buffer, or inputs in double");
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
    static_assert(!one_of<Input, transcript_key>,
                  "missing argument: ctc reads a transcript. Add xl::transcript = array");
    static_assert(
        one_of<Input, truth_key, pred_key, logits_key, probs_key, transcript_key> || label_key<Input>,
        "missing argument: the formula reads the input named above. Add its name = array");
    return false;
}

/// Whether `Key` is one of two gradients of an input among `Keys`.
template <class Key, class... Keys>
concept doubled_gradient =
    one_of<key::grad<typename Key::of>, Keys...> && one_of<key::add_grad<typename Key::of>, Keys...>;

/// The names that a formula needs of a call.
template <class F>
using required_by =
    mp::mp_if_c<form_of<F>.reads_transcript, mp::mp_push_back<inputs_of<F>, transcript_key>, inputs_of<F>>;

/// Those that the compiler knows of.
template <class F>
using known_inputs = mp::mp_eval_if_c<!formula<F>, mp::mp_list<>, required_by, F>;

/// Whether `Args` are right for a loss with this reduction and the formula `F`, of whose inputs it needs the
/// `Required`.
template <class Reduction, class F, class Required, class... Args>
constexpr bool arguments_are_right() {
    using keys = mp::mp_list<key_of<Args>...>;
    if constexpr (given<refused_key, Args...>) {
        return false;
    } else if constexpr (given<unnamed, Args...>) {
        static_assert(
            never<keys>,
            "unnamed argument: arrays are bound by name, as in loss(truth = y, pred = p). If a local "
            "variable called pred hides the name, write xl::pred = pred");
        return false;
    } else if constexpr (!mp::mp_is_set<keys>::value ||
                         (doubled_gradient<key_of<Args>, key_of<Args>...> || ...)) {
        static_assert(
            never<keys>,
            "repeated argument: give each name once, and one of grad(x) and add_grad(x) for an input");
        return false;
    } else {
        using errors = mp::mp_list_c<misuse, misuse_of_argument<Reduction, F, Args, Args...>()...>;
        using wrong = mp::mp_remove<errors, std::integral_constant<misuse, misuse::fine>>;
        using missing = mp::mp_set_difference<Required, keys>;
        if constexpr (!mp::mp_empty<wrong>::value) {
            return report<mp::mp_at<keys, mp::mp_find<errors, mp::mp_front<wrong>>>,
                          mp::mp_front<wrong>::value>();
        } else if constexpr (!mp::mp_empty<missing>::value) {
            return report_missing<mp::mp_front<missing>>();
        } else {
            return true;
        }
    }
}

}  // namespace xloss::detail
