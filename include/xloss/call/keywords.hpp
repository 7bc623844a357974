#pragma once

#include <concepts>
#include <cstdint>
#include <ostream>
#include <string_view>
#include <type_traits>

#include <xloss/formula/inputs.hpp>
#include <xloss/formula/traits.hpp>
#include <xloss/support/hash.hpp>

// The names that a call takes beside the formula's inputs.

namespace xloss {

namespace detail {

/// What a name is to a call. Those before `option` take an array.
enum class role : std::uint8_t {
    input,
    grad,
    add_grad,
    hessian,
    out,
    weight,
    mask,
    class_weight,
    offsets,
    transcript,
    option,
    unknown
};

/// The shape that an argument must have.
enum class extent : std::uint8_t {
    elements,  ///< that of the formula's per-element inputs
    rows,      ///< the leading axes
    prefix,    ///< the first few of the leading axes
    groups,    ///< one number for each group
    classes,   ///< one number for each element of a row
    scalar,
    offsets,
    symbols,  ///< any number for each group
};

/// What an array is to a head. A front end describes a head by its factors, and the driver sees their
/// product.
enum class head_part : std::uint8_t {
    whole,       ///< an ordinary array, which belongs to no head
    product,     ///< has a shape and no memory
    hidden,      ///< the first factor
    weights,     ///< the second of `linear`
    candidates,  ///< the second of `pairwise`
    bias,
    diagonal,  ///< the labels that `diagonal` stands for
};

constexpr extent extent_of(role is, kind holds) {
    switch (is) {
        case role::mask:
        case role::weight: return extent::prefix;
        case role::class_weight: return extent::classes;
        case role::offsets: return extent::offsets;
        case role::transcript: return extent::symbols;
        default: break;
    }
    if (holds <= kind::row) return holds <= kind::probs ? extent::elements : extent::rows;
    return holds == kind::group ? extent::groups : holds == kind::column ? extent::classes : extent::scalar;
}

namespace key {

template <name Name, role Role = role::option>
struct spelled {
    static constexpr const char* text = Name.text;
    static constexpr role is = Role;
};

struct weight : spelled<"weight", role::weight> {};
struct mask : spelled<"mask", role::mask> {};
struct class_weight : spelled<"class_weight", role::class_weight> {};
struct offsets : spelled<"offsets", role::offsets> {};
struct out : spelled<"out", role::out> {};
struct ignore_label : spelled<"ignore_label"> {};
struct global_batch : spelled<"global_batch"> {};
struct example_axes : spelled<"example_axes"> {};
struct class_axis : spelled<"class_axis"> {};
struct head_bytes : spelled<"head_bytes"> {};
struct grad_scale : spelled<"grad_scale"> {};
struct planned : spelled<"planned"> {};
struct running : spelled<"running"> {};
struct padding_begins : spelled<"padding_begins"> {};  ///< for the estimator

template <class Input>
struct grad : spelled<"grad", role::grad> {
    using of = Input;
};
template <class Input>
struct add_grad : spelled<"add_grad", role::add_grad> {
    using of = Input;
};

}  // namespace key

/// A key as a value, so that one rule serves at compile time and at run time. A gradient has the name and the
/// kind of its input.
struct parameter_name {
    std::string_view name;
    role is;
    kind holds;
    extent spans;
    head_part part = head_part::whole;
    std::uint64_t input;  ///< for an input or its gradient, a hash of the name and the kind

    constexpr parameter_name(std::string_view text, role its_role, kind values = kind::row,
                             std::uint64_t hash = 0)
        : name(text), is(its_role), holds(values), spans(extent_of(its_role, values)), input(hash) {}

    constexpr bool is_gradient() const { return is == role::grad || is == role::add_grad; }
    constexpr bool is_derivative() const { return is_gradient() || is == role::hessian; }
    constexpr bool is_output() const { return is >= role::grad && is <= role::out; }
    constexpr bool is_label() const { return holds == kind::label; }
    constexpr bool per_element() const { return holds <= kind::probs; }
    constexpr grain varies_by() const { return grain_of(holds); }
    constexpr bool is_product() const { return part == head_part::product; }
    constexpr bool is_factor() const { return part >= head_part::hidden && part <= head_part::bias; }

    /// The name of one part of a head that is bound to this name.
    constexpr parameter_name as(head_part which) const {
        parameter_name named = *this;
        named.part = which;
        if (!is_label()) named.spans = which <= head_part::hidden ? extent::elements : extent::classes;
        return named;
    }

    /// Whether it is this input, or its gradient.
    constexpr bool belongs_to(const parameter_name& other) const { return input == other.input; }

