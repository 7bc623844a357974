#pragma once

#include <utility>

#include <xloss/formula/norm.hpp>
#include <xloss/program/scaled.hpp>

// Term rewriting: the rules that turn a textbook's spelling into a numerically stable form. They run
// bottom-up, as each function is lowered, and see through `let` and primitives. docs/numerics.md lists them.

namespace xloss::detail {

template <class Symbol>
class rewrites {
    using scaled = detail::scaled<Symbol>;

public:
    /// Applies the rule for the function that v is. A rule that does not match returns v itself.
    static constexpr Symbol stable(Symbol v) {
        if (v.is_over_budget()) return v;
        switch (v.is()) {
            case function::add:
            case function::subtract: return sum_of_two(v);
            case function::multiply: return product(v);
            case function::divide: return quotient(v);
            case function::pow: return power(v);
            case function::sqrt: return is_squared_norm(v[0]) ? norm(v[0]) : v;
            case function::expm1: return v.spelled_as(exp(v[0]) - 1);
            case function::log: return logarithm(v);
            case function::log1p: return logarithm_1p(v);
            case function::xlogy: return times_logarithm(v);
            case function::has_stable_log: return has_stable_log(v);
            default: return v;
        }
    }

private:
    static constexpr Symbol logarithm(Symbol v) {
        const Symbol x = v[0];
        const bool offset = (x.is() == function::add || x.is() == function::subtract) &&
                            (x.peek(0).is_constant() || x.peek(1).is_constant());
        const scaled form = scaled::of(x);
        return offset || !form.is_plain() ? as_softplus(form.logarithm(), x) : v;
    }

    /// `log_x`, spelled so that another logarithm knows it as a softplus if x is 1 + exp(y).
    static constexpr Symbol as_softplus(Symbol log_x, Symbol x) {
        const affine<Symbol> line(x);
        if (line.core().is() != function::exp || line.at(0).is_literal(0)) return log_x;
        const Symbol softplus = make<ops::softplus_op>(line.core()[0]);
        return log_x.spelled_as(where(line.at(0) == 1 && line.slope() == 1, softplus, log_x));
    }

    static constexpr Symbol logarithm_1p(Symbol v) {
        if (!v[0].contains(scaled::sources)) return v;
        // The complement of a tanh would cost a tiny result its relative accuracy.
        const Symbol x = v[0], whole = x.contains(set_of(function::tanh)) ? 1 + x : sum_of_two(1 + x);
        const scaled form = scaled::of(whole);
        if (form.is_plain()) return v;
        if (x.contains(scaled::growing) || whole.is() != function::add)
            return as_softplus(form.logarithm(), 1 + x);
        // Adding 1 rounds the limits of a bounded term, which would cost a small x its accuracy.
        return where(abs(x) < 0.5, v, form.logarithm());
    }

    static constexpr Symbol times_logarithm(Symbol v) {
        const scaled y = scaled::of(v[1]);
        return y.is_plain() ? v : weighted(v[0], where(y.mantissa < 0 && v[0] == 0, 0, y.logarithm()));
    }

    static constexpr Symbol has_stable_log(Symbol v) {
        const scaled q = scaled::of(v[0]);
        return q.is_plain() ? v : v[1] < q.mantissa;
    }

    /// A sum or a difference. If only its value suffers from cancellation, it keeps its gradient.
    static constexpr Symbol sum_of_two(Symbol v) {
        if (v.is() != function::add && v.is() != function::subtract) return v;
        if (!v.contains(scaled::sources)) return beside_logsumexp(v);
        const affine<Symbol> line(v);
        const Symbol core = line.core();
        if (core.is() == function::exp) return offset_exponential(v, line);
        if (core.is() == function::where && core.peek(0).is_constant()) {
            const auto branch = [&](int i) { return sum_of_two(line.at(0) + line.slope() * core[i]); };
            return where(core[0], branch(1), branch(2));
        }
        if (!saturates(core) || core.contains(set_of(function::softmax))) return beside_logsumexp(v);
        if (line.at(1).is_zero()) return -line.slope() * complement(core);
        if (core.is() == function::tanh && line.at(-1).is_zero())
            return 2 * line.slope() * sigmoid(2 * core[0]);
        return core.is() == function::sigmoid ? offset_sigmoid(v, line) : v;
    }

    static constexpr Symbol offset_exponential(Symbol v, const affine<Symbol>& line) {
        const Symbol x = line.core()[0], slope = line.slope();
        if ((slope * line.at(0)).is_positive()) return v;
        const Symbol near = line.at(1) + slope * raw<op::expm1_small>(x);
        return v.with_value(where(make<expm1_range>(x), near, v));
    }

    static constexpr Symbol offset_sigmoid(Symbol v, const affine<Symbol>& line) {
        const Symbol x = line.core()[0], slope = line.slope();
        if ((slope * line.at(0)).is_positive()) return v;
        return v.with_value(from_nearer_limit(x, line.at(0), line.at(1), slope, -slope));
    }

