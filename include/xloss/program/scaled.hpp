#pragma once

#include <cstdint>
#include <utility>

#include <xloss/program/affine.hpp>

// Arithmetic on numbers of the form m exp(e), which is the log-sum-exp trick made general. A term that is
// built from exponentials is carried in this form up to the logarithm or the quotient that takes it, so that
// no exponential that could overflow or underflow is ever formed. The shift that a sum takes out has no
// gradient, since the result does not depend on it.

namespace xloss::detail {

/// exp(x - shift) for a shift that has no gradient. Its value is `known` already, and this adds the
/// derivative.
struct known_exp {
    static constexpr auto value(auto /*x*/, auto known) { return known; }
    static constexpr auto derivative(auto /*x*/, auto known) { return partials(absorbing(known), 0); }
    static constexpr auto closed_derivative(auto x, auto known) {
        return partials(make<known_exp>(x, known), 0);
    }
};

/// The number `mantissa * exp(exponent)`. It is plain if the exponent is 0.
template <class Symbol>
struct scaled {
    Symbol mantissa, exponent;
    bool near_one = false;  ///< whether the mantissa is a sum of terms up to 1, one of which is 1

    /// The functions that give a term an exponent, and those of them that have no upper bound.
    static constexpr std::uint32_t growing = set_of(function::exp);
    static constexpr std::uint32_t sources =
        growing | set_of(function::sigmoid, function::softmax, function::softplus, function::tanh);

    static constexpr scaled plain(Symbol v) { return {v, v.literal(0)}; }
    static constexpr scaled from_log(Symbol log_v) { return {log_v.literal(1), log_v, true}; }
    constexpr bool is_plain() const { return exponent.is_literal(0); }

    static constexpr scaled of(Symbol v) {
        if (!v.contains(sources) || v.is_over_budget()) return plain(v);
        const scaled result = by_function(v);
        // A term that needs no exponent stays as it is.
        return result.is_plain() ? plain(v) : result;
    }

    constexpr Symbol logarithm() const { return exponent + log_of_sum(mantissa); }

    /// log v. If v is a sum, its rounding is left out, so that log(1 + x) is log1p(x).
    static constexpr Symbol log_of_sum(Symbol v) {
        const auto [a, b] = addends(v);
        if (b.is_literal(0)) return log(v);
        const bool in_unit = a.is_literal(1) && b.code() == op::exp_nonpositive;
        return log(v).with_value(in_unit ? raw<op::log1p_unit>(b) : raw<op::log_sum>(a, b));
    }

    friend constexpr scaled operator*(const scaled& a, const scaled& b) {
        return {a.mantissa * b.mantissa, a.exponent + b.exponent};
    }
    friend constexpr scaled operator/(const scaled& a, const scaled& b) {
        return {a.mantissa / b.mantissa, a.exponent - b.exponent};
    }
    friend constexpr scaled operator-(const scaled& a) { return {-a.mantissa, a.exponent}; }
    friend constexpr scaled where(Symbol condition, const scaled& a, const scaled& b) {
        return {where(condition, a.mantissa, b.mantissa), where(condition, a.exponent, b.exponent)};
    }

    constexpr bool is_positive() const { return near_one || mantissa.is_positive(); }

