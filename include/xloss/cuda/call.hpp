#pragma once

#include <concepts>
#include <span>
#include <type_traits>

#include <xloss/cuda/back_end.hpp>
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

template <class Arg>
concept binds_host_array = array<typename Arg::value_type>;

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

/// Whether `Args` are right for a call on a GPU. If not, it fires one error.
template <class Reduction, class FrontEnd, class Context, class... Args>
constexpr bool suits_device() {
    using Executor = executor_t<Context>;
    constexpr bool shards = strategy_policy<Executor> && !replica_of_any<Executor>;
    constexpr bool in_one_process =
        one_of<Executor, no_replica, strategy::mirrored, strategy::mirrored::replica>;
    constexpr bool device_divides = counts_by_contents<Reduction, Args...> &&
                                    Reduction::divides_by != divisor::one && !is_step<Context> &&
                                    !given<key::global_batch, Args...>;
    if constexpr (!requires(FrontEnd front_end) { front_end.kernels.row_formula; }) {
        static_assert(
            never<Context>,
            "this loss has kernels for the host alone. On a GPU, call the loss that make_loss returns");
    } else if constexpr (spans_rows<decltype(FrontEnd::kernels.row_formula)> ||
                         given<key::offsets, Args...>) {
        static_assert(
            never<Context>,
            "a GPU runs formulas of one row: scalars, columns, groups and batch reductions need host arrays");
    } else if constexpr ((is_hessian<key_of<Args>>::value || ...)) {
        static_assert(never<Context>, "a GPU computes no Hessian: hessian(x) needs host arrays");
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
    } else if constexpr (device_divides && (!in_one_process || given<key::planned, Args...>)) {
        static_assert(
            never<Context>,
            "this divisor depends on a mask, labels or weights on the device, and neither planned nor "
            "another process can learn it without waiting. Count the step from host arrays, with "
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

/// The kernels of `F` for arrays of these `Elements`.
template <class F, class Elements, class Inputs = inputs_of<F>>
struct kernels_of;

template <class F, class Elements, class... Inputs>
struct kernels_of<F, Elements, mp::mp_list<Inputs...>> {
    template <class Input>
    using is_wanted = mp::mp_not<std::is_void<gradient_element<Elements, Input>>>;
    using program = compiled<F, mp::mp_copy_if<inputs_of<F>, is_wanted>>;

    static constexpr typed_name inputs[] = {{key_name<Inputs>, dtype_of<element_at<Elements, Inputs>>}...};

    template <bool MayCount>
    static device_kernels of(const F& row_formula) {
        using launch = program_kernels<
            typename serialised<program>::type, F::count, element_at<Elements, key::weight>,
            element_at<Elements, key::mask>, element_at<Elements, key::class_weight>,
            element_at<Elements, key::out>,
            bound_port<Inputs::holds, element_at<Elements, Inputs>, gradient_element<Elements, Inputs>,
                       adds_gradient<Elements, Inputs>>...>;
        static constexpr signature rules = signature_of<F>(program::value);
        device_kernels kernels{rules, inputs, row_formula.numbers.data(), launch::loss, nullptr};
        if constexpr (MayCount) kernels.launch_count = launch::count;
        return kernels;
    }
};

template <class Reduction, class F, class Context, class... Args>
auto call_on_device(const F& row_formula, Context& where, const Args&... args) {
    if constexpr (arguments_are_right<Reduction, F, inputs_of<F>, Args...>()) {
        using chosen = kernels_of<F, elements_of<Args...>>;
        if constexpr (serialised<typename chosen::program>::order.calls_host) {
            static_assert(
                never<F>,
                "this formula has a primitive written on double, which is a function of the host. Write its "
                "value and derivative on auto, as formulas, and it runs on a GPU too");
            return refused_future{};
        } else {
            using result = mp::mp_if_c<one_of<Reduction, reduction::NONE>, void,
                                       mp::mp_if_c<gives_share<std::remove_const_t<Context>>, share, double>>;
            constexpr bool may_count = counts_by_contents<Reduction, Args...> && !std::is_void_v<result>;
            const device_kernels kernels = chosen::template of<may_count>(row_formula);
            described_call<array_keys<Args...>> c(Reduction::divides_by, describe_context(where), args...);
            return cuda::future<result>(
                device_back_end(kernels, as_span(value_of<key::on>(args...))).enqueue(c));
        }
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
            return gpu::call_on_device<Reduction>(front_end.kernels.row_formula, where,
                                                  gpu::as_addresses(args)...);
        } else {
            return gpu::refused_future{};
        }
    }
};

}  // namespace xloss::detail
