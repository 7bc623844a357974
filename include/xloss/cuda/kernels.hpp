#pragma once

#include <array>
#include <span>
#include <type_traits>
#include <utility>

#include <xloss/cuda/launch.hpp>
#include <xloss/loss/loss.hpp>

// The kernels of a formula on a GPU, which are all the code that it instantiates there.

namespace xloss::detail::gpu {

struct device_sweep {
    const sweep& ports;
    void (*launch)(const kernel_call&, const device_stream&);
};

/// Those for one choice of element types and gradients. A formula of one row has one sweep.
struct device_kernels {
    const signature& formula;
    const port_type* ports;  ///< by input
    const plan& shared;
    std::span<const device_sweep> sweeps;
    void (*weigh)(const weight_rules&, const strided* labels, const weighing&, const device_stream&);
};

/// The program of a formula of one row, as a sweep whose port i is the arrays of input i.
constexpr sweep as_sweep(const program& whole, const input_role* inputs) {
    sweep all{.has_value = true, .has_columns = true, .port_count = whole.input_count};
    for (int i = 0; i < all.port_count; ++i) {
        all.ports[i].per_element = whole.per_element[i];
        if (inputs[i].hessian_of == none) all.ports[i].source = {port_use::array, i};
        if (whole.gradients[i] != none) all.ports[i].target = {port_use::array, i};
    }
    return all;
}

template <class Compiled>
struct only_sweep : Compiled {
    static constexpr sweep ports = as_sweep(Compiled::value, Compiled::inputs);
};

inline constexpr plan no_temporaries{};

/// The plan of `F`, and its sweeps as a list.
template <class F, class Wanted>
struct device_plan {
    using inputs = kernel_inputs<F, Wanted>;
    using sweeps = mp::mp_list<only_sweep<compiled<F, Wanted>>>;
    static constexpr const plan& shared = no_temporaries;
};

template <spans_rows F, class Wanted>
struct device_plan<F, Wanted> {
    using planned = planned_sweeps<F, Wanted>;
    template <class Number>
    using sweep_at = compiled_sweep<planned, Number::value>;

    using inputs = typename planned::inputs;
    using sweeps = mp::mp_transform<sweep_at, mp::mp_iota_c<planned::planner.sweep_count>>;
    static constexpr const plan& shared = planned::shared;
};

/// Why a formula cannot run on a GPU.
enum class host_only : std::uint8_t { no, scans, calls_host };

template <class F>
constexpr host_only why_host_only() {
    if (form_of<F>.reads_transcript) return host_only::scans;
    const graph& code = program_of<F>().code;
    for (int id = 0; id < code.size; ++id) {
        if (code[id].code == op::call) return host_only::calls_host;
    }
    return host_only::no;
}

// The messages that both the compiler and a run give.
#define XLOSS_CTC_ON_DEVICE "ctc runs on the host alone. Copy its arrays there"
#define XLOSS_CALL_ON_DEVICE                                                                      \
    "this formula has a primitive written on double, which is a function of the host. Write its " \
    "value and derivative on auto, as formulas, and it runs on a GPU too"

template <class Sweep, class F, class Inputs, class... Ports>
struct launcher_of {
    static constexpr reach reach_of(int i) {
        const sweep_port& p = Sweep::ports.ports[i];
        const bool is_array = p.source.use == port_use::array;
        if (p.per_element) return is_array ? reach::tile : reach::global;
        return is_array && names_of<Inputs>[std::size_t(p.source.index)].is_label() ? reach::label
                                                                                    : reach::row;
    }

    template <int I, class Typed = typename kernel_of_sweep<Sweep, float, Ports...>::template port_at<I>>
    using port_at = bound_port<reach_of(I), typename Typed::element, typename Typed::gradient, Typed::adds>;

    template <int... I>
    static constexpr device_sweep with(indices<I...> /*ports*/) {
        using code = typename serialised<Sweep, F::count>::type;
        return {Sweep::ports, program_kernels<code, Sweep::ports.scalar_count, port_at<I>...>::launch};
    }
};

/// What runs `F` on a GPU, with a port for each of its kernels' inputs.
template <class F, class Ports, class Wanted, class Sweeps = typename device_plan<F, Wanted>::sweeps>
struct kernels_of;

template <class F, class... Ports, class Wanted, class... Sweeps>
struct kernels_of<F, mp::mp_list<Ports...>, Wanted, mp::mp_list<Sweeps...>> {
    using inputs = typename device_plan<F, Wanted>::inputs;

    static constexpr signature formula = signature_of<F, inputs>(program_of<F, Wanted>());
    static constexpr device_sweep sweeps[] = {launcher_of<Sweeps, F, inputs, Ports...>::with(
        std::make_integer_sequence<int, Sweeps::ports.port_count>{})...};
    static constexpr device_kernels value{formula, port_types<Ports...>, device_plan<F, Wanted>::shared,
                                          sweeps, launch_weighing<mp::mp_count_if<inputs, is_label>::value>};
};

}  // namespace xloss::detail::gpu
