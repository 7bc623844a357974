#pragma once

#include <cstddef>
#include <span>
#include <type_traits>

#include <xloss/cuda/bind.hpp>
#include <xloss/cuda/future.hpp>
#include <xloss/cuda/launch.hpp>
#include <xloss/cuda/replicas.hpp>
#include <xloss/cuda/signature.hpp>
#include <xloss/loss/loss.hpp>

// A call on arrays in a GPU's memory: from arguments to kernels on a stream, and a future of their result.

namespace xloss::detail {
namespace gpu {

/// What the host can know of a call's divisor. Where the device finds it, that is only which count it is
/// from.
template <class Needs, class Ground>
normaliser normaliser_for(const accounting& terms, const geometry& batch, const Ground& base) {
    if (terms.known) return *terms.known;
    if constexpr (Needs::device_divides) return {.count = normaliser::of({}).count};
    row_count local{batch.leading[0], batch.rows, {}};
    local.counted.add(static_cast<double>(batch.rows));
    if constexpr (replica_of_any<Ground>) local = base.sum(local);
    return terms.counted(local);
}

/// Enqueues what a replica's rows need before their loss, and tells the loss's kernel where its divisor is.
template <class Needs, class Operands, class Replica>
divisor_source divide(const Operands& call, const accounting& terms, const normaliser& step,
                      const Replica& replica, const queue_state& on) {
    const double factor = terms.grad_scale * replica.gradient_factor();
    if constexpr (Needs::device_counts) launch_count(call, terms.by == divisor::weight, on);
    if constexpr (!Needs::device_divides) {
        return {.known = step.divisor, .known_scale = gradient_multiplier<float>(factor, step.divisor)};
    } else if constexpr (one_of<Replica, alone>) {
        return {.grad_scale = factor, .counts = &on.memory->own.count, .replicas = 1};
    } else {
        exchange_counts(replica, on);
        return {.grad_scale = factor,
                .counts = on.memory->counts,
                .replicas = static_cast<unsigned>(replica.count())};
    }
}

template <class Reduction, class F, class Place, class... Staged>
auto call_staged(const F& row_loss, Place& where, std::span<cuda::queue> queues, Staged... args) {
    using types = device_types<F, Staged...>;
    using lines = serialised<typename types::program>;
    using needs = counting<Reduction, std::remove_const_t<Place>, Staged...>;
    using result =
        std::conditional_t<one_of<Reduction, reduction::NONE>, void,
                           std::conditional_t<gives_share<std::remove_const_t<Place>>, share, double>>;
    if constexpr (lines::order.calls_host) {
        static_assert(
            never<F>,
            "this formula has a primitive written on double, which is a function of the host. Write its "
            "value and derivative on auto, as formulas, and it runs on a GPU too");
        return refused_future{};
    } else {
        auto& base = ground(where);
        geometry batch = check_arguments<types>(args...);
        if constexpr (replica_of_any<ground_of<Place>>) batch.replica = base.index();
        const auto whole = make_job<types>(batch, inputs_of<F>{}, args...);
        const accounting terms = account<Reduction>(where, needs{batch}, args...);
        const normaliser step = normaliser_for<needs>(terms, batch, base);

        const auto enqueue = [&](const auto& replica, const split& mine, cuda::queue& q) {
            const device_scope here(q.device());
            auto call = whole;
            call.begin = static_cast<unsigned>(mine.begin() * batch.rows_per_entry());
            call.end = static_cast<unsigned>(mine.end() * batch.rows_per_entry());
            const divisor_source by = divide<needs>(call, terms, step, replica, state_of(q));
            launch_loss(typename lines::type{}, call, row_loss.numbers, by, state_of(q));
        };
        if constexpr (shards<Place>) {
            run_joined(base, queues, [&](auto& replica, cuda::queue& q) {
                enqueue(replica, replica.shard(batch.leading[0]), q);
            });
        } else {
            enqueue(base, split(batch.leading[0], 0, 1), queues.front());
        }
        return cuda::future<result>(
            receipt(queues, {batch, types::program::inputs, step, terms.by, needs::device_counts}));
    }
}

/// An argument as the checks of any call know it: a device's view as its addresses.
template <class Arg>
decltype(auto) plain(const Arg& arg) {
    if constexpr (on_device<Arg> && !given<unnamed, Arg>) {
        using addresses = std::remove_cvref_t<decltype(arg.value.addresses())>;
        return argument<key_of<Arg>, addresses>{arg.value.addresses()};
    } else {
        return arg;
    }
}

inline std::span<cuda::queue> as_span(cuda::queue& one) { return {&one, 1}; }
inline std::span<cuda::queue> as_span(std::span<cuda::queue> several) { return several; }

template <class Reduction, class F, class Place, class... Args>
auto call_plain(const F& row_loss, Place& where, std::span<cuda::queue> queues, const Args&... args) {
    if constexpr (arguments_are_right<Reduction, inputs_of<F>, Args...>()) {
        return call_staged<Reduction>(row_loss, where, queues, stage(args)...);
    } else {
        return refused_future{};
    }
}

/// Rotates the arguments until `on` is the first, and calls with the rest. Tuples would compile more slowly.
template <class Reduction, class F, class Place, class First, class... Rest>
auto call_on_queues(const F& row_loss, Place& where, First& first, Rest&... rest) {
    if constexpr (given<key::on, First>) {
        return call_plain<Reduction>(row_loss, where, as_span(first.value), plain(rest)...);
    } else {
        return call_on_queues<Reduction>(row_loss, where, rest..., first);
    }
}

}  // namespace gpu

template <class Reduction>
struct device_call {
    template <class F, class Place, class... Args>
    static auto enqueue(const F& row_loss, Place& where, Args&... args) {
        if constexpr (gpu::suits_device<Reduction, std::remove_const_t<Place>,
                                        std::remove_const_t<Args>...>()) {
            return gpu::call_on_queues<Reduction>(row_loss, where, args...);
        } else {
            return gpu::refused_future{};
        }
    }
};

}  // namespace xloss::detail
