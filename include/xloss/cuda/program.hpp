#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include <xloss/program/execute.hpp>

// A formula's type holds lambdas, which nvcc does not allow among a kernel's template arguments. So its
// program is serialised into a type that is made of integers alone, and rebuilt from them for the device.

namespace xloss::detail::gpu {

/// An instruction as one integer: the opcode, the operands' positions and the index have 12 bits each. A type
/// for each instruction would make every symbol of a kernel long, and slow to compile.
using encoded = std::uint64_t;
static_assert(none == -1 && max_instructions < 0xfff);

constexpr encoded encode(op code, int a, int b, int c, int index) {
    encoded bits = 0;
    for (const int field : {index, c + 1, b + 1, a + 1, static_cast<int>(code)})
        bits = bits << 12U | encoded(field);
    return bits;
}

constexpr instruction decode(encoded bits, std::uint64_t literal) {
    const auto field = [&](int number) { return static_cast<int>(bits >> 12 * number & 0xfff); };
    return {static_cast<op>(field(0)),
            {field(1) - 1, field(2) - 1, field(3) - 1},
            field(4),
            std::bit_cast<double>(literal)};
}

/// Adds an instruction to a device's program. Dividing by a number of the formula, such as a temperature,
/// becomes multiplying by its reciprocal: that rounds once more, and takes one instruction in place of ten.
constexpr int emit_for_device(graph& code, const instruction& step, int numbers, int a, int b, int c) {
    if (step.code == op::literal) return code.literal(step.value);
    if (step.code == op::gather) return code.at(code.leaf(op::element_input, step.index), a);
    if (is_leaf(step.code)) return code.leaf(step.code, step.index);
    if (step.code == op::divide && code[b].code == op::parameter && code[b].index < numbers) {
        return code.emit(op::multiply, a, code.emit(op::divide, code.literal(1), b));
    }
    return code.emit(step.code, a, b, c);
}

/// The positions of a program's outputs for one input.
struct input_outputs {
    bool per_element;
    int gradient, range_check;
};

/// Rebuilds a program and schedules it for a device, which recomputes a value rather than spill it.
constexpr program rebuild(std::initializer_list<instruction> instructions, int numbers, int value,
                          std::initializer_list<input_outputs> inputs) {
    program result;
    int ids[max_instructions]{};
    const auto id_of = [&](int position) { return position == none ? none : ids[position]; };
    int next = 0;
    for (const instruction& step : instructions) {
        const int* const from = step.operands;
        ids[next++] =
            emit_for_device(result.code, step, numbers, id_of(from[0]), id_of(from[1]), id_of(from[2]));
    }

    result.value = id_of(value);
    for (const input_outputs& input : inputs) {
        const int i = result.input_count++;
        result.per_element[i] = input.per_element;
        result.gradients[i] = id_of(input.gradient);
        result.range_checks[i] = id_of(input.range_check);
        if (input.range_check != none) result.schedule.need(result.range_checks[i]);
    }
    result.schedule.has_scratch = false;
    result.build_schedule();
    return result;
}

/// How many numbers the formula holds, the position of the value, and the `input_outputs` as three lists.
template <int Numbers, int Value, class... Lists>
struct outputs;

/// Takes the place of `compiled` in a kernel. `Literals` has the bits of each instruction's number.
template <class Outputs, class Literals, encoded... Code>
struct device_program;

template <int Numbers, int Value, int... PerElement, int... Gradients, int... RangeChecks,
          std::uint64_t... Literals, encoded... Code>
struct device_program<
    outputs<Numbers, Value, indices<PerElement...>, indices<Gradients...>, indices<RangeChecks...>>,
    std::integer_sequence<std::uint64_t, Literals...>, Code...> {
    static constexpr program value =
        rebuild({decode(Code, Literals)...}, Numbers, Value, {{PerElement != 0, Gradients, RangeChecks}...});
};

/// The instructions that a program needs, in depth-first post-order from its outputs. Unlike the order of
/// their ids, that is certain to be the same for the host's compiler and the device's, as the type must be.
struct post_order {
    int ids[max_instructions]{};
    int size = 0;

    constexpr post_order(const program& p, int inputs) {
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
        ids[size++] = id;
        ends_[id] = size;
    }

    int ends_[max_instructions]{};  ///< by id: its position plus 1, or 0 until it is visited
};

/// `type` is the `device_program` of `P`, a `compiled` or a `compiled_sweep`.
template <class P, int Numbers>
struct serialised {
    static constexpr post_order order{P::value, P::value.input_count};

    static constexpr encoded encoding(const instruction& step) {
        const auto [a, b, c] = step.operands;
        return encode(step.code, order.position(a), order.position(b), order.position(c), step.index);
    }

    template <int... Input, int... Position>
    static auto expand(indices<Input...>, indices<Position...>) -> device_program<
        outputs<Numbers, order.position(P::value.value), indices<int{P::value.per_element[Input]}...>,
                indices<order.position(P::value.gradients[Input])...>,
                indices<order.position(P::value.range_checks[Input])...>>,
        std::integer_sequence<std::uint64_t,
                              std::bit_cast<std::uint64_t>(P::value.code[order.ids[Position]].value)...>,
        encoding(P::value.code[order.ids[Position]])...>;

    using type = decltype(expand(std::make_integer_sequence<int, P::value.input_count>{},
                                 std::make_integer_sequence<int, order.size>{}));
};

}  // namespace xloss::detail::gpu