    friend std::ostream& operator<<(std::ostream& stream, const parameter_name& p) {
        if (p.is_factor()) {
            stream << (p.part == head_part::hidden ? "the first array of "
                       : p.part == head_part::bias ? "the bias of "
                                                   : "the second array of ");
        }
        if (!p.is_derivative()) return stream << p.name;
        return stream << (p.is == role::grad       ? "grad("
                          : p.is == role::add_grad ? "add_grad("
                                                   : "hessian(")
                      << p.name << ')';
    }
};

template <class Key>
concept input_key = is_input<node<Key>>;

template <class Key>
concept gradient_key = input_key<typename Key::of>;

template <class Key>
constexpr parameter_name name_of_key() {
    if constexpr (input_key<Key>) {
        return {Key::text, role::input, Key::holds,
                hash_step(hash_text(Key::text), static_cast<std::uint64_t>(Key::holds))};
    } else if constexpr (gradient_key<Key>) {
        parameter_name derivative = name_of_key<typename Key::of>();
        derivative.is = role::hessian;
        if constexpr (!is_hessian<Key>::value) derivative.is = Key::is;
        return derivative;
    } else if constexpr (std::same_as<Key, transcript_key>) {
        return {"transcript", role::transcript};
    } else if constexpr (requires { role{Key::is}; }) {
        return {Key::text, Key::is};
    } else {
        return {{}, role::unknown};
    }
}

template <class Key>
inline constexpr parameter_name key_name = name_of_key<Key>();

template <class Key>
concept array_key = (key_name<Key>.is < role::option);

template <class Key>
concept output_key = (key_name<Key>.is_output());

template <class Key>
concept label_key = (key_name<Key>.is_label());

}  // namespace detail

/// A factor for each example, finite and not negative. A row of weight 0 is neither read nor checked, unless
/// the formula reduces across rows. The labels in a group of weight 0 are checked.
inline constexpr detail::keyword<detail::key::weight> weight{};

/// True, or not 0, for the rows that count. The others are neither read nor checked.
inline constexpr detail::keyword<detail::key::mask> mask{};

/// A factor for each class, multiplied into the weight of the rows that have it as their label.
inline constexpr detail::keyword<detail::key::class_weight> class_weight{};

/// For packed rows, the first row of each group and then the number of rows: integers that rise from 0.
inline constexpr detail::keyword<detail::key::offsets> offsets{};

/// A label that masks its row.
inline constexpr detail::keyword<detail::key::ignore_label> ignore_label{};

/// Under `SUM_OVER_GLOBAL_BATCH`, a fixed number of rows to divide by.
inline constexpr detail::keyword<detail::key::global_batch> global_batch{};

/// A plan's `step.size()`. If each entry is one row, and no mask, ignored label or weight bears on the
/// divisor, the replicas then need not count it together.
inline constexpr detail::keyword<detail::key::planned> planned{};

/// A `running_mean` that the batch joins, in a call that returns a number.
inline constexpr detail::keyword<detail::key::running> running{};

/// How many trailing axes make one row; 1 by default.
inline constexpr detail::keyword<detail::key::example_axes> example_axes{};

/// The axis that holds a row, which labels, weights and masks lack; the last by default. It may be negative.
inline constexpr detail::keyword<detail::key::class_axis> class_axis{};

/// The memory that a call's heads may take on each thread; 64 MB by default.
inline constexpr detail::keyword<detail::key::head_bytes> head_bytes{};

/// Multiplies the gradients and not the value.
inline constexpr detail::keyword<detail::key::grad_scale> grad_scale{};

/// Under `NONE`, the buffer for the examples' values.
inline constexpr detail::keyword<detail::key::out> out{};

namespace detail {

/// The key that marks a call as already refused.
struct refused_key {};

template <template <class> class Key, class X>
constexpr auto gradient_keyword() {
    if constexpr (!is_input<X>) {
        static_assert(
            never<X>,
            "grad takes a named input, such as grad(xl::pred) = buffer. If a local variable hides the "
            "name, qualify it with xl::");
        return keyword<refused_key>{};
    } else if constexpr (form_of<X>.holds == kind::label) {
        static_assert(
            never<X>,
            "a label is an integer and has no gradient. Ask for that of the scores: grad(logits) = buffer");
        return keyword<refused_key>{};
    } else {
        return keyword<Key<mp::mp_first<X>>>{};
    }
}

}  // namespace detail

/// `grad(x) = buffer` writes d loss / d x into the buffer, which may be x's own array.
template <class Input>
constexpr auto grad(const Input& /*x*/) {
    return detail::gradient_keyword<detail::key::grad, Input>();
}

/// `add_grad(x) = buffer` adds d loss / d x to what the buffer holds.
template <class Input>
constexpr auto add_grad(const Input& /*x*/) {
    return detail::gradient_keyword<detail::key::add_grad, Input>();
}

/// `hessian(x) = buffer` writes the second derivative of the loss by each element of x, scaled and masked as
/// the gradient is. The formula's rows must be independent.
template <class Input>
constexpr auto hessian(const Input& /*x*/) {
    return detail::gradient_keyword<detail::hessian_of, Input>();
}

}  // namespace xloss
