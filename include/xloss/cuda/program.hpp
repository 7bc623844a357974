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

    // The three kernels read these, since each read of `value` costs nvcc megabytes.
    static constexpr int passes = value.schedule.passes, row_places = value.schedule.row_places;
    static constexpr bool has_value = Value != none;
    template <int Input>
    static constexpr bool checks_range =
        mp::mp_at_c<mp::mp_list_c<int, RangeChecks...>, Input>::value != none;
};

/// The instructions that a program needs, in depth-first post-order from its outputs. Unlike the order of
/// their ids, that is certain to be the same for the host's compiler and the device's, as the type must be.
class post_order {
public:
    struct entry {
        encoded code;
        std::uint64_t literal;
    };

    entry list[max_instructions]{};
    int size = 0, value = none;
    input_outputs inputs[max_inputs]{};

    constexpr explicit post_order(const program& p) {
        value = visit(p.code, p.value);
        for (int i = 0; i < p.input_count; ++i) {
            inputs[i].per_element = p.per_element[i];
            inputs[i].gradient = visit(p.code, p.gradients[i]);
            inputs[i].range_check = visit(p.code, p.range_checks[i]);
        }
    }

private:
    /// Returns the instruction's position.
    constexpr int visit(const graph& code, int id) {
        if (id == none) return none;
        if (ends_[id] != 0) return ends_[id] - 1;
        const instruction& step = code[id];
        const int a = visit(code, step.operands[0]), b = visit(code, step.operands[1]),
                  c = visit(code, step.operands[2]);
        list[size] = {encode(step.code, a, b, c, step.index), std::bit_cast<std::uint64_t>(step.value)};
        ends_[id] = ++size;
        return size - 1;
    }

    int ends_[max_instructions]{};  ///< by id: its position plus 1, or 0 until it is visited
};

/// `type` is the `device_program` of `P`, a `compiled` or a `compiled_sweep`.
template <class P, int Numbers>
struct serialised {
    static constexpr post_order order{P::value};
    static constexpr int input_count = P::value.input_count;
    static constexpr first_elements<post_order::entry, order.size> list{order.list};
    static constexpr first_elements<input_outputs, input_count> inputs{order.inputs};

    template <int... Input, int... Position>
    static auto expand(indices<Input...>, indices<Position...>) -> device_program<
        outputs<Numbers, order.value, indices<int{inputs.at[Input].per_element}...>,
                indices<inputs.at[Input].gradient...>, indices<inputs.at[Input].range_check...>>,
        std::integer_sequence<std::uint64_t, list.at[Position].literal...>, list.at[Position].code...>;

    using type = decltype(expand(std::make_integer_sequence<int, input_count>{},
                                 std::make_integer_sequence<int, order.size>{}));
};

}  // namespace xloss::detail::gpu
