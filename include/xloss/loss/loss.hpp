#pragma once

#include <stdexcept>
#include <type_traits>
#include <utility>

#include <xloss/loss/call.hpp>
#include <xloss/loss/count.hpp>
#include <xloss/loss/no_arithmetic.hpp>
#include <xloss/reduction/rules.hpp>
#include <xloss/strategy/one_device.hpp>
#include <xloss/strategy/replica.hpp>

namespace xloss::detail {

/// What a call returns after its compile error. It passes for any result, so that no second error follows.
using refused_result = refused_share<share>;

/// What `make_loss` returns after its compile error.
struct refused_loss : loss_operators::no_arithmetic {
    using arithmetic = no_arithmetic;

    template <class... Args>
    refused_result operator()(Args&&... /*args*/) const {
        return {};
    }

    template <class... Args>
    refused_result count(Args&&... /*args*/) const {
        return {};
    }
};

/// A call on a GPU. <xloss/cuda.hpp> defines it.
template <class Reduction>
struct device_call;

template <class Policy>
using is_reduction_policy = mp::mp_bool<reduction_policy<Policy>>;
template <class Policy>
using is_strategy_policy = mp::mp_bool<strategy_policy<Policy>>;

template <template <class> class Test, class Default, class... Policies>
using first_or = mp::mp_front<mp::mp_copy_if<mp::mp_list<Policies..., Default>, Test>>;

}  // namespace xloss::detail

namespace xloss::XLOSS_ISA {

/// A formula with its policies. Build one with `make_loss`.
///
/// A call takes the formula's inputs and the keywords of `keywords.hpp`, by name and in any order. It returns
/// a `double`, or on a replica a `share`. Under `NONE` it returns a value for each row, or nothing if `out`
/// takes them. A loss holds no state, so any number of threads may call it at once.
template <formula Formula, reduction_policy Reduction, strategy_policy Strategy,
          class Arithmetic = detail::loss_operators::no_arithmetic>
requires compatible<Reduction, Strategy>
class basic_loss {
public:
    using arithmetic = Arithmetic;
    using reduction_type = Reduction;
    using strategy_type = Strategy;

    constexpr explicit basic_loss(const Formula& row_loss) : formula_(row_loss) {}

    /// The formula that it was made from.
    constexpr const Formula& row_formula() const { return formula_; }

    /// The loss of a whole batch, under `one_device`.
    template <class... Args>
    auto operator()(Args&&... args) const {
        refuse_inside_run();
        return call(detail::here, args...);
    }

    /// Given a replica or a step, its share of the loss. Given the strategy, the loss of a batch that it
    /// shards.
    template <detail::place Place, class... Args>
    auto operator()(Place&& where, Args&&... args) const {
        return call(where, args...);
    }

    /// The step of a batch that takes several calls, under `one_device`.
    template <class... Args>
    auto count(Args&&... args) const {
        refuse_inside_run();
        return count_on(detail::here, args...);
    }

    /// The step of a batch that takes several calls, found in one collective. The arguments are either the
    /// labels, masks and weights of all of it, by name, or a function that passes on each micro-batch's:
    ///
    ///     loss.count(replica, [&](auto add) { for (auto& m : parts) add(label = m.y, mask = m.real); })
    template <detail::place Place, class... Args>
    auto count(Place&& where, Args&&... args) const {
        static_assert(std::is_lvalue_reference_v<Place>,
                      "a step refers to its replica: pass a variable to count");
        return count_on(where, args...);
    }

private:
    static void refuse_inside_run() {
        if (Reduction::divides_by == detail::divisor::one || !detail::inside_run()) return;
        detail::fail<std::logic_error>(
            "an averaging one_device loss was called inside run, where it would average over this replica's "
            "rows alone. Write make_loss<reduction::SUM_OVER_GLOBAL_BATCH, strategy::mirrored> and pass the "
            "replica");
    }

    template <class Place, class... Args>
    auto call(Place& where, Args&... args) const {
        using namespace detail;
        using inputs = inputs_of<Formula>;
        if constexpr (!place_is_right<Reduction, Strategy, std::remove_const_t<Place>, key_of<Args>...>()) {
            return refused_result{};
        } else if constexpr ((on_device<std::remove_const_t<Args>> || ...)) {
            return device_call<Reduction>::enqueue(formula_, where, args...);
        } else if constexpr (!arguments_are_right<Reduction, inputs, std::remove_const_t<Args>...>()) {
            return refused_result{};
        } else {
            return call_on_host<Reduction>(formula_, where, inputs{}, stage(args)...);
        }
    }

    template <class Place, class... Args>
    auto count_on(Place& where, Args&... args) const {
        using namespace detail;
        if constexpr (!ground_is_right<Strategy, std::remove_const_t<Place>>()) {
            return refused_result{};
        } else {
            row_count local;
            const micro_batch_counter<Formula, Reduction> add(local);
            if constexpr (sizeof...(Args) == 1 && given<unnamed, Args...> && !(array<Args> || ...)) {
                (args(add), ...);
            } else {
                add(args...);
            }
            return agree_on_step<Reduction>(where, local);
        }
    }

    Formula formula_;
};

/// The loss of a formula for one example. `Policies` are a reduction and a strategy, in any order; the
/// defaults are `reduction::AUTO` and `strategy::one_device`.
template <class... Policies, class Formula>
constexpr auto make_loss(const Formula& row_loss) {
    using namespace detail;
    constexpr int reductions = (0 + ... + reduction_policy<Policies>);
    constexpr int strategies = (0 + ... + strategy_policy<Policies>);
    using chosen_reduction = first_or<is_reduction_policy, reduction::AUTO, Policies...>;
    using chosen_strategy = first_or<is_strategy_policy, strategy::one_device, Policies...>;

    if constexpr (reductions > 1 || strategies > 1 || reductions + strategies != sizeof...(Policies)) {
        static_assert(never<Formula>,
                      "make_loss takes at most one reduction and one strategy, as in "
                      "make_loss<reduction::SUM_OVER_GLOBAL_BATCH, strategy::mirrored>(formula)");
        return refused_loss{};
    } else if constexpr (!formula<Formula>) {
        static_assert(never<Formula>,
                      "make_loss takes a formula of named inputs, never a tensor: write "
                      "make_loss(mean(square(xl::pred - xl::truth))), and bind the tensors in the call");
        return refused_loss{};
    } else if constexpr (any_rejected<Formula>) {
        return refused_loss{};
    } else if constexpr (!compatible<chosen_reduction, chosen_strategy>) {
        static_assert(
            never<Formula>,
            "AUTO (the default) and SUM_OVER_BATCH_SIZE would average over one replica's rows, and give a "
            "loss that depends on the split. Under a replicated strategy write SUM_OVER_GLOBAL_BATCH for "
            "the mean over all replicas, or SUM, or NONE");
        return refused_loss{};
    } else if constexpr (form_of<Formula>.per_element()) {
        static_assert(never<Formula>,
                      "this formula ends per element, but a loss is one number for each example. Wrap it in "
                      "mean(...) or sum(...)");
        return refused_loss{};
    } else {
        return basic_loss<Formula, chosen_reduction, chosen_strategy>(row_loss);
    }
}

}  // namespace xloss::XLOSS_ISA
