#pragma once

#include <concepts>
#include <cstdint>

#include <xloss/formula/formula.hpp>
#include <xloss/program/lower.hpp>

namespace xloss::detail {

/// A subformula that a rewrite can take apart, and use in new arithmetic. Each operation is lowered at once,
/// with its derivative, and constants are folded. It is a template so that only a program with rewrites
/// compiles them.
template <class State, taping Mode>
class symbol {
public:
    constexpr symbol(State& state, const subformula& lowered) : state_(&state), lowered_(lowered) {}
    // NOLINTNEXTLINE(google-explicit-constructor): a number converts, as in a formula
    constexpr symbol(double number) : number_(number) {}

    constexpr subformula in(State& state) const {
        return state_ ? lowered_ : subformula{state.instructions.literal(number_)};
    }

    constexpr function is() const { return lowered_.spelled ? lowered_.spelled->is : function::other; }

    constexpr bool contains(std::uint32_t functions) const {
        return lowered_.spelled && (lowered_.spelled->contains & functions) != 0;
    }

    /// An argument of the function that it `is`.
    constexpr symbol operator[](int index) const {
        state_->saw_override |= lowered_.overridden;
        return peek(index);
    }

    /// The same, for a use that is right even if a primitive has replaced that function's derivative.
    constexpr symbol peek(int index) const { return {*state_, lowered_.spelled->args[index]}; }

    constexpr op code() const { return state_ ? inst().code : op::literal; }
    constexpr bool is_over_budget() const { return state_ && state_->rewrite_budget < 0; }
    constexpr bool follows_reduction() const { return state_ && inst().stage != 0; }
    constexpr bool per_element() const { return lowered_.per_element; }
    constexpr bool is_constant() const { return !state_ || (inst().constant && !per_element()); }
    constexpr bool is_literal() const {
        return code() == op::literal && !per_element() && lowered_.tape_index == none;
    }
    constexpr bool is_literal(double x) const { return is_literal() && number() == x; }

    /// These two may add to the `assumptions` about the formula's numbers.
    constexpr bool is_zero() const {
        return state_ ? state_->assumed.is_zero(state_->instructions, lowered_.value) : number_ == 0;
    }
    constexpr bool is_positive() const {
        return state_ ? state_->assumed.is_positive(state_->instructions, lowered_.value) : number_ > 0;
    }

    /// Whether they have the same value. A `stop_gradient` on one makes no difference, because the rewritten
    /// value must not depend on which gradients are wanted. It counts as a primitive with its own derivative.
    friend constexpr bool same(symbol a, symbol b) {
        if (a.lowered_.value != b.lowered_.value) return false;
        a.state_->saw_override |= a.lowered_.tape_index != b.lowered_.tape_index;
        return true;
    }

    /// The number x.
    constexpr symbol literal(double x) const { return state_ ? symbol(*state_, symbol(x).in(*state_)) : x; }

    /// This spelling and gradient, with a value that is more accurate.
    constexpr symbol with_value(symbol better) const {
        subformula result = lowered_;
        result.value = better.in(*state_).value;
        return {*state_, result};
    }

    /// This value and gradient, spelled as `model`.
    constexpr symbol spelled_as(symbol model) const {
        subformula result = in(*model.state_);
        result.spelled = model.lowered_.spelled;
        return {*model.state_, result};
    }

    /// `Op(first, rest...)`, of which one at least is no plain number.
    template <class Op, std::convertible_to<symbol>... Rest>
    static constexpr symbol of(symbol first, const Rest&... rest) {
        const symbol operands[] = {first, rest...};
        State* state = nullptr;
        for (const symbol& operand : operands) state = operand.state_ ? operand.state_ : state;
        if (!state->assumed.closed) --state->rewrite_budget;
        const subformula args[] = {first.in(*state), symbol(rest).in(*state)..., subformula{}, subformula{}};
        return {*state, apply<Op, Mode>(*state, args, element_slots<1 + sizeof...(Rest)>{})};
    }

