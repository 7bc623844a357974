#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <type_traits>

#include <xloss/call/describe.hpp>
#include <xloss/call/erased_kernels.hpp>
#include <xloss/cpu/back_end.hpp>
#include <xloss/cpu/ctc.hpp>
#include <xloss/cpu/sweeps.hpp>
#include <xloss/kernel/kernel.hpp>
#include <xloss/program/sweeps.hpp>
#include <xloss/support/list_names.hpp>

// The kernels of a formula, which are all the code that it instantiates. A call picks one at compile time, or
// from a table at run time.

namespace xloss::detail::XLOSS_ISA {

template <class Element>
inline constexpr dtype dtype_or_any = dtype_of<mp::mp_if<std::is_void<Element>, float, Element>>;

template <class Port, class Gradient = typename Port::gradient>
inline constexpr port_type port_type_of{dtype_or_any<typename Port::element>, !std::is_void_v<Gradient>,
                                        dtype_or_any<Gradient>, Port::adds};

template <class... Ports>
inline constexpr port_type port_types[] = {port_type_of<Ports>...};

template <class Input, class Port>
using if_wanted = mp::mp_if<std::is_void<typename Port::gradient>, mp::mp_list<>, mp::mp_list<Input>>;

/// The inputs whose ports have a gradient.
template <class Inputs, class Ports>
using wanted_by = mp::mp_apply<mp::mp_append, mp::mp_transform<if_wanted, Inputs, Ports>>;

/// What runs the formula `F` in the type `T`, with a port for each input. With `Spills`, it may use the
/// gradients' buffers as scratch between its sweeps.
template <class F, class T, class Ports, class Wanted = wanted_by<inputs_of<F>, Ports>, bool Spills = false>
struct kernel_of;

template <class F, class T, class... Ports, class Wanted, bool Spills>
struct kernel_of<F, T, mp::mp_list<Ports...>, Wanted, Spills> {
    using program = compiled<F, Wanted>;
    static constexpr signature formula = signature_of<F, kernel_inputs<F, Wanted>>(program::value);
    static constexpr row_kernel<T> value{formula, port_types<Ports...>, run_kernel<program, T, Ports...>};
};

/// The type that one side of a sweep's port has: that of an input's array, or else `T`.
template <class T, port_use Use, int Index, class... Types>
using type_at_port = mp::mp_at_c<mp::mp_list<void, T, Types...>,
                                 Use == port_use::array ? Index + 2 : int{Use != port_use::unused}>;

template <class Sweep, class T, class... Ports>
struct kernel_of_sweep {
    template <int I, port_use Read = Sweep::ports.ports[I].source.use,
              int Source = Sweep::ports.ports[I].source.index,
              port_use Written = Sweep::ports.ports[I].target.use,
              int Target = Sweep::ports.ports[I].target.index>
    using port_at =
        port<type_at_port<T, Read, Source, typename Ports::element...>,
             type_at_port<T, Written, Target, typename Ports::gradient...>,
             std::is_same_v<type_at_port<T, Written, Target, mp::mp_bool<Ports::adds>...>, mp::mp_true>>;

    template <int... I>
    static constexpr sweep_kernel<T> with(indices<I...> /*ports*/) {
        return {Sweep::ports, run_kernel<Sweep, T, port_at<I>...>};
    }

    static constexpr sweep_kernel<T> value = with(std::make_integer_sequence<int, Sweep::ports.port_count>{});
};

/// Only a formula that has a scan compiles one.
template <class F, class T>
inline constexpr typename group_scan<T>::maker scan_for = nullptr;
template <class F, class T>
requires(form_of<F>.reads_transcript) inline constexpr
    typename group_scan<T>::maker scan_for<F, T> = ctc_scan<T>::make;

template <spans_rows F, class T, class... Ports, class Wanted, bool Spills>
struct kernel_of<F, T, mp::mp_list<Ports...>, Wanted, Spills> {
    using sweeps = planned_sweeps<F, Wanted, Spills>;

    template <int... N>
    static constexpr std::array<sweep_kernel<T>, sizeof...(N)> each(indices<N...> /*sweeps*/) {
        return {kernel_of_sweep<compiled_sweep<sweeps, N>, T, Ports...>::value...};
    }

