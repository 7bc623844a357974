#pragma once

#include <type_traits>

#include <xloss/catalogue/checks.hpp>

namespace xloss {

namespace detail {

/// An option that was not given. It costs nothing at run time.
using absent = node<slot<0, level::absent, kind::real>>;

template <class F>
inline constexpr bool is_absent = form_of<F>.varies == level::absent;

constexpr auto times_if_given(auto factor, auto x) {
    if constexpr (is_absent<decltype(factor)>) {
        return x;
    } else {
        return factor * x;
    }
}

}  // namespace detail

/// The name of a loss's option: `binary_crossentropy(truth, logits, label_smoothing = 0.1)`.
template <name Name, const detail::domain& Allowed>
struct option : detail::keyword<option<Name, Allowed>> {
    using detail::keyword<option>::operator=;

    /// Its value among `options`, or `absent`.
    template <class... Options>
    static constexpr auto in(const Options&... options) {
        if constexpr (detail::given<option, Options...>) {
            return detail::parameter(Name.text, detail::value_of<option>(options...), Allowed);
        } else {
            return detail::absent{};
        }
    }
};

/// The mass that is spread over all classes.
inline constexpr option<"label_smoothing", detail::unit> label_smoothing{};

/// The factor on positive targets.
inline constexpr option<"pos_weight", detail::nonnegative> pos_weight{};

/// The focusing power; 2 by default.
inline constexpr option<"focal_gamma", detail::nonnegative> focal_gamma{};

/// The class balance; none by default.
inline constexpr option<"focal_alpha", detail::unit> focal_alpha{};

namespace detail {

/// Checks that each of `Options` is one of the `Accepted`, given once.
template <class... Options, class... Accepted>
constexpr void accept_options(const Accepted&... /*accepted*/) {
    using keys = mp::mp_list<key_of<Options>...>;
    static_assert(
        mp::mp_is_set<keys>::value &&
            (mp::mp_contains<mp::mp_list<Accepted...>, key_of<Options>>::value && ...),
        "a loss's options are given by name, each once, as in xl::label_smoothing = 0.1. All "
        "cross-entropies take label_smoothing, the binary ones take pos_weight, and the focal ones take "
        "focal_gamma and focal_alpha");
}

}  // namespace detail
}  // namespace xloss
