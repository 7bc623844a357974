#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include <xloss/head/arguments.hpp>
#include <xloss/head/lower.hpp>
#include <xloss/head/openblas.hpp>

// The front end of a call whose heads are made of arrays.

namespace xloss::detail {

template <class Key, class Factor>
using is_real_array = mp::mp_bool < (gradient_key<Key> && ignored<Factor>) || requires {
    requires real_element<element_t<Factor>>;
}
> ;

template <class Key, class Factor>
using can_take_gradient = mp::mp_bool<!gradient_key<Key> || ignored<Factor> || writable<Factor>>;

/// An argument as the kernel sees it: a head is an array of `T`, whose gradient it overwrites.
template <class T, class Arg, class Key = key_of<Arg>>
struct as_product : stand_in<Arg> {};
template <class T, class Arg, class Key>
requires binds_head<Arg> && input_key<Key> &&
    (!label_key<Key>)struct as_product<T, Arg, Key> : std::type_identity<argument<Key, view<T>>> {
};
template <class T, class Arg, gradient_key Key>
requires binds_head<Arg>
struct as_product<T, Arg, Key> : std::type_identity<argument<key::grad<typename Key::of>, view<T>>> {
};

template <class Kernels, class Library>
struct head_call {
    template <class... Args>
    static constexpr bool takes() {
        if constexpr (!heads_fit_their_names<Args...>()) {
            return false;
        } else {
            constexpr bool real = all_factors<is_real_array, Args...> && !(on_device<Args> || ...),
                           written = all_factors<can_take_gradient, Args...>;
            static_assert(real,
                          "a head is made of arrays of float, double, float16 or bfloat16, in host memory");
            static_assert(written || !real,
                          "a head's gradients are written to, so they cannot be const, temporaries or lazy "
                          "expressions. Pass non-const arrays, or views of them");
            return real && written;
        }
    }

    template <class Reduction, class Context, class... Args>
    XLOSS_PER_ISA static auto run(const Kernels& kernels, Context& where, const Args&... args) {
        const auto launch = [&](call& c) {
            const auto run_kernels = [&] {
                kernels.template run<Reduction, real<Args...>, elements<Args...>, /*MaySpill=*/false>(c);
            };
            lowered_call<real<Args...>, Library>::run(c, arrays_of(c, args...), run_kernels);
        };
        return call_on_host<Reduction>(launch, where, placeholder(args)...);
    }

    template <class... Args>
    XLOSS_PER_ISA static row_count count(const Kernels& kernels, divisor by, const execution_context& where,
                                         const Args&... args) {
        described_call<array_keys<Args...>> c(by, where, placeholder(args)...);
        row_count counted;
        const auto count_rows = [&] {
            counted = kernels.template count<real<Args...>, elements<Args...>>(c);
        };
        lowered_call<real<Args...>, Library>::run(c, arrays_of(c, args...), count_rows);
        return counted;
    }

private:
    template <class... Args>
    using real = real_for<typename stand_in<Args>::type...>;

    template <class... Args>
    using elements = elements_of<typename as_product<real<Args...>, Args>::type...>;

    /// An empty array in place of a head.
    template <class Arg>
    XLOSS_PER_ISA static decltype(auto) placeholder(const Arg& arg) {
        if constexpr (binds_head<Arg>) {
            return typename stand_in<Arg>::type{{nullptr, shape{0}}};
        } else {
            return arg;
        }
    }

    /// The arrays of a call, with the parts of each head where its placeholder is.
    template <class... Args>
    XLOSS_PER_ISA static std::vector<array_argument> arrays_of(const call& c, const Args&... args) {
        std::vector<array_argument> all;
        const array_argument* next = c.arrays.data();
        const auto add = [&]<class Arg>(const Arg& arg) {
            each_factor(arg, [&]<class A>(const parameter_name& name, const A& a) {
                all.emplace_back(typed_name{name, dtype_of<element_t<A>>}, a);
            });
            if constexpr (array_key<key_of<Arg>> && mp::mp_empty<typename head_form_of<Arg>::factors>::value)
                all.emplace_back(reference_to(*next)).part = head_form_of<Arg>::part;
            next += array_key<key_of<Arg>>;
        };
        (add(args), ...);
        return all;
    }
};

}  // namespace xloss::detail
