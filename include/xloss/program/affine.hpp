#pragma once

#include <xloss/program/symbol.hpp>

namespace xloss::detail {

/// A subformula seen as `offset + slope * core`, for constants `offset` and `slope`, however they are
/// written.
template <class Symbol>
class affine {
public:
    constexpr explicit affine(Symbol whole) : whole_(whole), core_(whole) {
        for (int i = variable_in(core_); i != none; i = variable_in(core_)) core_ = core_[i];
    }

    constexpr Symbol core() const { return core_; }
    constexpr Symbol slope() const { return substitute(whole_, 1, false); }

    /// The value where the core is x. It rounds as written, so at 1, `1 - core + 1e-9` is 1e-9.
    constexpr Symbol at(double x) const { return substitute(whole_, x, true); }

private:
    /// Which argument leads to the core, if this is no core itself.
    static constexpr int variable_in(Symbol v) {
        switch (v.is()) {
            case function::add:
            case function::subtract:
            case function::multiply:
                if (v.peek(0).is_constant()) return 1;
                [[fallthrough]];
            case function::divide: return v.peek(1).is_constant() ? 0 : none;
            case function::negate:
            case function::stop_gradient: return 0;
            default: return none;
        }
    }

    static constexpr Symbol substitute(Symbol v, double x, bool with_offsets) {
        const int i = variable_in(v);
        if (i == none) return v.literal(x);
        const Symbol inner = substitute(v[i], x, with_offsets);
        if (v.is() == function::stop_gradient) return inner;
        if (v.is() == function::negate) return -inner;
        const Symbol constant = v[1 - i], offset = with_offsets ? constant : v.literal(0);
        switch (v.is()) {
            case function::add: return inner + offset;
            case function::subtract: return i == 0 ? inner - offset : offset - inner;
            case function::multiply: return inner.is_literal(0) ? inner : inner * constant;
            default: return inner.is_literal(0) ? inner : inner / constant;
        }
    }

    Symbol whole_, core_;
};

/// The sigmoid's distance from its nearer limit, times `below` where x < 0 and `above` elsewhere.
struct times_tail {
    static constexpr auto value(auto x, auto below, auto above) {
        return where(x < 0, below, above) * sigmoid_tail(x);
    }
    static constexpr auto derivative(auto x, auto below, auto above) {
        return partials(absorbing(value(x, below, -above) * (1 / (1 + exp_neg_abs(x)))), 0, 0);
    }
    static constexpr auto closed_derivative(auto x, auto below, auto above) {
        return partials(where(x < 0, below, -above) * ops::sigmoid_op::closed_derivative(x), 0, 0);
    }
};

/// A linear function of sigmoid(x) as the nearer of its limits, `low` and `high`, plus a multiple of the
/// distance from that limit. Nothing cancels in this form.
template <class Symbol>
constexpr Symbol from_nearer_limit(Symbol x, Symbol low, Symbol high, Symbol below, Symbol above) {
    return where(x < 0, low, high) + make<times_tail>(x, below, above);
}

/// Whether `1 - core` cancels as the core nears 1, and `complement` knows a form that does not.
template <class Symbol>
constexpr bool saturates(Symbol core) {
    if (core.is() == function::square) return core.peek(0).is() == function::tanh;
    if (core.is() == function::at) return core.peek(0).is() == function::softmax;
    return core.is() == function::sigmoid || core.is() == function::tanh || core.is() == function::softmax;
}

/// At most one probability of a row is above this.
inline constexpr double near_1 = 0.75;

/// `1 - core`, for a core that saturates. For a softmax it holds only above `near_1`.
template <class Symbol>
constexpr Symbol complement(Symbol core) {
    switch (core.is()) {
        case function::sigmoid: return sigmoid(-core[0]);
        case function::tanh: return 2 * sigmoid(-(2 * core[0]));
        case function::square: return 4 * (sigmoid(2 * core[0][0]) * sigmoid(-(2 * core[0][0])));
        case function::at: return sum(where(make<ops::one_hot_op>(core[1]), 0, core[0]));
        default: return sum(where(near_1 < core, 0, core));
    }
}

}  // namespace xloss::detail