    /// A logsumexp is a large maximum plus a small logarithm. The maxima cancel first, and the logarithms are
    /// added last.
    static constexpr Symbol beside_logsumexp(Symbol v) {
        const auto [a, a_rest] = split_off_log(v.peek(0));
        const auto [b, b_rest] = split_off_log(v.peek(1));
        if (a_rest.is_literal(0) && b_rest.is_literal(0)) return v;
        return v.with_value(v.is() == function::add ? (a + b) + (a_rest + b_rest)
                                                    : (a - b) + (a_rest - b_rest));
    }

    static constexpr std::pair<Symbol, Symbol> split_off_log(Symbol v) {
        if (v.is() == function::logsumexp) {
            const Symbol x = stop_gradient(v.peek(0));
            return split_off_log(scaled::of(sum(exp(x))).logarithm());
        }
        if (v.is() == function::add && v.peek(0).code() == op::nanmax) return {v.peek(0), v.peek(1)};
        if (v.is() != function::negate) return {v, v.literal(0)};
        const auto [large, small] = split_off_log(v.peek(0));
        return {-large, -small};
    }

    /// Whether `factor` only weighs a row's total, as in `mean(...) / exp(s)`, which stays a plain mean.
    static constexpr bool scales_a_total(Symbol factor, Symbol total) {
        return !factor.per_element() && !factor.follows_reduction() && !total.per_element() &&
               total.follows_reduction();
    }

    static constexpr Symbol product(Symbol v) {
        // A class that is masked with -inf takes no part if its factor is 0.
        for (const int i : {0, 1}) {
            if (v.peek(i).is() == function::log_softmax) return weighted(v[1 - i], v[i]);
        }
        if (!v.contains(scaled::sources)) return v;
        if (same(v.peek(0), v.peek(1))) return v.spelled_as(make<ops::square_op>(v[0]));
        const bool both_grow = v.peek(0).contains(scaled::growing) && v.peek(1).contains(scaled::growing);
        return both_grow && !scales_a_total(v.peek(0), v.peek(1)) && !scales_a_total(v.peek(1), v.peek(0))
                   ? from_scaled(v, scaled::of(v))
                   : v;
    }

    static constexpr Symbol power(Symbol v) {
        if (v[0].is() != function::tanh || !v[1].is_constant()) return v;
        return v.spelled_as(where(v[1] == 2, make<ops::square_op>(v[0]), v));
    }

    static constexpr Symbol quotient(Symbol v) {
        if (!v[1].contains(scaled::growing) || scales_a_total(v[1], v[0])) return v;
        if (v[1].is() == function::sum && v[1][0].is() == function::exp) {
            const bool adds_up = v[0].is() == function::sum;
            const scaled term = scaled::of(adds_up ? v[0][0] : v[0]);
            if (same(v[1][0][0], term.exponent)) {
                const Symbol share = term.mantissa * make<ops::softmax_op>(term.exponent);
                return adds_up ? sum(share) : share;
            }
        }
        const scaled top = v[0].contains(scaled::growing) ? scaled::of(v[0]) : scaled::plain(v[0]);
        if (v[1].is() != function::add) return rescaled(v, top);

        // A term of a sum of two, over that sum, is a sigmoid if both are positive.
        scaled a = scaled::of(v[1][0]), b = scaled::of(v[1][1]);
        if (same(top.exponent, b.exponent)) std::swap(a, b);
        if (!same(top.exponent, a.exponent) || !a.mantissa.is_constant() || !b.mantissa.is_constant())
            return rescaled(v, top);
        const Symbol share = top.mantissa / a.mantissa * sigmoid(a.magnitude() - b.magnitude());
        if (a.is_positive() && b.is_positive()) return share;
        return where(0 < a.mantissa && 0 < b.mantissa, share, rescaled(v, top));
    }

    static constexpr Symbol rescaled(Symbol v, const scaled& top) {
        const scaled bottom = scaled::of(v[1]);
        return bottom.is_plain() ? v : from_scaled(v, top / bottom);
    }

    static constexpr Symbol from_scaled(Symbol v, const scaled& form) {
        return form.is_plain() ? v : weighted(form.mantissa, exp(form.exponent)).spelled_as(v);
    }

    /// Σ x², its mean, or a product of such.
    static constexpr bool is_squared_norm(Symbol v) {
        switch (v.is()) {
            case function::multiply: return is_squared_norm(v[0]) && is_squared_norm(v[1]);
            case function::divide: return is_squared_norm(v[0]) && v[1].code() == op::width;
            case function::sum:
                return v[0].is() == function::square ||
                       (v[0].is() == function::multiply && same(v[0][0], v[0][1]));
            default: return false;
        }
    }

    static constexpr Symbol norm(Symbol squared) {
        switch (squared.is()) {
            case function::multiply: return norm(squared[0]) * norm(squared[1]);
            case function::divide: return norm(squared[0]) / raw<op::sqrt>(squared[1]);
            default: return make<ops::norm_op>(squared[0][0]);
        }
    }
};

/// A primitive's own derivative is always used, so a rule that has looked inside one replaces only the value.
template <class State, taping Mode>
constexpr subformula rewrite(State& state, const subformula& written) {
    state.saw_override = false;
    subformula result = rewrites<symbol<State, Mode>>::stable({state, written}).in(state);
    if (state.saw_override && result != written) {
        result.tape_index = written.tape_index;
        result.overridden = true;
    }
    return result;
}

}  // namespace xloss::detail
