#pragma once

#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include <xloss/array/array.hpp>
#include <xloss/call/describe.hpp>
#include <xloss/loss/no_arithmetic.hpp>
#include <xloss/reduction/rules.hpp>
#include <xloss/strategy/one_device.hpp>
#include <xloss/strategy/replica.hpp>

// The calls of a loss: they check their arguments at compile time, describe them, and hand that to the
// formula's kernels.

namespace xloss::detail {

/// What a call returns after its compile error. It passes for any result, so that no second error follows.
using refused_result = refused_share<share>;

/// What `make_loss` returns after its compile error.
template <class Result>
struct basic_refused_loss : loss_operators::no_arithmetic {
    using arithmetic = no_arithmetic;

    template <class... Args>
    Result operator()(Args&&... /*args*/) const {
        return {};
    }

    template <class... Args>
    refused_result count(Args&&... /*args*/) const {
        return {};
    }
};

using refused_loss = basic_refused_loss<refused_result>;

template <class T>
concept made_loss = requires(const T& loss) {
    loss.row_formula();
};

/// Whether a loss may have these policies. If not, it fires one error.
template <reduction_policy Reduction, strategy_policy Strategy>
constexpr bool policies_are_right() {
    constexpr bool right =
        compatible<Reduction, Strategy>;  // a concept in the assertion would explain itself
    static_assert(
        right,
        "AUTO (the default) and SUM_OVER_BATCH_SIZE would average over one replica's rows, and give a "
        "loss that depends on the split. Under a replicated strategy write SUM_OVER_GLOBAL_BATCH for "
        "the mean over all replicas, or SUM, or NONE");
    return right;
}

inline void refuse_inside_run(divisor by) {
    if (by == divisor::one || !inside_run()) return;
    fail<std::logic_error>(
        "an averaging one_device loss was called inside run, where it would average over this replica's rows "
        "alone. Write make_loss<reduction::SUM_OVER_GLOBAL_BATCH, strategy::mirrored> and pass the replica");
}

/// Whether an argument binds `linear`, `pairwise` or `diagonal`, and the plain argument that stands in for it
/// while a call is checked. <xloss/head/arguments.hpp> specialises them.
template <class Arg>
inline constexpr bool binds_head = false;
template <class Arg>
struct stand_in : std::type_identity<Arg> {};

template <class... Args>
concept has_head = (binds_head<Args> || ...);

/// A call on a GPU. <xloss/cuda.hpp> defines it.
template <class Reduction>
struct device_call;

/// Describes a call on host arrays, has it `run`, and returns its result.
template <class Reduction, class Context, class... Args>
XLOSS_PER_ISA [[gnu::noinline]] auto call_on_host(function_ref<void(call&)> run, Context& where,
                                                  const Args&... args) {
    described_call<array_keys<Args...>> c(Reduction::divides_by, describe_context(where), args...);
    if constexpr (given<key::out, Args...>) {
        run(c);
    } else if constexpr (one_of<Reduction, reduction::NONE>) {
        using T = real_for<Args...>;
        std::optional<tensor<T>> values;
        const auto make = [&](const shape& leading) {
            return values.emplace(make_tensor<T>(leading)).data();
        };
        c.make_values = make;
        run(c);
        return tensor<T>(std::move(*values));
    } else if constexpr (gives_share<std::remove_const_t<Context>>) {
        run(c);
        return c.result;
    } else {
        c.wants_loss = true;
        run(c);
        return c.loss;
    }
}

struct openblas;

/// A call on arrays that has a head. <xloss/linear.hpp> defines it.
template <class Kernels, class Library = openblas>
struct head_call;

/// The front end of a loss on arrays. Another, such as that for LibTorch's tensors, has the same members.
template <class Kernels>
struct array_front_end {
    using formula_type = typename Kernels::formula_type;

    /// The type as which an argument is checked.
    template <class Arg>
    using seen_as = typename stand_in<Arg>::type;

    /// Whether the heads among some arguments are right. If not, it fires one error.
    template <class... Args>
    static constexpr bool takes_heads() {
        constexpr bool has_products = requires { sizeof(head_call<Kernels>); };
        static_assert(has_products,
                      "heads on arrays multiply with OpenBLAS. Include <xloss/linear.hpp>, and link with it");
        if constexpr (has_products) return head_call<Kernels>::template takes<Args...>();
        return false;
    }

