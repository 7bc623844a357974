#pragma once

#include <charconv>
#include <concepts>
#include <cstddef>
#include <iterator>
#include <ostream>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include <boost/core/demangle.hpp>

#include <xloss/formula/scores.hpp>

// `stream << formula` prints the formula as C++.

namespace xloss {

namespace detail {

/// How an op is written: as a function, or as an operator of this precedence.
struct notation {
    static constexpr int unary = 7, primary = 8;

    std::string_view text;
    int precedence = primary;
};

/// The notation of an op that the language has a name for. That of any other has no text.
template <class Op>
constexpr notation notation_of() {
    constexpr std::pair<bool, notation> table[] = {
        {std::same_as<Op, machine<op::either>>, {"||", 1}},
        {std::same_as<Op, machine<op::both>>, {"&&", 2}},
        {std::same_as<Op, machine<op::equal>>, {"==", 3}},
        {std::same_as<Op, machine<op::not_equal>>, {"!=", 3}},
        {std::same_as<Op, machine<op::less>>, {"<", 4}},
        {std::same_as<Op, machine<op::less_equal>>, {"<=", 4}},
        {std::same_as<Op, ops::greater_op>, {">", 4}},
        {std::same_as<Op, ops::greater_equal_op>, {">=", 4}},
        {std::same_as<Op, ops::add_op>, {"+", 5}},
        {std::same_as<Op, ops::subtract_op>, {"-", 5}},
        {std::same_as<Op, ops::multiply_op>, {"*", 6}},
        {std::same_as<Op, ops::divide_op>, {"/", 6}},
        {std::same_as<Op, ops::negate_op>, {"-", notation::unary}},
        {std::same_as<Op, machine<op::invert>>, {"!", notation::unary}},
        {std::same_as<Op, ops::where_op>, {"where"}},
        {std::same_as<Op, ops::abs_op>, {"abs"}},
        {std::same_as<Op, ops::square_op>, {"square"}},
        {std::same_as<Op, ops::relu_op>, {"relu"}},
        {std::same_as<Op, ops::maximum_op>, {"maximum"}},
        {std::same_as<Op, ops::minimum_op>, {"minimum"}},
        {std::same_as<Op, ops::clip_op>, {"clip"}},
        {std::same_as<Op, ops::weighted_op>, {"weighted"}},
        {std::same_as<Op, ops::stop_gradient_op>, {"stop_gradient"}},
        {std::same_as<Op, ops::sqrt_op>, {"sqrt"}},
        {std::same_as<Op, ops::exp_op>, {"exp"}},
        {std::same_as<Op, ops::expm1_op>, {"expm1"}},
        {std::same_as<Op, ops::log_op>, {"log"}},
        {std::same_as<Op, ops::log1p_op>, {"log1p"}},
        {std::same_as<Op, ops::xlogy_op>, {"xlogy"}},
        {std::same_as<Op, ops::pow_op>, {"pow"}},
        {std::same_as<Op, ops::tanh_op>, {"tanh"}},
        {std::same_as<Op, ops::sigmoid_op>, {"sigmoid"}},
        {std::same_as<Op, ops::log_sigmoid_op>, {"log_sigmoid"}},
        {std::same_as<Op, ops::softplus_op>, {"softplus"}},
        {std::same_as<Op, ops::sum_op>, {"sum"}},
        {std::same_as<Op, ops::mean_op>, {"mean"}},
        {std::same_as<Op, ops::max_op>, {"max"}},
        {std::same_as<Op, ops::min_op>, {"min"}},
        {std::same_as<Op, machine<op::width>>, {"width"}},
        {std::same_as<Op, ops::at_op>, {"at"}},
        {std::same_as<Op, ops::one_hot_op>, {"one_hot"}},
        {std::same_as<Op, ops::logsumexp_op>, {"logsumexp"}},
        {std::same_as<Op, ops::softmax_op>, {"softmax"}},
        {std::same_as<Op, ops::log_softmax_op>, {"log_softmax"}},
        {std::same_as<Op, ops::bare_log_softmax_op>, {"log_softmax"}},
        {std::same_as<Op, ops::as_logits_op>, {"as_logits"}},
        {std::same_as<Op, ops::as_probs_op>, {"as_probs"}},
    };
    for (const auto& [matches, found] : table) {
        if (matches) return found;
    }
    return {};
}

/// A formula's text, and the precedence of its outermost operator.
struct printed {
    std::string text;
    int precedence = notation::primary;
    bool is_leaf = false;

