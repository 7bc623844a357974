#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>
#include <utility>

#include <xloss/loss/signature.hpp>
#include <xloss/reduction/share.hpp>
#include <xloss/strategy/replica.hpp>
#include <xloss/support/isa.hpp>

// Where a call runs. Its first argument says so: a replica, a strategy, a step, `once(replica)`, or nothing.

namespace xloss {

namespace detail {

/// The place of a `one_device` call: there is nobody to add with.
struct alone {
    XLOSS_PER_ISA static constexpr double gradient_factor() { return 1; }

    template <class T>
    static const T& sum(const T& local) {
        return local;
    }
};

inline constexpr alone here{};

}  // namespace detail

/// Several calls that share one divisor: what `loss.count` returns. Each call takes it in place of the
/// replica and returns a share. The shares add, and `reduce` gives their loss. It refers to its replica or
/// strategy.
template <detail::divisor By, class Place>
class [[nodiscard]] counted_step : public detail::reducer<counted_step<By, Place>> {
public:
    static constexpr detail::divisor divides_by = By;

    counted_step(Place& where, const detail::normaliser& found) : where_(&where), normaliser_(found) {}

    /// The unmasked rows of the whole step, or their weights; 1 under `SUM`.
    XLOSS_PER_ISA double divisor() const { return normaliser_.divisor; }

    Place& place() const { return *where_; }
    const detail::normaliser& normaliser() const { return normaliser_; }

    detail::partial_loss sum(detail::partial_loss part) const {
        if (part.empty()) part.set(normaliser_);  // so that a sum of no shares is held to this step too
        if constexpr (detail::replica_of_any<Place>) return where_->sum(part);
        return part;  // a call that shards for you has added its replicas' shares already
    }

private:
    Place* where_;
    detail::normaliser normaliser_;
};

/// In place of a replica: every replica passes the same arrays, and they count once. Each works on a part,
/// and adds that part's gradient, so the gradient is whole after the replicas have exchanged theirs. This is
/// how a penalty on the weights is called: `penalty(once(replica), w = weights, add_grad(w) = gradient)`.
template <detail::replica_of_any Replica>
class once {
public:
    explicit once(Replica& replica) : replica_(&replica) {}

    Replica& place() const { return *replica_; }

private:
    Replica* replica_;
};

namespace detail {

template <class T>
inline constexpr bool is_step = false;
template <divisor By, class Place>
inline constexpr bool is_step<counted_step<By, Place>> = true;

template <class T>
inline constexpr bool is_once = false;
template <class Replica>
inline constexpr bool is_once<once<Replica>> = true;

template <class T, class Bare = std::remove_cvref_t<T>>
concept place = replica_of_any<Bare> || strategy_policy<Bare> || is_step<Bare> || is_once<Bare>;

/// The replica, the strategy or the `alone` under a place.
template <class Place>
auto& ground(Place& where) {
    if constexpr (is_step<std::remove_const_t<Place>> || is_once<std::remove_const_t<Place>>) {
        return where.place();
    } else {
        return where;
    }
}

template <class Place>
using ground_of = std::remove_cvref_t<decltype(ground(std::declval<Place&>()))>;

/// Whether a call there returns a share rather than a number.
template <class Place>
concept gives_share = is_step<Place> || replica_of_any<ground_of<Place>>;

template <class Ground>
struct strategy_of : std::type_identity<Ground> {};
template <replica_of_any Ground>
struct strategy_of<Ground> : std::type_identity<typename Ground::strategy_type> {};

/// Whether a loss of this strategy can run on `Ground`. If not, it fires one error.
template <class Strategy, class Ground>
constexpr bool ground_is_right() {
    if constexpr (!Strategy::replicated) {
        static_assert(std::is_same_v<Ground, alone>,
                      "this is a one_device loss, and takes no replica. To run it on replicas, write "
                      "make_loss<reduction::SUM_OVER_GLOBAL_BATCH, strategy::mirrored>(formula)");
        return one_of<Ground, alone>;
    } else if constexpr (one_of<Ground, alone>) {
        static_assert(never<Ground>,
                      "a replicated loss needs its replica first: write loss(replica, ...) inside run, or "
                      "loss(replicas, ...) to have the batch sharded for you");
        return false;
    } else {
        constexpr bool own = one_of<Strategy, typename strategy_of<Ground>::type>;
        static_assert(
            own,
            "this replica belongs to another strategy than the loss. Pass the replica that the loss's "
            "own strategy gives to run, or name this strategy in make_loss");
        return own;
    }
}

template <class Key>
concept overwriting_key = gradient_key<Key> && one_of<Key, key::grad<typename Key::of>>;

/// Whether a call with these keys can run on `Place`. If not, it fires one error.
template <class Reduction, class Strategy, class Place, class... Keys>
constexpr bool place_is_right() {
    constexpr int divisors =
        is_step<Place> + one_of<key::global_batch, Keys...> + one_of<key::planned, Keys...>;
    if constexpr (!ground_is_right<Strategy, ground_of<Place>>()) {
        return false;
    } else if constexpr (divisors > 1) {
        static_assert(never<Place>, "repeated divisor: give one of a counted step, global_batch and planned");
    } else if constexpr (requires {
                             requires is_step<Place> && Place::divides_by != Reduction::divides_by;
                         }) {
        static_assert(
            never<Place>,
            "this step was counted for another reduction. Each loss counts its own: loss.count(...)");
    } else if constexpr (is_once<Place> &&
                         (!one_of<Reduction, reduction::SUM> || (overwriting_key<Keys> || ...))) {
        static_assert(
            never<Place>,
            "under once(replica) each replica takes a part of the arrays. Write make_loss<reduction::SUM, "
            "...>, and add_grad(x) = buffer for the gradient");
    } else if constexpr (one_of<key::running, Keys...> &&
                         (gives_share<Place> || one_of<Reduction, reduction::NONE>)) {
        static_assert(
            never<Place>,
            "running needs a call that returns a number. For a share, write replica.reduce(share, mean)");
    } else {
        return true;
    }
    return false;
}

}  // namespace detail
}  // namespace xloss
