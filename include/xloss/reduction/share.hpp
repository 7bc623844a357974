#pragma once

#include <concepts>
#include <cstdint>
#include <stdexcept>
#include <type_traits>

#include <xloss/reduction/partial_loss.hpp>
#include <xloss/reduction/running_mean.hpp>
#include <xloss/support/float_environment.hpp>
#include <xloss/support/isa.hpp>

namespace xloss {
namespace detail {

/// The result of an operation on a share that has been refused. It passes for a share and for a number,
/// so that no second error follows the first.
template <class Share>
struct refused_share {
    operator double() const { return 0; }
    operator Share() const { return {}; }
};

template <class T>
concept share_factor = std::is_arithmetic_v<T>;

/// A replica's part of a loss. It is a template only so that each refusal fires where it is used.
template <bool Allowed = false>
class [[nodiscard]] basic_share {
    using refusal = refused_share<basic_share>;

public:
    /// The share of no rows, to add others to.
    basic_share() = default;

    /// Makes it a share of this step.
    XLOSS_PER_ISA void set(const normaliser& step) {
        part_.set(step);
        count_ = step.count;
    }

    const partial_loss& part() const { return part_; }
    partial_loss& part() { return part_; }

    /// Adds a share of the same step. Throws if the two were counted apart.
    XLOSS_PER_ISA [[gnu::noinline]] basic_share& operator+=(const basic_share& other) {
        const default_environment environment;
        if (other.part_.empty()) return *this;
        if (!part_.empty() && (count_ != other.count_ || part_.most_divisor != other.part_.most_divisor)) {
            fail<std::logic_error>(
                "these shares were counted apart, so their sum would be a sum of means. Write step = "
                "loss.count(replica, ...) over all the micro-batches, and give that step to each call. "
                "Reduce the shares of different losses one by one");
        }
        part_ += other.part_;
        count_ = other.count_;
        return *this;
    }

    basic_share operator+(const std::same_as<basic_share> auto& other) const {
        return basic_share(*this) += other;
    }

    operator double() const {
        static_assert(Allowed,
                      "a share is one replica's part of the loss, not a number to convert, compare or "
                      "print. Write replica.reduce(share) to get the loss.");
        return 0;
    }

    template <share_factor Factor>
    friend refusal operator*(const basic_share&, Factor) {
        return scale();
    }
    template <share_factor Factor>
    friend refusal operator*(Factor, const basic_share&) {
        return scale();
    }
    template <share_factor Factor>
    friend refusal operator/(const basic_share&, Factor) {
        return scale();
    }
    template <share_factor Factor>
    friend refusal operator/(Factor, const basic_share&) {
        return scale();
    }
    void operator*=(double) { scale(); }
    void operator/=(double) { scale(); }

    void operator+=(double) { operator double(); }
    void operator-=(double) { operator double(); }

private:
    static refusal scale() {
        static_assert(Allowed,
                      "a share does not scale, because the factor would miss the gradient. Put the "
                      "factor in the formula, then write replica.reduce(share).");
        return {};
    }

    partial_loss part_;
    std::uint64_t count_ = 0;
};

}  // namespace detail

/// What a loss returns on a replica. It is no number until `replica.reduce(share)` joins it with the others.
using share = detail::basic_share<>;

namespace detail {

template <class T>
concept no_share = !std::derived_from<T, share>;

/// Gives `reduce` to a class whose `sum(part)` adds a partial loss over all replicas.
template <class Derived>
class reducer {
public:
    /// The loss of the whole batch, from each replica's share of it. It has the same bits on all of them.
    /// Throws if the shares leave out rows of their step, or repeat some.
    XLOSS_PER_ISA [[gnu::noinline]] double reduce(const share& mine) const {
        const default_environment environment;
        return whole(mine).whole_value();
    }

    /// The same, and the batch joins a running mean.
    XLOSS_PER_ISA [[gnu::noinline]] double reduce(const share& mine, running_mean& mean) const {
        const default_environment environment;
        const partial_loss all = whole(mine);
        const double value = all.whole_value();
        mean.add(all);
        return value;
    }

    template <no_share NoShare>
    double reduce(const NoShare& /*value*/) const {
        static_assert(
            std::derived_from<NoShare, refused_share<share>>,
            "replica.reduce takes the share that a loss returns on a replica. A number is "
            "already reduced, and reducing it again would count it once a replica: use it as it is.");
        return 0;
    }

private:
    partial_loss whole(const share& mine) const {
        return static_cast<const Derived&>(*this).sum(mine.part());
    }
};

}  // namespace detail

}  // namespace xloss