    Kernels kernels;

    template <class Reduction, class Context, class... Args>
    XLOSS_PER_ISA auto run(Context& where, const Args&... args) const {
        if constexpr (has_head<Args...>) {
            return head_call<Kernels>::template run<Reduction>(kernels, where, args...);
        } else {
            const auto launch = [this](call& c) {
                kernels.template run<Reduction, real_for<Args...>, elements_of<Args...>>(c);
            };
            return call_on_host<Reduction>(launch, where, args...);
        }
    }

    template <class... Args>
    XLOSS_PER_ISA row_count count(divisor by, const execution_context& where, const Args&... args) const {
        if constexpr (has_head<Args...>) {
            return head_call<Kernels>::count(kernels, by, where, args...);
        } else {
            described_call<array_keys<Args...>> c(by, where, args...);
            return kernels.template count<real_for<Args...>, elements_of<Args...>>(c);
        }
    }
};

/// Stands for a front end in a call that says nothing of heads.
struct without_heads {
    template <class...>
    static constexpr bool takes_heads() {
        return true;
    }
};

template <class FrontEnd, class... Args>
using judge_of_heads =
    mp::mp_if_c<has_head<Args...> || given<key::head_bytes, Args...>, FrontEnd, without_heads>;

template <class Key>
concept tells_rows =
    (input_key<Key> && key_name<Key>.varies_by() != grain::batch) || one_of<Key, key::mask, key::weight>;

template <class Key>
concept only_for_calls = output_key<Key> || one_of<Key, key::global_batch, key::planned, key::running>;

template <class F>
inline constexpr bool needs_statistics = false;
template <formula F>
inline constexpr bool needs_statistics<F> = form_of<F>.reduces_batch;

/// Whether `Args` describe a micro-batch to `count`. If not, it fires one error. It takes what decides the
/// divisor: the labels, `mask`, `weight`, `class_weight` and `ignore_label`. Any other input only tells the
/// rows' shape, unless the formula has statistics, which need them all.
template <class Reduction, class F, class... Args>
constexpr bool count_is_right() {
    using required =
        mp::mp_if_c<needs_statistics<F>, known_inputs<F>, mp::mp_copy_if<known_inputs<F>, is_label>>;
    constexpr bool has_rows =
        !mp::mp_empty<required>::value || (tells_rows<key_of<Args>> || ...) || given<unnamed, Args...>;
    if constexpr (has_rows && !(only_for_calls<key_of<Args>> || ...)) {
        return arguments_are_right<Reduction, F, required, Args...>();
    } else {
        static_assert(
            never<F>,
            "count takes a micro-batch's labels, masks and weights, or an input to tell its shape, as in "
            "loss.count(replica, label = y, mask = m). Gradients and divisors belong to the calls");
        return false;
    }
}

/// Whether the only argument of `count` is a function that passes on those of each micro-batch.
template <class Arg>
concept passes_on_arguments = given<unnamed, Arg> && !array<Arg> && !one_of<Arg, dynamic_array>;

/// Counts micro-batches, one a call.
template <class Reduction, class FrontEnd>
struct micro_batch_counter {
    const FrontEnd& front_end;
    row_count& total;
    statistics_counter* statistics = nullptr;

    template <class... Args>
    XLOSS_PER_ISA void operator()(const Args&... args) const {
        if constexpr (!judge_of_heads<FrontEnd, Args...>::template takes_heads<Args...>()) {
            return;
        } else if constexpr (count_is_right<Reduction, typename FrontEnd::formula_type,
                                            typename FrontEnd::template seen_as<Args>...>()) {
            total += front_end.count(Reduction::divides_by, {.counter = statistics}, args...);
        }
    }
};

/// Those that count a step together. A strategy's processes each count all their rows.
template <class Executor>
const communicator& counters_at(Executor& where) {
    if constexpr (replica_of_any<Executor>) {
        return where;
    } else if constexpr (strategy_policy<Executor>) {
        require_outside_run();
        return where.peers();
    } else {
        return single_device;
    }
}

/// The base of every loss.
///
/// A call takes the formula's inputs and the keywords of `keywords.hpp`, by name and in any order. It returns
/// a `double`, or on a replica a `share`. Under `NONE` it returns a value for each row, or nothing if `out`
/// takes them. A loss holds no state, so any number of threads may call it at once.
template <class Reduction, class Strategy, class FrontEnd>
class loss_interface {
public:
    using arithmetic = loss_operators::no_arithmetic;
    using reduction_type = Reduction;
    using strategy_type = Strategy;