    /// The logarithm of a positive number, except that a mantissa near 1 is left out.
    constexpr Symbol magnitude() const { return near_one ? exponent : exponent + log(mantissa); }

private:
    static constexpr scaled by_function(Symbol v) {
        switch (v.is()) {
            case function::exp: return from_log(v[0]);
            case function::sigmoid: return from_log(-make<ops::softplus_op>(-v[0]));
            case function::softmax: return from_log(make<ops::log_softmax_op>(v[0]));
            // Below -40, softplus is exp in double precision.
            case function::softplus: return where(v[0] < -40, from_log(v[0]), plain(v));
            case function::negate: return -of(v[0]);
            case function::multiply: return of(v[0]) * of(v[1]);
            case function::divide: return of(v[0]) / of(v[1]);
            case function::square: return of(v[0]) * of(v[0]);
            case function::where: return where(v[0], of(v[1]), of(v[2]));
            case function::add:
            case function::subtract: return of_sum(v);
            case function::sum: return of(v[0]).total();
            case function::at: return of(v[0]).each([&](Symbol x) { return at(x, v[1]); });
            case function::stop_gradient:
                return of(v.peek(0)).each([](Symbol x) { return stop_gradient(x); });
            case function::sqrt: return of(v[0]).raised(0.5, [](Symbol m) { return make<ops::sqrt_op>(m); });
            case function::pow:
                return of(v[0]).raised(v[1], [&](Symbol m) { return make<ops::pow_op>(m, v[1]); });
            case function::max:
                if (const scaled x = of(v[0]); x.mantissa.is_literal(1))
                    return from_log(make<ops::max_op>(x.exponent));
                [[fallthrough]];
            default: return plain(v);
        }
    }

    constexpr scaled each(auto f) const { return {f(mantissa), f(exponent), near_one}; }

    constexpr scaled raised(Symbol power, auto raise) const {
        if (is_plain()) return *this;
        const Symbol product = weighted(power, exponent);
        return mantissa.is_literal(1) ? from_log(product) : scaled{raise(mantissa), product};
    }

    static constexpr scaled of_sum(Symbol v) {
        const affine<Symbol> line(v);
        if (line.core().is() == function::exp)
            return add(plain(line.at(0)), {line.slope(), line.core()[0]}, line.at(1));
        if (saturates(line.core())) return of_saturating(v, line);

        const Symbol a = v[0], b = v.is() == function::add ? v[1] : -v[1];
        const scaled x = of(a), y = of(b);
        if (v.is_over_budget()) return plain(v);
        // A bounded term cannot overflow. Beside a plain one, its underflow matters only if that is 0.
        if (!v.contains(growing) && (x.is_plain() || y.is_plain())) {
            const Symbol product = x.mantissa * y.mantissa;
            const bool may_cancel = product.is_constant() && !product.is_positive();
            if (!may_cancel)
                return a.is_constant() ? offset_by(a, b) : b.is_constant() ? offset_by(b, a) : plain(v);
        }
        return add(x, y, x.mantissa + y.mantissa);
    }

    /// A constant plus a bounded term.
    static constexpr scaled offset_by(Symbol constant, Symbol bounded) {
        if (constant.is_positive() || (-constant).is_positive()) return plain(constant + bounded);
        return constant.is_zero() ? of(bounded)
                                  : where(constant == 0, of(bounded), plain(constant + bounded));
    }

    /// A linear function of a sigmoid, a tanh or a softmax, taken from the limit that it is near.
    static constexpr scaled of_saturating(Symbol v, const affine<Symbol>& line) {
        const Symbol core = line.core(), slope = line.slope(), low = line.at(0), high = line.at(1);
        if (high.is_positive() && low.is_positive() && core.is() != function::tanh) return plain(v);
        if (core.is() == function::sigmoid) {
            // The distance d from a limit is exp(-|x|) (1 - d). So beside a limit of 0, -|x| becomes the
            // exponent.
            const Symbol x = core[0];
            const auto side = [](Symbol limit, Symbol factor) {
                return std::pair{where(limit == 0, factor, limit), where(limit == 0, -factor, factor)};
            };
            const Symbol sign = where(x < 0, where(low == 0, 1, 0), where(high == 0, -1, 0));
            const auto [below, above] = std::pair{side(low, slope), side(high, -slope)};
            return {from_nearer_limit(x, below.first, above.first, below.second, above.second),
                    (sign * x).with_value(where(sign == 0, 0, sign * x))};
        }
        const scaled upper =
            high.is_zero() ? of(-slope * complement(core)) : offset_by(high, -slope * complement(core));
        scaled lower = offset_by(low, slope * core);
        if (core.is() == function::tanh) {
            const Symbol mirrored = complement(make<ops::tanh_op>(-core[0]));
            lower = where(core < -near_1, offset_by(line.at(-1), slope * mirrored), lower);
        }
        return where(near_1 < core, upper, lower);
    }