    std::string operand_of(int outer) const { return precedence < outer ? "(" + text + ")" : text; }
};

/// The shortest text that reads back as x.
inline std::string decimal(double x) {
    char text[32];
    return {text, std::to_chars(text, std::end(text), x).ptr};
}

inline std::string joined(const std::vector<printed>& parts, std::string_view before_each = {}) {
    std::string text;
    for (const printed& part : parts)
        text.append(text.empty() ? "" : ", ").append(before_each).append(part.text);
    return text;
}

inline printed applied(notation how, const std::vector<printed>& args) {
    const std::string text(how.text);
    if (how.precedence == notation::primary) return {text + "(" + joined(args) + ")"};
    if (how.precedence == notation::unary)
        return {text + args[0].operand_of(notation::primary), how.precedence};
    return {args[0].operand_of(how.precedence) + " " + text + " " + args[1].operand_of(how.precedence + 1),
            how.precedence};
}

/// Prints the formulas of one scope: the user's, or the body of a `let`.
struct printer {
    const double* numbers;
    const printed* slots;
    int& variables;  ///< how many the `let`s so far have named

    printed print(mp::mp_identity<numeral> /*leaf*/) {
        const double x = *numbers++;
        return {decimal(x), x < 0 ? notation::unary : notation::primary, true};
    }

    template <named_leaf Named>
    printed print(mp::mp_identity<node<Named>> /*leaf*/) {
        return {Named::text, notation::primary, true};
    }

    template <std::size_t Index, level Varies, kind Holds, grain Rows>
    printed print(mp::mp_identity<node<slot<Index, Varies, Holds, Rows>>> /*leaf*/) {
        return Varies == level::absent ? printed{"", notation::primary, true} : slots[Index];
    }

    template <class Op, class... Args>
    printed print(mp::mp_identity<node<Op, Args...>> /*formula*/) {
        const std::vector<printed> args{print(mp::mp_identity<Args>{})...};
        if constexpr (is_let<Op>) {
            return print_let(args, body_of<Op>(slots_for<Args...>{}));
        } else if constexpr (constexpr notation how = notation_of<Op>(); !how.text.empty()) {
            return applied(how, args);
        } else if constexpr (requires { Op::text; }) {
            return applied({Op::text}, args);
        } else if constexpr (requires { Op::picks; }) {
            return applied({"column<" + std::to_string(Op::picks) + ">"}, args);
        } else if constexpr (std::same_as<Op, ops::column_index_op>) {
            return {"column_index", notation::primary, true};
        } else {
            return {"primitive<" + boost::core::demangle(typeid(Op).name()) + ">{}(" + joined(args) + ")"};
        }
    }

private:
    template <class Op, class... Slots>
    static constexpr auto body_of(mp::mp_list<Slots...> /*slots*/) {
        return detail::lift(Op::value(Slots{}...));
    }

    /// An input or a number stands in the body itself, so that a loss of the catalogue reads as its formula.
    template <class Body>
    printed print_let(std::vector<printed> args, const Body& body) {
        std::vector<printed> terms, names;
        for (printed& arg : args) {
            if (arg.is_leaf) continue;
            terms.push_back(arg);
            arg = names.emplace_back(printed{"t" + std::to_string(variables++), notation::primary, true});
        }
        printed inside = printer{body.numbers.data(), args.data(), variables}.print(mp::mp_identity<Body>{});
        if (terms.empty()) return inside;
        return {"let(" + joined(terms) + ", [](" + joined(names, "auto ") + ") { return " + inside.text +
                "; })"};
    }
};

}  // namespace detail

/// Prints a formula as it was written. A loss of the catalogue shows its definition.
template <class Op, class... Args>
std::ostream& operator<<(std::ostream& stream, const node<Op, Args...>& f) {
    int variables = 0;
    return stream << detail::printer{f.numbers.data(), nullptr, variables}
                         .print(detail::mp::mp_identity<node<Op, Args...>>{})
                         .text;
}

}  // namespace xloss
