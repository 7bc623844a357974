#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <type_traits>

#include <xloss/call/describe.hpp>
#include <xloss/call/erased_kernels.hpp>
#include <xloss/cpu/back_end.hpp>
#include <xloss/kernel/kernel.hpp>
#include <xloss/support/list_names.hpp>

// The kernels of a formula, which are all the code that it instantiates. A call picks one at compile time, or
// from a table at run time.

namespace xloss::detail::XLOSS_ISA {

template <class Port, class Gradient = typename Port::gradient>
inline constexpr port_type port_type_of{dtype_of<typename Port::element>, !std::is_void_v<Gradient>,
                                        dtype_of<mp::mp_if<std::is_void<Gradient>, float, Gradient>>,
                                        Port::adds ? role::add_grad : role::grad};

template <class... Ports>
inline constexpr port_type port_types[] = {port_type_of<Ports>...};

template <class F, class T, class Ports, class Inputs = inputs_of<F>>
struct kernel_of;

template <class F, class T, class... Ports, class... Inputs>
struct kernel_of<F, T, mp::mp_list<Ports...>, mp::mp_list<Inputs...>> {
    using wanted = mp::mp_append<
        mp::mp_if<std::is_void<typename Ports::gradient>, mp::mp_list<>, mp::mp_list<Inputs>>...>;
    using program = compiled<F, wanted>;
    static constexpr cpu_kernel<T> value{signature_of<program, mp::mp_list<Inputs...>>, port_types<Ports...>,
                                         run_kernel<program, T, Ports...>};
};

/// The port of an input. One that has a number a row always passes through a buffer of `T`.
template <class Input, class T, class Element, class Gradient, bool Adds = false>
using port_for = mp::mp_if_c<Input::per_element, port<Element, Gradient, Adds>,
                             port<T, mp::mp_if<std::is_void<Gradient>, void, T>>>;

/// The ports that take the per-element arrays of a call in place.
template <class T, class Elements>
struct ports_in_place {
    template <class Input>
    using fn = port_for<Input, T, element_at<Elements, Input>, gradient_element<Elements, Input>,
                        adds_gradient<Elements, Input>>;
};

template <class KeyAndElement>
using has_a_number_a_row = mp::mp_bool<!key_name<mp::mp_first<KeyAndElement>>.per_element()>;

/// The element types that a call converts, among them those of `More`.
template <class Elements, class... More>
using converted_elements = mp::mp_unique<
    mp::mp_push_back<mp::mp_transform<mp::mp_second, mp::mp_copy_if<Elements, has_a_number_a_row>>, More...>>;

template <class F>
inline constexpr const signature& signature_for = signature_of<compiled<F, mp::mp_list<>>, inputs_of<F>>;

/// Throws unless a call has a use for each of its names, and binds each input: if it only `counts`, each
/// label.
inline void check_names(const call& c, input_names inputs, bool counts) {
    const auto check = [&](const parameter_name& given) {
        const misuse found = misuse_of_name(given, inputs);
        if (found == misuse::fine) return;
        fail(given, ": ", message_of(found), ". This loss reads ",
             list_names(inputs, [](const parameter_name& input) { return std::string(input.name); }));
    };
    for (const array_argument& a : c.arrays) check(a);
    if (c.ignore_label) check(key_name<key::ignore_label>);
    for (const parameter_name& input : inputs) {
        const auto binds = [&](const array_argument& a) {
            return a.is == role::input && a.belongs_to(input);
        };
        if ((!counts || input.is_label()) && std::none_of(c.arrays.begin(), c.arrays.end(), binds))
            fail("missing argument: the formula reads ", input, ". Add ", input, " = array");
    }
}

/// Whether a kernel computes each gradient that a call wants. Unless it computes in its own element type, so
/// that arrays can be converted to that, it must also take each per-element array in place.
template <class T>
bool serves(const cpu_kernel<T>& kernel, const call& c) {
    for (const array_argument& a : c.arrays) {
        for (std::size_t i = 0; i < kernel.formula.inputs.size(); ++i) {
            if (!a.belongs_to(kernel.formula.inputs[i])) continue;
            const port_type& port = kernel.ports[i];
            if (a.is_gradient() && !port.has_gradient) return false;
            if (port.element != dtype_of<T> && !port.takes_in_place(a)) return false;
        }
    }
    return true;
}

/// The sets of inputs whose gradients have a kernel in a table, smallest first. All subsets would take too
/// long to compile, and these are the ones that training asks for.
template <class Inputs>
using gradient_sets = mp::mp_unique<mp::mp_list<mp::mp_list<>, mp::mp_copy_if<Inputs, is_model_output>,
                                                mp::mp_remove<Inputs, truth_key>, Inputs>>;

template <class Element>
using real_of = mp::mp_if<std::is_same<Element, double>, double, float>;

/// A formula with a table of kernels, for per-element inputs of each of the `Elements`, halves first. A call
/// runs the first that serves it. The gradient of float16 inputs is in float, since it comes before any loss
/// scale.
template <class F, divisor By, class Elements>
class dynamic_kernels final : public erased_kernels {
public:
    constexpr explicit dynamic_kernels(const F& row_formula) : formula_(row_formula) {}