    /// a + b. `at_equal_exponents` is the sum of their mantissas, as exactly as the caller knows it.
    static constexpr scaled add(scaled a, scaled b, Symbol at_equal_exponents) {
        if (a.is_positive() && b.is_positive()) return add_positive(a, b);
        // The term of higher rank gives the shift. A term of 0 ranks lowest. A plain term gets a head start
        // of 40, so that ordinary sums are computed as written.
        const auto rank = [](const scaled& x) {
            return where(x.mantissa == 0, -infinity, stop_gradient(x.exponent) + (x.is_plain() ? 40 : 0));
        };
        const Symbol b_leads = rank(a) < rank(b);
        const scaled head = where(b_leads, b, a), tail = where(b_leads, a, b);
        const Symbol gap = stop_gradient(difference(tail.exponent, head.exponent));
        const Symbol ratio = raw<op::exp>(gap);

        const Symbol cancels = make<expm1_range>(gap) && abs(at_equal_exponents) < abs(tail.mantissa);
        const Symbol accurate = where(cancels, at_equal_exponents, head.mantissa) +
                                weighted(tail.mantissa, where(cancels, raw<op::expm1_small>(gap), ratio));
        const Symbol total = weighted(a.mantissa, make<known_exp>(a.exponent, where(b_leads, ratio, 1))) +
                             weighted(b.mantissa, make<known_exp>(b.exponent, where(b_leads, 1, ratio)));
        return {total.with_value(accurate).spelled_as(accurate), stop_gradient(head.exponent)};
    }

    /// The same where nothing can cancel: logaddexp.
    static constexpr scaled add_positive(const scaled& a, const scaled& b) {
        const Symbol x = a.magnitude(), y = b.magnitude();
        const Symbol gap = stop_gradient(difference(y, x));
        const Symbol ratio = raw<op::exp_nonpositive>(-abs(gap));
        const Symbol m = a.near_one ? a.mantissa : x.literal(1), n = b.near_one ? b.mantissa : y.literal(1);
        const Symbol total = m * make<known_exp>(x, where(gap < 0, 1, ratio)) +
                             n * make<known_exp>(y, where(gap < 0, ratio, 1));
        const Symbol accurate = where(gap < 0, m, n) + where(gap < 0, n, m) * ratio;
        return {total.with_value(accurate).spelled_as(accurate), raw<op::larger>(x, y), true};
    }

    /// a - b, and 0 where they are the same infinity.
    static constexpr Symbol difference(Symbol a, Symbol b) {
        return a.is_constant() || b.is_constant() ? a - b : where(a == b, 0, a - b);
    }

    /// The sum along the row.
    constexpr scaled total() const {
        if (!exponent.per_element()) return {sum(mantissa), exponent};
        if (!mantissa.per_element()) {
            const Symbol terms = make<ops::exp_nonpositive_op>(make<ops::max_shift_op>(exponent));
            return {mantissa * sum(terms), raw<op::nanmax>(exponent), mantissa.is_literal(1)};
        }
        const Symbol top = raw<op::nanmax>(where(mantissa == 0, -infinity, exponent));
        const Symbol shift = where(abs(top) == infinity, 0, top);
        return {sum(weighted(mantissa, exp(exponent - shift))), shift};
    }

    /// Two values whose sum is v. The second is 0 unless v is spelled as a sum.
    static constexpr std::pair<Symbol, Symbol> addends(Symbol v) {
        if (v.is() == function::add) return {v.peek(0), v.peek(1)};
        if (v.is() == function::subtract) return {v.peek(0), -v.peek(1)};
        if (v.is() == function::negate) {
            const auto [a, b] = addends(v.peek(0));
            return {-a, -b};
        }
        if (v.is() != function::where) return {v, v.literal(0)};
        const auto [a, b] = std::pair{addends(v.peek(1)), addends(v.peek(2))};
        return {where(v.peek(0), a.first, b.first), where(v.peek(0), a.second, b.second)};
    }
};

}  // namespace xloss::detail
