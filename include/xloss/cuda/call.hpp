#pragma once

#include <concepts>
#include <span>
#include <type_traits>

#include <xloss/cuda/on_queues.hpp>
#include <xloss/cuda/view.hpp>
#include <xloss/loss/loss.hpp>
#include <xloss/strategy/mirrored.hpp>

// The front end of a call on a GPU: the compile-time checks that it has beside those of any call, and the
// choice of its kernels. A wrong call gets one message.

namespace xloss::detail {

template <class Key, class Value>
inline constexpr bool on_device<argument<Key, Value>> =
    one_of<Key, key::on> || on_device<std::remove_cvref_t<Value>>;

namespace gpu {

/// A scalar's number may come from the host.
template <class Arg>
concept binds_host_number =
    input_key<key_of<Arg>> && scalar_key<key_of<Arg>> && array<typename Arg::value_type>;

template <class Arg>
concept binds_host_array = array<typename Arg::value_type> && !binds_host_number<Arg>;

template <class Arg>
concept binds_doubles = device_view<std::remove_cvref_t<typename Arg::value_type>> && requires(Arg arg) {
    { arg.value.data() } -> std::convertible_to<const double*>;
};

template <class Arg, class Queues>
concept binds_queues = one_of<key_of<Arg>, key::on> && std::is_lvalue_reference_v<typename Arg::value_type> &&
    std::convertible_to<typename Arg::value_type, Queues>;

/// Whether what the arrays hold may bear on how much their rows count.
template <class Reduction, class... Args>
inline constexpr bool counts_by_contents = given<key::mask, Args...> || given<key::ignore_label, Args...> ||
                                           (Reduction::divides_by == divisor::weight &&
                                            (given<key::weight, Args...> ||
                                             given<key::class_weight, Args...>));

template <class F>
concept ends_per_group = formula<F> && form_of<F>
.example() == grain::group;

/// Whether `Args` are right for a call on a GPU. If not, it fires one error.
template <class Reduction, class FrontEnd, class Context, class... Args>
constexpr bool suits_device() {
    using Executor = executor_t<Context>;
    constexpr bool shards = strategy_policy<Executor> && !replica_of_any<Executor>;
    constexpr bool in_one_process =
        one_of<Executor, no_replica, strategy::mirrored, strategy::mirrored::replica>;
    using F = typename FrontEnd::formula_type;
    constexpr bool device_divides = (counts_by_contents<Reduction, Args...> ||
                                     ends_per_group<F>)&&Reduction::divides_by != divisor::one &&
                                    !given<key::global_batch, Args...>;
    constexpr bool exchanges = (device_divides || needs_statistics<F>)&&!is_step<Context>;
    if constexpr (!formula<F>) {
        static_assert(
            never<Context>,
            "this loss has kernels for the host alone. On a GPU, call the loss that make_loss returns");
    } else if constexpr (why_host_only<F>() != host_only::no) {
        static_assert(why_host_only<F>() != host_only::scans, XLOSS_CTC_ON_DEVICE);
        static_assert(why_host_only<F>() != host_only::calls_host, XLOSS_CALL_ON_DEVICE);
    } else if constexpr ((binds_host_array<Args> || ...)) {
        static_assert(
            never<Context>,
            "host and device arrays are mixed. In a call on a GPU every array is an xl::cuda::view, the "
            "labels, weights and masks too: copy the others to the device");
    } else if constexpr (is_once<Context> || given<key::running, Args...> || (shards && !in_one_process)) {
        static_assert(
            never<Context>,
            "on a GPU there is no once, no running, and only strategy::mirrored shards for you. Call "
            "the loss on each replica's own rows, and write replica.reduce(result.get(), mean) for a running "
            "mean");
    } else if constexpr (exchanges && (!in_one_process || given<key::planned, Args...>)) {
        static_assert(
            never<Context>,
            "this divisor or these statistics depend on arrays on the device, and neither planned nor "
            "another process can learn them without waiting. Count the step from host arrays, with "
            "loss.count, or give global_batch");
    } else if constexpr ((0 + ... + one_of<key_of<Args>, key::on>) != 1) {
        static_assert(never<Context>,
                      "a call on device arrays names its stream, once: add xl::cuda::on = queue, with an "
                      "xl::cuda::queue");
    } else if constexpr (!shards && !(binds_queues<Args, cuda::queue&> || ...)) {
        static_assert(never<Context>,
                      "on takes an xl::cuda::queue that outlives the call. Make one from your stream, "
                      "once: xl::cuda::queue queue{stream}");
    } else if constexpr (shards && !(binds_queues<Args, std::span<cuda::queue>> || ...)) {
        static_assert(never<Context>,
                      "a call that shards the batch needs a queue for each replica: pass on = queues, "
                      "with a std::vector<xl::cuda::queue>");
    } else if constexpr ((binds_doubles<Args> || ...)) {
        static_assert(never<Context>,
                      "a GPU computes in float, and takes no doubles: bind float, float16 or bfloat16");
    } else if constexpr (one_of<Reduction, reduction::NONE> && !given<key::out, Args...>) {
        static_assert(never<Context>,
                      "a call on a GPU allocates nothing, so NONE needs a buffer for the rows' values: add "
                      "xl::out = view");
    } else {
        return true;
    }
    return false;
}

/// What a call on a GPU returns after its compile error.
struct refused_future {
    refused_share<share> get() const { return {}; }
    operator double() const { return 0; }
};

/// An argument as the checks and the description of any call take it: a device's view as its addresses.
template <class Arg>
decltype(auto) as_addresses(const Arg& arg) {
    if constexpr (on_device<Arg> && !given<unnamed, Arg> && !given<key::on, Arg>) {
        using addresses = std::remove_cvref_t<decltype(arg.value.addresses())>;
        return argument<key_of<Arg>, addresses>{arg.value.addresses()};
    } else {
        return arg;
    }
}

inline std::span<cuda::queue> as_span(cuda::queue& one) { return {&one, 1}; }
inline std::span<cuda::queue> as_span(std::span<cuda::queue> several) { return several; }

/// `OnHost` lists the inputs whose numbers lie on the host.
template <class Reduction, class OnHost, class F, class Context, class... Args>
auto call_on_device(const F& row_formula, Context& where, const Args&... args) {
    if constexpr (arguments_are_right<Reduction, F, inputs_of<F>, Args...>()) {
        using elements = elements_of<Args...>;
        using inputs = kernel_inputs<F, mp::mp_transform<mp::mp_first, elements>>;
        using ports = mp::mp_transform_q<ports_in_place<float, elements>, inputs>;
        using result = mp::mp_if_c<one_of<Reduction, reduction::NONE>, void,
                                   mp::mp_if_c<gives_share<std::remove_const_t<Context>>, share, double>>;
        described_call<array_keys<Args...>> c(Reduction::divides_by, describe_context(where), args...);
        for (array_argument& a : c.arrays) {
            for (const parameter_name& input : names_of<OnHost>)
                a.stays_on_host |= a.is == role::input && a.belongs_to(input);
        }
        queues_back_end kernels(kernels_of<F, ports, wanted_by<inputs, ports>>::value,
                                row_formula.numbers.data(), as_span(value_of<key::on>(args...)));
        return cuda::future<result>(kernels.enqueue(c));
    } else {
        return refused_future{};
    }
}

}  // namespace gpu

template <class Reduction>
struct device_call {
    template <class FrontEnd, class Context, class... Args>
    static auto enqueue(const FrontEnd& front_end, Context& where, const Args&... args) {
        if constexpr (gpu::suits_device<Reduction, FrontEnd, std::remove_const_t<Context>, Args...>()) {
            using on_host = mp::mp_append<
                mp::mp_if_c<gpu::binds_host_number<Args>, mp::mp_list<key_of<Args>>, mp::mp_list<>>...>;
            return gpu::call_on_device<Reduction, on_host>(front_end.kernels.row_formula, where,
                                                           gpu::as_addresses(args)...);
        } else {
            return gpu::refused_future{};
        }
    }
};

}  // namespace xloss::detail
