#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include <xloss/program/execute.hpp>
#include <xloss/program/program.hpp>
#include <xloss/simd/simd.hpp>

// Runs a program on one row, an instruction at a time, with the kernels' own arithmetic. A formula then costs
// the build its program alone, and none of its kernels.

namespace harness {

template <class T>
class interpreter {
    using op = xloss::detail::op;
    using V = xloss::simd::lanes<T>;

public:
    /// `inputs` holds a row of each input, in the program's order.
    interpreter(const xloss::detail::graph& code, const double* parameters,
                const std::vector<std::span<const T>>& inputs, std::size_t width, T seed = 1)
        : code_(code),
          parameters_(parameters),
          inputs_(inputs),
          width_(width),
          seed_(seed),
          known_(static_cast<std::size_t>(code.size) * width) {}

    /// An instruction's result in a column. A condition is 1 or 0.
    T operator()(int id, std::size_t column) {
        if (id == xloss::detail::none) return 0;
        const xloss::detail::instruction& step = code_[id];
        auto& result = known_[static_cast<std::size_t>(id) * width_ + (step.per_element ? column : 0)];
        if (!result) result = compute(step, column);
        return *result;
    }

private:
    T compute(const xloss::detail::instruction& step, std::size_t column) {
        const auto operand = [&](int i) { return (*this)(step.operands[i], column); };
        const auto input = [&] { return inputs_[static_cast<std::size_t>(step.index)]; };
        switch (step.code) {
            case op::literal: return static_cast<T>(step.value);
            case op::parameter: return static_cast<T>(parameters_[step.index]);
            case op::width: return static_cast<T>(width_);
            case op::seed: return seed_;
            case op::row_input: return input()[0];
            case op::element_input: return input()[column];
            case op::column: return static_cast<T>(column);
            case op::gather: return input()[static_cast<std::size_t>(operand(0))];
            case op::select: return operand(operand(0) != 0 ? 1 : 2);
            case op::multiply_add: return fma(V(operand(0)), V(operand(1)), V(operand(2))).reg[0][0];
            case op::both: return operand(0) * operand(1);
            case op::either: return std::max(operand(0), operand(1));
            case op::invert: return 1 - operand(0);
            default: break;
        }
        if (!is_reduction(step.code)) return arithmetic(step.code, operand(0), operand(1));
        T total = (*this)(step.operands[0], 0);
        for (std::size_t i = 1; i < width_; ++i)
            total = arithmetic(step.code, total, (*this)(step.operands[0], i));
        return total;
    }

    static T arithmetic(op code, T a, T b) {
        return boost::mp11::mp_with_index<static_cast<std::size_t>(op::at)>(
            static_cast<std::size_t>(code), [&](auto index) -> T {
                using xloss::detail::execute;
                constexpr auto which = static_cast<op>(index.value);
                if constexpr ((which >= op::both && which <= op::invert) || which == op::keep ||
                              which == op::drop) {
                    throw std::logic_error("conditions combine as numbers");
                } else if constexpr (is_condition(which)) {
                    return any(execute<which>(V(a), V(b)));
                } else if constexpr (!std::is_void_v<decltype(execute<which>(V(a), V(b)))>) {
                    return execute<which>(V(a), V(b)).reg[0][0];
                } else {
                    throw std::logic_error("the program holds an opcode that no kernel executes");
                }
            });
    }

    const xloss::detail::graph& code_;
    const double* parameters_;
    std::vector<std::span<const T>> inputs_;
    std::size_t width_;
    T seed_;
    std::vector<std::optional<T>> known_;
};

}  // namespace harness