    static constexpr auto kernels = each(std::make_integer_sequence<int, sweeps::planner.sweep_count>{});
    static constexpr signature formula = signature_of<F, typename sweeps::inputs>(sweeps::planner.whole);
    static constexpr sweep_kernels<T> value{formula, port_types<Ports...>, sweeps::shared, kernels,
                                            scan_for<F, T>};
};

/// The kernels of `F` are of this class.
template <class F, class T>
using kernel_class = mp::mp_if_c<spans_rows<F>, sweep_kernels<T>, row_kernel<T>>;

/// The port of an input. One that is not per element always passes through a buffer of `T`.
template <class Input, class T, class Element, class Gradient, bool Adds = false>
using port_for = mp::mp_if_c<key_name<Input>.per_element(), port<Element, Gradient, Adds>,
                             port<T, mp::mp_if<std::is_void<Gradient>, void, T>>>;

/// The ports that take the per-element arrays of a call in place.
template <class T, class Elements>
struct ports_in_place {
    template <class Input>
    using fn = mp::mp_if<is_hessian<Input>, port_for<Input, T, void, element_at<Elements, Input>>,
                         port_for<Input, T, element_at<Elements, Input>, gradient_element<Elements, Input>,
                                  adds_gradient<Elements, Input>>>;
};

template <class KeyAndElement>
using is_converted = mp::mp_bool<!key_name<mp::mp_first<KeyAndElement>>.per_element()>;

/// The element types that a call converts, among them those of `More`.
template <class Elements, class... More>
using converted_elements = mp::mp_unique<
    mp::mp_push_back<mp::mp_transform<mp::mp_second, mp::mp_copy_if<Elements, is_converted>>, More...>>;

template <class F>
inline constexpr signature signature_for = signature_of<F>(program_of<F>());

/// Throws unless a call has a use for each of its names, and binds each input that it needs. If it only
/// `counts`, those are the labels, unless the formula has statistics.
inline void check_names(const call& c, const signature& formula, bool counts) {
    const input_names inputs = formula.inputs;
    counts &= !formula.whole.reduces_batch;
    const auto check = [&](const parameter_name& given) {
        const misuse found = misuse_of_name(given, formula, c.by);
        if (found == misuse::fine) return;
        fail(given, ": ", message_of(found), ". This loss reads ",
             list_names(inputs, [](const parameter_name& input) { return std::string(input.name); }));
    };
    if (c.global_batch) check(key_name<key::global_batch>);
    for (const array_argument& a : c.arrays) {
        if (a.is != role::weight || !c.signed_weights) check(a);
    }
    if (c.ignore_label) check(key_name<key::ignore_label>);
    const auto require = [&](const parameter_name& input) {
        const auto binds = [&](const array_argument& a) { return a.is == input.is && a.belongs_to(input); };
        if ((!counts || input.is_label()) && std::none_of(c.arrays.begin(), c.arrays.end(), binds))
            fail("missing argument: the formula reads ", input, ". Add ", input, " = array");
    };
    for (const parameter_name& input : inputs) require(input);
    if (formula.whole.reads_transcript) require(key_name<transcript_key>);
}

/// Whether `test(port, array)` holds for each input and gradient of a call.
bool each_port(const auto& kernel, const call& c, auto test) {
    for (const array_argument& a : c.arrays) {
        for (std::size_t i = 0; i < kernel.formula.inputs.size(); ++i) {
            if (a.belongs_to(kernel.formula.inputs[i]) && !test(kernel.ports[i], a)) return false;
        }
    }
    return true;
}

/// Whether a kernel computes each gradient that a call wants.
bool has_gradients(const auto& kernel, const call& c) {
    return each_port(kernel, c, [](const port_type& port, const array_argument& a) {
        return !a.is_gradient() || port.has_gradient;
    });
}

/// Whether it can also run the call. Unless it computes in its own element type, so that arrays can be
/// converted to that, it must take each per-element array as it is stored.
template <class Kernel, class T = typename Kernel::real>
bool serves(const Kernel& kernel, const call& c) {
    return has_gradients(kernel, c) &&
           each_port(kernel, c, [](const port_type& port, const array_argument& a) {
               return port.element == dtype_of<T> || port.takes_as_stored(a);
           });
}

/// The sets of inputs whose gradients have a kernel in a table, smallest first. All subsets would take too
/// long to compile, and these are the ones that training asks for.
template <class F, class Inputs = mp::mp_remove_if<inputs_of<F>, is_label>>
using gradient_sets = mp::mp_unique<mp::mp_list<mp::mp_list<>, mp::mp_copy_if<Inputs, is_model_output>,
                                                mp::mp_remove<Inputs, truth_key>, Inputs>>;

template <class Element>
using real_of = mp::mp_if<std::is_same<Element, double>, double, float>;

/// The ports of a kernel in a table. If the formula has statistics, the gradient of float16 inputs is in
/// float, since it comes before any loss scale.
template <class F, class Element, class Wanted>
struct table_ports {
    using gradient =
        mp::mp_if_c<std::is_same_v<Element, float16> && form_of<F>.reduces_batch, float, Element>;
    using set = mp::mp_if<mp::mp_is_list<Wanted>, Wanted, mp::mp_list<>>;
    template <class Input>
    using fn =
        port_for<Input, real_of<Element>, Element, mp::mp_if<mp::mp_contains<set, Input>, gradient, void>>;
    using type = mp::mp_transform<fn, inputs_of<F>>;
};

/// A formula with a table of kernels, for per-element inputs of each of the `Elements`, halves first. A call
/// runs the first that serves it.
template <class F, divisor By, class Elements>
class dynamic_kernels final : public erased_kernels {
public:
    constexpr explicit dynamic_kernels(const F& row_formula) : formula_(row_formula) {}

