#pragma once

#include <concepts>
#include <type_traits>

#include <xloss/reduction/exact_sum.hpp>

namespace xloss {
namespace detail {

/// The value of a reduction: 0 for a zero divisor.
inline double quotient(const exact_sum& sum, double divisor) {
    return divisor == 0 ? 0 : sum.value() / divisor;
}

/// The result of an operation on a share that has been refused. It passes for a share and for a number,
/// so that no second error follows the first.
template <class Share>
struct refused_share {
    operator double() const { return 0; }
    operator Share() const { return {{}, 0}; }
};

template <class T>
concept share_factor = std::is_arithmetic_v<T>;

/// A replica's part of a loss. It is a template only so that each refusal fires where it is used.
template <bool Allowed = false>
class [[nodiscard]] basic_share {
    using refusal = refused_share<basic_share>;

public:
    basic_share(const exact_sum& sum, double divisor) : divisor_(divisor), sum_(sum) {}

    const exact_sum& sum() const { return sum_; }
    double divisor() const { return divisor_; }

    operator double() const {
        static_assert(Allowed,
                      "xloss: a share is one replica's part of the loss, not a number to convert, compare or "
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

    refusal operator+(const std::same_as<basic_share> auto&) const { return add(); }
    void operator+=(const basic_share&) { add(); }
    void operator+=(double) { operator double(); }
    void operator-=(double) { operator double(); }

private:
    static refusal scale() {
        static_assert(Allowed,
                      "xloss: a share does not scale, because the factor would miss the gradient. Put the "
                      "factor in the formula, then write replica.reduce(share).");
        return {};
    }

    static refusal add() {
        static_assert(Allowed,
                      "xloss: shares do not add, because each has its own divisor. Write "
                      "replica.reduce(share) for each, and add the numbers.");
        return {};
    }

    double divisor_;
    exact_sum sum_;
};

}  // namespace detail

/// What a loss returns on a replica. It is no number until `replica.reduce(share)` joins it with the others.
using share = detail::basic_share<>;

}  // namespace xloss