    /// The loss of a whole batch, under `one_device`.
    template <class... Args>
    XLOSS_PER_ISA auto operator()(Args&&... args) const {
        refuse_inside_run(Reduction::divides_by);
        return call_in(on_one_device, args...);
    }

    /// Given a replica or a step, its share of the loss. Given the strategy, the loss of a batch that it
    /// shards.
    template <call_context Context, class... Args>
    XLOSS_PER_ISA auto operator()(Context&& where, Args&&... args) const {
        return call_in(where, args...);
    }

    /// The step of a batch that takes several calls, under `one_device`.
    template <class... Args>
    XLOSS_PER_ISA auto count(Args&&... args) const {
        refuse_inside_run(Reduction::divides_by);
        return count_in(on_one_device, args...);
    }

    /// The step of a batch that takes several calls, found in one collective. The arguments are either the
    /// labels, masks and weights of all of it, by name, or a function that passes on each micro-batch's:
    ///
    ///     loss.count(replica, [&](auto add) { for (auto& m : parts) add(label = m.y, mask = m.real); })
    ///
    /// A formula with a batch reduction needs every input, and calls the function once for each of its
    /// phases.
    template <call_context Context, class... Args>
    XLOSS_PER_ISA auto count(Context&& where, Args&&... args) const {
        static_assert(std::is_lvalue_reference_v<Context>,
                      "a step refers to its replica: pass a variable to count");
        return count_in(where, args...);
    }

    constexpr const FrontEnd& front_end() const { return front_end_; }

protected:
    XLOSS_PER_ISA constexpr explicit loss_interface(decltype(FrontEnd::kernels) kernels)
        : front_end_{std::move(kernels)} {}

private:
    template <class Context, class... Args>
    XLOSS_PER_ISA auto call_in(Context& where, const Args&... args) const {
        using F = typename FrontEnd::formula_type;
        if constexpr (!context_is_right<Reduction, Strategy, std::remove_const_t<Context>,
                                        key_of<Args>...>()) {
            return refused_result{};
        } else if constexpr (!judge_of_heads<FrontEnd, Args...>::template takes_heads<Args...>()) {
            return refused_result{};
        } else if constexpr ((on_device<Args> || ...)) {
            return device_call<Reduction>::enqueue(front_end_, where, args...);
        } else if constexpr (!arguments_are_right<Reduction, F, known_inputs<F>,
                                                  typename FrontEnd::template seen_as<Args>...>()) {
            return refused_result{};
        } else {
            return front_end_.template run<Reduction>(where, args...);
        }
    }

    template <class Context, class... Args>
    XLOSS_PER_ISA auto count_in(Context& where, Args&... args) const {
        if constexpr (!executor_is_right<Strategy, std::remove_const_t<Context>>()) {
            return refused_result{};
        } else {
            constexpr divisor by = Reduction::divides_by;
            const auto pass = [&](statistics_counter& statistics) {
                row_count local;
                const micro_batch_counter<Reduction, FrontEnd> add{front_end_, local, &statistics};
                if constexpr (sizeof...(Args) == 1 &&
                              (passes_on_arguments<
                                   typename FrontEnd::template seen_as<std::remove_const_t<Args>>> &&
                               ...)) {
                    (args(add), ...);
                } else {
                    add(args...);
                }
                return local;
            };
            step_count step =
                count_step(counters_at(executor_of(where)), by, front_end_.kernels.has_statistics(), pass);
            return counted_step<by, Context>(where, step.found, std::move(step.statistics));
        }
    }

    FrontEnd front_end_;
};

}  // namespace xloss::detail