    friend constexpr symbol operator-(symbol a) {
        return a.is_literal() ? a.literal(0 - a.number()) : of<ops::negate_op>(a);
    }
    friend constexpr symbol operator+(symbol a, symbol b) {
        if (a.is_literal() && b.is_literal()) return folded(a, b, a.number() + b.number());
        return a.is_literal(0) ? b : b.is_literal(0) ? a : of<ops::add_op>(a, b);
    }
    friend constexpr symbol operator-(symbol a, symbol b) {
        return a.is_literal(0) || b.is_literal() ? a + -b : of<ops::subtract_op>(a, b);
    }
    friend constexpr symbol operator*(symbol a, symbol b) {
        if (a.is_literal() && b.is_literal()) return folded(a, b, a.number() * b.number());
        if (b.is_literal()) return b * a;
        return a.is_literal(1) ? b : a.is_literal(-1) ? -b : of<ops::multiply_op>(a, b);
    }
    friend constexpr symbol operator/(symbol a, symbol b) {
        if (a.is_literal() && b.is_literal() && b.number() != 0) return folded(a, b, a.number() / b.number());
        return b.is_literal(1) ? a : of<ops::divide_op>(a, b);
    }
    friend constexpr symbol operator<(symbol a, symbol b) {
        return a.is_literal() && b.is_literal() ? folded(a, b, a.number() < b.number()) : raw<op::less>(a, b);
    }
    friend constexpr symbol operator==(symbol a, symbol b) {
        return a.is_literal() && b.is_literal() ? folded(a, b, a.number() == b.number())
                                                : raw<op::equal>(a, b);
    }
    friend constexpr symbol operator&&(symbol a, symbol b) {
        return a.is_literal() ? where(a, b, 0) : b.is_literal() ? where(b, a, 0) : raw<op::both>(a, b);
    }
    friend constexpr symbol where(symbol condition, symbol a, symbol b) {
        if (condition.is_literal()) {
            const symbol taken = condition.is_literal(0) ? b : a;
            return taken.state_ ? taken : condition.literal(taken.number_);
        }
        return a.is_literal() && b.is_literal(a.number()) ? condition.literal(a.number())
                                                          : of<ops::where_op>(condition, a, b);
    }
    friend constexpr symbol weighted(symbol w, symbol x) {
        return w.is_literal(0) ? w : w.is_literal() ? w * x : of<ops::weighted_op>(w, x);
    }
    friend constexpr symbol stop_gradient(symbol x) {
        return x.state_ ? symbol(*x.state_, {x.lowered_.value, none, x.per_element()}) : x;
    }
    friend constexpr symbol at(symbol x, symbol label) {
        return x.per_element() ? of<ops::at_op>(x, label) : x;
    }
    friend constexpr symbol sum(symbol x) { return of<ops::sum_op>(x); }
    friend constexpr symbol exp(symbol x) { return x.is_literal(0) ? x.literal(1) : of<ops::exp_op>(x); }
    friend constexpr symbol log(symbol x) { return x.is_literal(1) ? x.literal(0) : of<ops::bare_log_op>(x); }
    friend constexpr symbol abs(symbol x) { return raw<op::abs>(x); }
    friend constexpr symbol sigmoid(symbol x) { return of<ops::sigmoid_op>(x); }

private:
    static constexpr symbol folded(symbol a, symbol b, double x) { return (a.state_ ? a : b).literal(x); }
    constexpr const instruction& inst() const { return state_->instructions[lowered_.value]; }
    constexpr double number() const { return state_ ? inst().value : number_; }

    State* state_ = nullptr;  ///< none for a plain number
    subformula lowered_;
    double number_ = 0;
};

/// Lets `make` and `raw` build on a symbol as they do on a formula.
template <class Op, class State, taping Mode, class... Rest>
constexpr symbol<State, Mode> make(const symbol<State, Mode>& first, const Rest&... rest) {
    return symbol<State, Mode>::template of<Op>(first, rest...);
}

}  // namespace xloss::detail
