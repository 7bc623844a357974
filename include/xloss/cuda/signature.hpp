#pragma once

#include <concepts>
#include <span>
#include <type_traits>

#include <xloss/cuda/queue.hpp>
#include <xloss/cuda/view.hpp>
#include <xloss/loss/geometry.hpp>
#include <xloss/loss/place.hpp>
#include <xloss/strategy/mirrored.hpp>

// The compile-time checks that a call on a GPU has beside those of any call. A wrong call gets one message.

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

/// Whether a call there splits the batch between a strategy's replicas.
template <class Place>
concept shards = strategy_policy<ground_of<Place>> && !replica_of_any<ground_of<Place>>;

/// What of a call's divisor only the device can know.
template <class Reduction, class Place, class... Args>
struct counting {
    const geometry& batch;

    static constexpr bool masks() { return given<key::mask, Args...> || given<key::ignore_label, Args...>; }
    static constexpr bool weights() {
        return given<key::weight, Args...> || given<key::class_weight, Args...>;
    }

    static constexpr bool by_contents = masks() || (weights() && Reduction::divides_by == divisor::weight);
    static constexpr bool device_divides = by_contents && Reduction::divides_by != divisor::one &&
                                           !is_step<Place> && !given<key::global_batch, Args...>;

    /// A share also says how much its own rows count.
    static constexpr bool device_counts =
        device_divides || (by_contents && gives_share<Place> && !given<key::out, Args...>);
};

/// Whether `Args` are right for a call on a GPU from `Place`.
template <class Reduction, class Place, class... Args>
constexpr bool suits_device() {
    constexpr bool device_divides = counting<Reduction, Place, Args...>::device_divides;
    constexpr bool in_one_process =
        one_of<ground_of<Place>, alone, strategy::mirrored, strategy::mirrored::replica>;
    if constexpr ((binds_host_array<Args> || ...)) {
        static_assert(
            never<Place>,
            "host and device arrays are mixed. In a call on a GPU every array is an xl::cuda::view, the "
            "labels, weights and masks too: copy the others to the device");
    } else if constexpr (is_once<Place> || given<key::running, Args...> ||
                         (shards<Place> && !in_one_process)) {
        static_assert(
            never<Place>,
            "on a GPU there is no once, no running, and only strategy::mirrored shards for you. Call the "
            "loss "
            "on each replica's own rows, and write replica.reduce(result.get(), mean) for a running mean");
    } else if constexpr (device_divides && (!in_one_process || given<key::planned, Args...>)) {
        static_assert(never<Place>,
                      "this divisor depends on a mask, labels or weights on the device, and neither planned "
                      "nor another "
                      "process can learn it without waiting. Count the step from host arrays, with "
                      "loss.count, or give global_batch");
    } else if constexpr ((0 + ... + one_of<key_of<Args>, key::on>) != 1) {
        static_assert(never<Place>,
                      "a call on device arrays names its stream, once: add xl::cuda::on = queue, with an "
                      "xl::cuda::queue");
    } else if constexpr (!shards<Place> && !(binds_queues<Args, cuda::queue&> || ...)) {
        static_assert(never<Place>,
                      "on takes an xl::cuda::queue that outlives the call. Make one from your stream, "
                      "once: xl::cuda::queue queue{stream}");
    } else if constexpr (shards<Place> && !(binds_queues<Args, std::span<cuda::queue>> || ...)) {
        static_assert(never<Place>,
                      "a call that shards the batch needs a queue for each replica: pass on = queues, "
                      "with a std::vector<xl::cuda::queue>");
    } else if constexpr ((binds_doubles<Args> || ...)) {
        static_assert(never<Place>,
                      "a GPU computes in float, and takes no doubles: bind float, float16 or bfloat16");
    } else if constexpr (one_of<Reduction, reduction::NONE> && !given<key::out, Args...>) {
        static_assert(never<Place>,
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

}  // namespace gpu
}  // namespace xloss::detail
