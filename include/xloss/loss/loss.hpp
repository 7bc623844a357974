#pragma once

#include <stdexcept>
#include <type_traits>
#include <utility>

#include <xloss/loss/call.hpp>
#include <xloss/reduction/rules.hpp>
#include <xloss/strategy/one_device.hpp>

namespace xloss {

namespace detail {

/// What a call returns after its compile error. It passes for any result, so that no second error follows.
using refused_result = refused_share<share>;

/// What `make_loss` returns after its compile error.
struct refused_loss {
    template <class... Args>
    refused_result operator()(Args&&... /*args*/) const {
        return {};
    }
};

template <class Policy>
using is_reduction_policy = mp::mp_bool<reduction_policy<Policy>>;
template <class Policy>
using is_strategy_policy = mp::mp_bool<strategy_policy<Policy>>;

template <template <class> class Test, class Default, class... Policies>
using first_or = mp::mp_front<mp::mp_copy_if<mp::mp_list<Policies..., Default>, Test>>;

/// A replica or a strategy: where a call runs.
template <class T>
concept place = replica_of_any<T> || strategy_policy<std::remove_cvref_t<T>>;

template <class Place>
struct strategy_of : std::type_identity<Place> {};
template <replica_of_any Place>
struct strategy_of<Place> : std::type_identity<typename Place::strategy_type> {};

/// Whether a loss of this strategy can run on `Place`: a replica, a strategy, or `alone`.
template <class Strategy, class Place>
constexpr bool place_is_right() {
    if constexpr (!Strategy::replicated) {
        static_assert(one_of<Place, alone>,
                      "this is a one_device loss, and takes no replica. To run it on replicas, write "
                      "make_loss<reduction::SUM_OVER_GLOBAL_BATCH, strategy::mirrored>(formula)");
        return one_of<Place, alone>;
    } else if constexpr (one_of<Place, alone>) {
        static_assert(never<Place>,
                      "a replicated loss needs its replica first: write loss(replica, ...) inside run, or "
                      "loss(replicas, ...) to have the batch sharded for you");
        return false;
    } else {
        constexpr bool own = one_of<Strategy, typename strategy_of<Place>::type>;
        static_assert(
            own,
            "this replica belongs to another strategy than the loss. Pass the replica that the loss's "
            "own strategy gives to run, or name this strategy in make_loss");
        return own;
    }
}

}  // namespace detail

/// A formula with its policies. Build one with `make_loss`.
///
/// A call takes the formula's inputs and the keywords of `keywords.hpp`, by name and in any order. It returns
/// a `double`, or on a replica a `share`. Under `NONE` it returns a value for each row, or nothing if `out`
/// takes them. A loss holds no state, so any number of threads may call it at once.
template <formula Formula, reduction_policy Reduction, strategy_policy Strategy>
requires compatible<Reduction, Strategy>
class basic_loss {
public:
    using reduction_type = Reduction;
    using strategy_type = Strategy;

    constexpr explicit basic_loss(const Formula& row_loss) : formula_(row_loss) {}

    /// The loss of a whole batch, under `one_device`.
    template <class... Args>
    requires(!(detail::place<Args> || ...)) auto operator()(Args&&... args) const {
        if constexpr (Reduction::divides_by != detail::divisor::one) {
            if (detail::inside_run()) {
                detail::fail<std::logic_error>(
                    "an averaging one_device loss was called inside run, where it would average over this "
                    "replica's rows alone. Write make_loss<reduction::SUM_OVER_GLOBAL_BATCH, "
                    "strategy::mirrored> "
                    "and pass the replica");
            }
        }
        detail::alone here;
        return call(here, args...);
    }

    /// Given a replica, its share of the loss. Given the strategy, the loss of a batch that it shards.
    template <class First, class... Args>
    requires(detail::place<First> || ... || detail::place<Args>) auto operator()(First&& where,
                                                                                 Args&&... args) const {
        if constexpr (detail::place<First>) {
            return call(where, args...);
        } else {
            detail::alone misplaced;
            return call(misplaced, where, args...);
        }
    }

private:
    template <class Where, class... Args>
    auto call(Where& where, Args&... args) const {
        using inputs = detail::inputs_of<Formula>;
        if constexpr (!detail::place_is_right<Strategy, std::remove_const_t<Where>>()) {
            return detail::refused_result{};
        } else if constexpr (!detail::arguments_are_right<Reduction, inputs,
                                                          std::remove_const_t<Args>...>()) {
            return detail::refused_result{};
        } else {
            return detail::call_on_host<Reduction>(formula_, where, inputs{}, detail::stage(args)...);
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

}  // namespace xloss
