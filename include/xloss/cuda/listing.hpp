#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include <xloss/program/evaluate.hpp>

// A program as a type that is made of integers alone. A formula's own type holds lambdas, which nvcc does not
// allow among a kernel's template arguments.

namespace xloss::detail::gpu {

/// An instruction whose operands are earlier lines, as one integer: the opcode, the operands and the index
/// have 12 bits each. A type for each line would make every symbol of a kernel long, and slow to compile.
using line = std::uint64_t;
static_assert(none == -1 && max_instructions < 0xfff);

constexpr line pack(op code, int a, int b, int c, int index) {
    line packed = 0;
    for (const int field : {index, c + 1, b + 1, a + 1, static_cast<int>(code)})
        packed = packed << 12U | line(field);
    return packed;
}

constexpr instruction unpack(line packed, std::uint64_t literal) {
    const auto field = [&](int place) { return static_cast<int>(packed >> 12 * place & 0xfff); };
    return {static_cast<op>(field(0)),
            {field(1) - 1, field(2) - 1, field(3) - 1},
            field(4),
            std::bit_cast<double>(literal)};
}

/// Adds an instruction to a device's program. Dividing by a number of the formula, such as a temperature,
/// becomes multiplying by its reciprocal: that rounds once more, and takes one instruction in place of ten.
constexpr int add_for_device(graph& code, const instruction& step, int a, int b, int c) {
    if (step.code == op::literal) return code.literal(step.value);
    if (step.code == op::gather) return code.at(code.leaf(op::element_input, step.index), a);
    if (is_leaf(step.code)) return code.leaf(step.code, step.index);
    if (step.code == op::divide && code[b].code == op::parameter) {
        return code.emit(op::multiply, a, code.emit(op::divide, code.literal(1), b));
    }
    return code.emit(step.code, a, b, c);
}

/// The lines that a program puts out for one input.
struct input_lines {
    bool per_element;
    int gradient, bad_element;
};

/// The program of some lines, scheduled for a device: a costly value is computed again rather than kept.
constexpr program assemble(std::initializer_list<instruction> lines, int value,
                           std::initializer_list<input_lines> inputs) {
    program result;
    int ids[max_instructions]{};
    const auto id_of = [&](int position) { return position == none ? none : ids[position]; };
    int next = 0;
    for (const instruction& step : lines) {
        const int* const from = step.operands;
        ids[next++] = add_for_device(result.code, step, id_of(from[0]), id_of(from[1]), id_of(from[2]));
    }

    const auto output = [&](int position) {
        if (position != none) result.schedule.need(ids[position]);
        return id_of(position);
    };
    result.value = output(value);
    int stored[max_inputs]{};
    int stored_count = 0, i = 0;
    for (const input_lines& input : inputs) {
        result.gradients[i] = output(input.gradient);
        result.range_checks[i++] = output(input.bad_element);
        if (input.per_element && input.gradient != none) stored[stored_count++] = ids[input.gradient];
    }
    result.schedule.has_scratch = false;
    result.schedule.build(result.code, stored, stored_count);
    return result;
}

/// The line of the value, and the `input_lines` as three lists.
template <int Value, class Dense, class Gradients, class Offences>
struct outputs;

/// Stands in for `compiled`. `Literals` has the bits of each line's number.
template <class Outputs, class Literals, line... Lines>
struct listing;

template <int Value, int... Dense, int... Gradients, int... Offences, std::uint64_t... Literals,
          line... Lines>
struct listing<outputs<Value, indices<Dense...>, indices<Gradients...>, indices<Offences...>>,
               std::integer_sequence<std::uint64_t, Literals...>, Lines...> {
    static constexpr program value =
        assemble({unpack(Lines, Literals)...}, Value, {{Dense != 0, Gradients, Offences}...});
};

/// The instructions that a program needs, operands first, in an order that its outputs alone decide. The
/// compilers for the host and for the device must arrive at the same type.
struct line_order {
    int ids[max_instructions]{};
    int size = 0;
    bool calls_host = false;

    constexpr line_order(const program& p, int inputs) {
        visit(p.code, p.value);
        for (int input = 0; input < inputs; ++input) {
            visit(p.code, p.gradients[input]);
            visit(p.code, p.range_checks[input]);
        }
    }

    constexpr int position(int id) const { return id == none ? none : ends_[id] - 1; }

private:
    constexpr void visit(const graph& code, int id) {
        if (id == none || ends_[id] != 0) return;
        for (const int operand : code[id].operands) visit(code, operand);
        calls_host |= code[id].code == op::call;
        ids[size++] = id;
        ends_[id] = size;
    }

    int ends_[max_instructions]{};
};

template <class P>
struct listed {
    static constexpr line_order order{P::value, P::input_count};

    static constexpr line line_of(const instruction& step) {
        const auto [a, b, c] = step.operands;
        return pack(step.code, order.position(a), order.position(b), order.position(c), step.index);
    }

    template <int... Input, int... Position>
    static auto spell(indices<Input...>, indices<Position...>)
        -> listing<outputs<order.position(P::value.value), indices<int{P::inputs[Input].per_element}...>,
                           indices<order.position(P::value.gradients[Input])...>,
                           indices<order.position(P::value.range_checks[Input])...>>,
                   std::integer_sequence<std::uint64_t, std::bit_cast<std::uint64_t>(
                                                            P::value.code[order.ids[Position]].value)...>,
                   line_of(P::value.code[order.ids[Position]])...>;

    using type = decltype(spell(std::make_integer_sequence<int, P::input_count>{},
                                std::make_integer_sequence<int, order.size>{}));
};

}  // namespace xloss::detail::gpu