    void run(call& c) const override {
        check_names(c, signature_for<F>.inputs, false);
        precision_of(c.arrays) == dtype::f32 ? run_in<float>(c) : run_in<double>(c);
    }

    row_count count(call& c) const override {
        check_names(c, signature_for<F>.inputs, true);
        return count_on_cpu<all_elements>(c, signature_for<F>);
    }

private:
    template <class Element, class Wanted>
    struct ports {
        using gradient = mp::mp_if<std::is_same<Element, float16>, float, Element>;
        template <class Input>
        using fn = port_for<Input, real_of<Element>, Element,
                            mp::mp_if<mp::mp_contains<Wanted, Input>, gradient, void>>;
    };

    template <class Element, class Wanted>
    using kernel = kernel_of<F, real_of<Element>, mp::mp_transform_q<ports<Element, Wanted>, inputs_of<F>>>;

    template <class T>
    void run_in(call& c) const {
        const cpu_kernel<T>* chosen = nullptr;
        using table =
            mp::mp_product<mp::mp_list, Elements, gradient_sets<mp::mp_remove_if<inputs_of<F>, is_label>>>;
        mp::mp_for_each<table>([&]<class Element, class Wanted>(mp::mp_list<Element, Wanted>) {
            if constexpr (std::is_same_v<real_of<Element>, T>) {
                if (chosen == nullptr && serves(kernel<Element, Wanted>::value, c))
                    chosen = &kernel<Element, Wanted>::value;
            }
        });
        if (chosen == nullptr) fail("this loss has no kernel for the element types of its inputs");
        if constexpr (mp::mp_contains<mp::mp_transform<real_of, Elements>, T>::value)
            run_on_cpu<By, all_elements>(c, *chosen, formula_.numbers.data());
    }

    F formula_;
};

/// A formula whose calls each compile the kernel that they need.
template <class F>
struct static_kernels {
    using inputs = inputs_of<F>;

    F row_formula;

    template <class Reduction, class T, class Elements>
    void run(call& c) const {
        using ports = mp::mp_transform_q<ports_in_place<T, Elements>, inputs>;
        using converted = mp::mp_if<std::is_same<Reduction, reduction::NONE>, converted_elements<Elements, T>,
                                    converted_elements<Elements>>;
        run_on_cpu<Reduction::divides_by, converted>(c, kernel_of<F, T, ports>::value,
                                                     row_formula.numbers.data());
    }

    template <class Elements>
    row_count count(call& c) const {
        return count_on_cpu<converted_elements<Elements>>(c, signature_for<F>);
    }

    template <divisor By, class Elements>
    dynamic_kernels<F, By, Elements> table() const {
        return dynamic_kernels<F, By, Elements>(row_formula);
    }
};

}  // namespace xloss::detail::XLOSS_ISA