    const signature& formula() const override { return signature_for<F>; }

    void run(call& c) const override {
        check_names(c, formula(), false);
        with_kernel<gradient_sets<F>>(
            c, [&](const auto& kernel) { run_on_cpu<By, all_elements>(c, kernel, formula_.numbers.data()); });
    }

    row_count count(call& c) const override {
        check_names(c, formula(), true);
        const row_count counted = count_on_cpu<kernel_class<F, double>, all_elements>(c, formula());
        if constexpr (form_of<F>.reduces_batch) {
            with_kernel<mp::mp_list<statistics_alone>>(c, [&]<class T>(const sweep_kernels<T>& kernels) {
                kernels.add_statistics(c, converter_for<T, all_elements>, formula_.numbers.data());
            });
        }
        return counted;
    }

private:
    /// Calls `f` with the first kernel that serves a call, among those for these sets of gradients.
    template <class Sets>
    static void with_kernel(const call& c, auto f) {
        bool found = false;
        mp::mp_for_each<mp::mp_product<mp::mp_list, Elements, Sets>>(
            [&]<class Element, class Wanted>(mp::mp_list<Element, Wanted>) {
                using T = real_of<Element>;
                const auto& kernel =
                    kernel_of<F, T, typename table_ports<F, Element, Wanted>::type, Wanted>::value;
                if (found || precision_of(c.arrays) != dtype_of<T> || !serves(kernel, c)) return;
                found = true;
                f(kernel);
            });
        if (!found) fail("this loss has no kernel for the element types of its inputs");
    }

    F formula_;
};

template <class F, class Wanted>
constexpr bool has_second_derivatives() {
    if constexpr (mp::mp_any_of<Wanted, is_hessian>::value)
        return !program_of<F, Wanted>().lacks_second_derivative;
    return true;
}

/// A formula whose calls each compile the kernel that they need.
template <class F>
struct static_kernels {
    using formula_type = F;

    F row_formula;

    static constexpr bool has_statistics() { return form_of<F>.reduces_batch; }

    /// `MaySpill` is whether the gradients' buffers last from one sweep to the next.
    template <class Reduction, class T, class Elements, bool MaySpill = true>
    void run(call& c) const {
        using inputs = kernel_inputs<F, mp::mp_transform<mp::mp_first, Elements>>;
        using ports = mp::mp_transform_q<ports_in_place<T, Elements>, inputs>;
        using wanted = wanted_by<inputs, ports>;
        static_assert(
            has_second_derivatives<F, wanted>(),
            "hessian needs a second derivative that a primitive of this formula lacks, because it is "
            "written on double. Write its value and derivative on auto, as formulas");
        using converted = mp::mp_if<std::is_same<Reduction, reduction::NONE>, converted_elements<Elements, T>,
                                    converted_elements<Elements>>;
        // A table's kernels never spill, since a gradient that their call does not want has no buffer. Beside
        // a scan, computing a value again is the quicker.
        constexpr bool spills = MaySpill && spans_rows<F> && !form_of<F>.reads_transcript &&
                                mp::mp_apply<frame, mp::mp_push_front<ports, T>>::stores_as_computed;
        run_on_cpu<Reduction::divides_by, converted>(c, kernel_of<F, T, ports, wanted, spills>::value,
                                                     row_formula.numbers.data());
    }

    template <class T, class Elements>
    row_count count(call& c) const {
        using converted = converted_elements<Elements>;
        if constexpr (has_statistics()) {
            using ports = mp::mp_transform_q<ports_in_place<T, Elements>, inputs_of<F>>;
            const sweep_kernels<T>& kernels = kernel_of<F, T, ports, statistics_alone>::value;
            const row_count counted = count_on_cpu<sweep_kernels<double>, converted>(c, kernels.formula);
            kernels.add_statistics(c, converter_for<T, converted>, row_formula.numbers.data());
            return counted;
        } else {
            return count_on_cpu<kernel_class<F, double>, converted>(c, signature_for<F>);
        }
    }

    template <divisor By, class Elements>
    dynamic_kernels<F, By, Elements> table() const {
        return dynamic_kernels<F, By, Elements>(row_formula);
    }

    template <divisor By, class Elements>
    std::shared_ptr<const erased_kernels> shared_table() const {
        return std::make_shared<const dynamic_kernels<F, By, Elements>>(row_formula);
    }
};

}  // namespace xloss::detail::XLOSS_ISA
