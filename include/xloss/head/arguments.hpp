#pragma once

#include <concepts>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include <boost/mp11/bind.hpp>

#include <xloss/loss/interface.hpp>

// What a call binds in place of an array that is never stored, and the rules on that. They hold for arrays,
// for tensors, and for the names of an operator's parameters.

namespace xloss {
namespace detail {

/// The factors of a product. As an `argument` does, it refers to an lvalue and owns an rvalue.
template <head_part Second, class... Factors>
struct head {
    static constexpr head_part parts[] = {head_part::hidden, Second, head_part::bias};

    std::tuple<Factors...> factors;
};

struct diagonal_labels {};

}  // namespace detail

/// Stands for `hidden` times the transpose of `weights`, plus any `bias`: [..., H], [V, H] and [V] make [...,
/// V]. Any per-element input may be bound to it. Its gradient is bound to a `linear` of buffers, with
/// `std::ignore` for one that is not wanted.
template <class Hidden, class Weights, class... Bias>
requires(sizeof...(Bias) <= 1) constexpr auto linear(Hidden&& hidden, Weights&& weights, Bias&&... bias) {
    return detail::head<detail::head_part::weights, Hidden, Weights, Bias...>{
        {std::forward<Hidden>(hidden), std::forward<Weights>(weights), std::forward<Bias>(bias)...}};
}

/// Stands for the dot product of each row of `a` with each row of `b` on all replicas, in their order. The
/// gradient by `b` is the whole batch's, for this replica's rows.
template <class A, class B>
constexpr auto pairwise(A&& a, B&& b) {
    return detail::head<detail::head_part::candidates, A, B>{{std::forward<A>(a), std::forward<B>(b)}};
}

/// As a label, each row's number in the global batch. So it pairs row i of `pairwise`'s two arrays, and a
/// `mask` then drops both.
inline constexpr detail::diagonal_labels diagonal{};

namespace detail {

template <class T>
concept ignored = std::same_as<std::remove_cvref_t<T>, std::remove_const_t<decltype(std::ignore)>>;

/// What the type of an argument's value tells of a head.
template <class Value>
struct head_form {
    static constexpr head_part part = one_of<Value, diagonal_labels> ? head_part::diagonal : head_part::whole;
    using factors = mp::mp_list<>;
};
template <head_part Second, class... Factors>
struct head_form<head<Second, Factors...>> {
    static constexpr head_part part = Second;
    using factors = mp::mp_list<Factors...>;
};

template <class Arg>
struct head_form_of : head_form<void> {};
template <class Key, class Value>
struct head_form_of<argument<Key, Value>> : head_form<std::remove_cvref_t<Value>> {};

template <class Key, class Value>
requires(head_form_of<argument<Key, Value>>::part !=
         head_part::whole) inline constexpr bool binds_head<argument<Key, Value>> = true;

/// The element type of an array with the properties that matter to a call: double decides its precision, and
/// a float16 gradient needs a loss scale.
template <class... Factors>
using telling_element = mp::mp_if_c<(array_of<Factors, double> || ...), double,
                                    mp::mp_if_c<(array_of<Factors, float16> || ...), float16, float>>;

template <class Key, class Value>
requires binds_head<argument<Key, Value>>
struct stand_in<argument<Key, Value>> {
    using element =
        mp::mp_if_c<label_key<Key>, std::int64_t,
                    mp::mp_apply<telling_element, typename head_form_of<argument<Key, Value>>::factors>>;
    using type = argument<Key, view<element>>;
};

/// Calls `f(name, value)` for each factor of a head that is not ignored.
template <class Key, class Value>
void each_factor([[maybe_unused]] const argument<Key, Value>& arg, [[maybe_unused]] auto f) {
    using factors = typename head_form_of<argument<Key, Value>>::factors;
    if constexpr (!mp::mp_empty<factors>::value) {
        mp::mp_for_each<mp::mp_iota<mp::mp_size<factors>>>([&](auto i) {
            if constexpr (!ignored<mp::mp_at_c<factors, i>>)
                f(key_name<Key>.as(std::remove_cvref_t<Value>::parts[i]), std::get<i>(arg.value.factors));
        });
    }
}

/// Whether each factor among `Args` passes `Test<Key, Factor>`.
template <template <class, class> class Test, class... Args>
inline constexpr bool all_factors =
    (mp::mp_all_of_q<typename head_form_of<Args>::factors, mp::mp_bind_front<Test, key_of<Args>>>::value &&
     ...);

/// Whether `Gradient` has the form of `Input`, if it is that argument's gradient. It may leave out the bias.
template <class Gradient, class Input>
constexpr bool mirrors() {
    if constexpr (requires { requires one_of<typename key_of<Gradient>::of, key_of<Input>>; }) {
        using own = head_form_of<Gradient>;
        using other = head_form_of<Input>;
        return own::part == other::part &&
               mp::mp_size<typename own::factors>::value <= mp::mp_size<typename other::factors>::value;
    }
    return true;
}

template <class Gradient, class... Args>
inline constexpr bool mirrors_its_input = (mirrors<Gradient, Args>() && ...);

template <class Arg>
constexpr bool fits_its_name() {
    constexpr parameter_name name = key_name<key_of<Arg>>;
    if (head_form_of<Arg>::part == head_part::diagonal) return name.is_label();
    return !binds_head<Arg> || (name.per_element() && name.is != role::hessian);
}

/// Whether the heads among `Args` are bound to names that take them. If not, it fires one error.
template <class... Args>
constexpr bool heads_fit_their_names() {
    constexpr bool fit = (fits_its_name<Args>() && ...), mirrored = (mirrors_its_input<Args, Args...> && ...);
    constexpr bool any = has_head<Args...>;
    static_assert(any, "unused argument: head_bytes needs an input that is bound to linear or pairwise");
    static_assert(fit,
                  "linear and pairwise stand for an input with a number for each element, and diagonal for a "
                  "label: write label = xl::diagonal, logits = xl::pairwise(a, b)");
    static_assert(
        mirrored || !fit,
        "a gradient has the form of its input. For logits = xl::linear(hidden, weights), write "
        "grad(logits) = xl::linear(d_hidden, d_weights), with std::ignore for one that is not wanted");
    return any && fit && mirrored;
}

}  // namespace detail
}  // namespace xloss
