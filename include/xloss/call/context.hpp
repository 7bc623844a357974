#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>
#include <utility>

#include <xloss/call/signature.hpp>
#include <xloss/call/statistics.hpp>
#include <xloss/reduction/share.hpp>
#include <xloss/strategy/replica.hpp>
#include <xloss/support/isa.hpp>

// The execution context of a call. Its first argument says it: a replica, a strategy, a step,
// `once(replica)`, or nothing.

namespace xloss {

/// Several calls that share one divisor, and the batch's statistics: what `loss.count` returns. Each call
/// takes it in place of the replica and returns a share. The shares add, and `reduce` gives their loss. It
/// refers to its replica or strategy.
template <detail::divisor By, class Executor>
class [[nodiscard]] counted_step : public detail::reducer<counted_step<By, Executor>> {
public:
    static constexpr detail::divisor divides_by = By;

    XLOSS_PER_ISA counted_step(Executor& where, const detail::normaliser& found,
                               detail::step_statistics known = {})
        : where_(&where), normaliser_(found), statistics_(std::move(known)) {}

    /// The live examples of the whole step, or their weights; 1 under `SUM`.
    XLOSS_PER_ISA double divisor() const { return normaliser_.divisor; }

    Executor& executor() const { return *where_; }
    const detail::normaliser& normaliser() const { return normaliser_; }
    const detail::step_statistics& statistics() const { return statistics_; }

    detail::partial_loss sum(detail::partial_loss part) const {
        if (part.empty()) part.set(normaliser_);  // so that a sum of no shares is held to this step too
        if constexpr (detail::replica_of_any<Executor>) return where_->sum(part);
        return part;  // a call that shards for you has added its replicas' shares already
    }

private:
    Executor* where_;
    detail::normaliser normaliser_;
    detail::step_statistics statistics_;
};

/// In place of a replica: every replica passes the same arrays, and they count once. Each works on a part,
/// and adds that part's gradient, so the gradient is whole after the replicas have exchanged theirs. This is
/// how a penalty on the weights is called: `penalty(once(replica), w = weights, add_grad(w) = gradient)`.
template <detail::replica_of_any Replica>
class once {
public:
    explicit once(Replica& replica) : replica_(&replica) {}

    Replica& executor() const { return *replica_; }

private:
    Replica* replica_;
};

namespace detail {

template <class T>
inline constexpr bool is_step = false;
template <divisor By, class Executor>
inline constexpr bool is_step<counted_step<By, Executor>> = true;

template <class T>
inline constexpr bool is_once = false;
template <class Replica>
inline constexpr bool is_once<once<Replica>> = true;

template <class T, class Bare = std::remove_cvref_t<T>>
concept call_context = replica_of_any<Bare> || strategy_policy<Bare> || is_step<Bare> || is_once<Bare>;

/// The context of a `one_device` call.
struct no_replica {};
inline constexpr no_replica on_one_device{};

/// What runs a call in a context: a replica, a strategy or `no_replica`.
template <class Context>
auto& executor_of(Context& where) {
    if constexpr (is_step<std::remove_const_t<Context>> || is_once<std::remove_const_t<Context>>) {
        return where.executor();
    } else {
        return where;
    }
}

template <class Context>
using executor_t = std::remove_cvref_t<decltype(executor_of(std::declval<Context&>()))>;

/// Whether a call in this context returns a share rather than a number.
template <class Context>
concept gives_share = is_step<Context> || replica_of_any<executor_t<Context>>;

template <class Executor>
struct strategy_of : std::type_identity<Executor> {};
template <replica_of_any Executor>
struct strategy_of<Executor> : std::type_identity<typename Executor::strategy_type> {};

/// Whether a loss of this strategy can run on `Executor`. If not, it fires one error.
template <class Strategy, class Executor>
constexpr bool executor_is_right() {
    if constexpr (!Strategy::replicated) {
        static_assert(std::is_same_v<Executor, no_replica>,
                      "this is a one_device loss, and takes no replica. To run it on replicas, write "
                      "make_loss<reduction::SUM_OVER_GLOBAL_BATCH, strategy::mirrored>(formula)");
        return one_of<Executor, no_replica>;
    } else if constexpr (one_of<Executor, no_replica>) {
        static_assert(never<Executor>,
                      "a replicated loss needs its replica first: write loss(replica, ...) inside run, or "
                      "loss(replicas, ...) to have the batch sharded for you");
        return false;
    } else if constexpr (one_of<Strategy, typename strategy_of<Executor>::type> &&
                         !std::is_base_of_v<communicator, Executor> &&
                         !std::is_base_of_v<topology, Executor>) {
        static_assert(
            never<Executor>,
            "this strategy cannot run the collectives that a divisor or a batch_ reduction needs. For "
            "a framework of your own, give its all-gather to strategy::external");
        return false;
    } else {
        constexpr bool own = one_of<Strategy, typename strategy_of<Executor>::type>;
        static_assert(
            own,
            "this replica belongs to another strategy than the loss. Pass the replica that the loss's "
            "own strategy gives to run, or name this strategy in make_loss");
        return own;
    }
}

template <class Key>
concept overwriting_key = gradient_key<Key> && !one_of<Key, key::add_grad<typename Key::of>>;

/// Whether a call with these keys can run in `Context`. If not, it fires one error.
template <class Reduction, class Strategy, class Context, class... Keys>
constexpr bool context_is_right() {
    constexpr int divisors =
        is_step<Context> + one_of<key::global_batch, Keys...> + one_of<key::planned, Keys...>;
    if constexpr (!executor_is_right<Strategy, executor_t<Context>>()) {
        return false;
    } else if constexpr (divisors > 1) {
        static_assert(never<Context>,
                      "repeated divisor: give one of a counted step, global_batch and planned");
    } else if constexpr (requires {
                             requires is_step<Context> && Context::divides_by != Reduction::divides_by;
                         }) {
        static_assert(
            never<Context>,
            "this step was counted for another reduction. Each loss counts its own: loss.count(...)");
    } else if constexpr (is_once<Context> &&
                         (!one_of<Reduction, reduction::SUM> || (overwriting_key<Keys> || ...))) {
        static_assert(
            never<Context>,
            "under once(replica) each replica takes a part of the arrays. Write make_loss<reduction::SUM, "
            "...>, and add_grad(x) = buffer for the gradient");
    } else if constexpr (one_of<key::running, Keys...> &&
                         (gives_share<Context> || one_of<Reduction, reduction::NONE>)) {
        static_assert(
            never<Context>,
            "running needs a call that returns a number. For a share, write replica.reduce(share, mean)");
    } else {
        return true;
    }
    return false;
}

}  // namespace detail
}  // namespace xloss
