#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <xloss/formula/print.hpp>
#include <xloss/program/sweeps.hpp>

namespace xloss::detail {

/// A program as text, in the order that a kernel runs it. Values of a row are r0, r1, ... and those of an
/// element e0, e1, ...
class program_text {
public:
    /// What a program's inputs, their gradients and its parameters are called.
    struct names {
        std::vector<std::string> inputs, gradients, parameters;
    };

    program_text(const program& p, names called) : p_(p), called_(std::move(called)) {
        for (int stage = 0; stage <= p.schedule.stages; ++stage) {
            print_row_instructions(stage);
            if (stage == p.schedule.stages) break;
            for (int pass = p.schedule.first_pass[stage]; pass < p.schedule.first_pass[stage + 1]; ++pass)
                print_pass(stage, pass);
        }
        if (p.value != none) text_ += "value = " + name(p.value) + '\n';
        print_gradients(false, "");
    }

    const std::string& str() const { return text_; }

private:
    void print_row_instructions(int stage) {
        const char* heading = "once a row:\n";
        for (int id = 0; id < p_.code.size; ++id) {
            const instruction& inst = p_.code[id];
            if (!p_.schedule.uses[id].needed || inst.per_element || inst.stage != stage) continue;
            if (is_leaf(inst.code) || is_reduction(inst.code)) continue;
            text_ += std::exchange(heading, "");
            print(id, computation(id));
        }
    }

    void print_pass(int stage, int pass) {
        text_ += "pass " + std::to_string(pass);
        text_ += p_.schedule.is_conditional(p_.code, stage) ? ", if a row needs it:\n" : ":\n";
        for (int id = 0; id < p_.code.size; ++id) {
            const instruction& inst = p_.code[id];
            if (p_.schedule.reduces(p_.code, id, pass)) print(id, computation(id));
            if (!p_.schedule.in_pass(id, pass) || !inst.per_element || is_leaf(inst.code)) continue;
            const std::string place = "scratch[" + std::to_string(p_.schedule.uses[id].place) + ']';
            if (p_.schedule.is_reloaded(id, pass)) {
                print(id, place);
            } else {
                print(id, (p_.schedule.uses[id].spilled ? place + " = " : "") + computation(id));
            }
        }
        if (pass == p_.schedule.passes - 1) print_gradients(true, "    ");
    }

    void print_gradients(bool per_element, const char* indent) {
        for (std::size_t i = 0; i < called_.gradients.size(); ++i) {
            if (p_.gradients[i] != none && p_.per_element[i] == per_element)
                text_ += indent + called_.gradients[i] + " = " + name(p_.gradients[i]) + '\n';
        }
    }

    void print(int id, const std::string& source) { text_ += "    " + name(id) + " = " + source + '\n'; }

    std::string computation(int id) const {
        std::vector<printed> operands;
        for (const int operand : p_.code[id].operands) {
            if (operand != none) operands.push_back({name(operand)});
        }
        return applied({opcode(id)}, operands).text;
    }

    const char* opcode(int id) const { return op_names[static_cast<std::size_t>(p_.code[id].code)]; }

    /// A leaf is called what it is.
    std::string name(int id) const {
        const instruction& inst = p_.code[id];
        const auto input = [&] { return called_.inputs[static_cast<std::size_t>(inst.index)]; };
        switch (inst.code) {
            case op::literal: return decimal(inst.value);
            case op::parameter: return called_.parameters[static_cast<std::size_t>(inst.index)];
            case op::row_input:
            case op::element_input: return input();
            case op::gather: return input() + '[' + name(inst.operands[0]) + ']';
            default: break;
        }
        if (is_leaf(inst.code)) return opcode(id);
        int earlier = 0;
        for (int other = 0; other < id; ++other) {
            const instruction& before = p_.code[other];
            earlier += p_.schedule.uses[other].needed && !is_leaf(before.code) &&
                       before.per_element == inst.per_element;
        }
        return (inst.per_element ? 'e' : 'r') + std::to_string(earlier);
    }

    const program& p_;
    names called_;
    std::string text_;
};

inline std::string text_of(const program& p, std::span<const input_role> inputs,
                           std::span<const double> numbers) {
    program_text::names called;
    for (const input_role& input : inputs) {
        called.inputs.emplace_back(input.name);
        called.gradients.push_back((input.hessian_of != none ? "hessian(" : "grad(") + called.inputs.back() +
                                   ')');
    }
    for (const double x : numbers) called.parameters.push_back(decimal(x));
    return program_text(p, std::move(called)).str();
}

/// A sweep under its heading. Temporaries are t0, t1, ..., and `group_sum(t0) = x` makes x a term of t0.
inline std::string text_of(const sweep_program& extracted, const plan& shared,
                           std::span<const input_role> inputs, std::span<const double> numbers) {
    const auto name_of = [&](port_link link) -> std::string {
        if (link.use == port_use::unused) return {};
        if (link.use == port_use::spill) return "spill";
        const bool is_input = link.use == port_use::array || link.use == port_use::input_sum;
        const temporary& t = shared.temporaries[is_input ? 0 : link.index];
        if (is_input || t.from == origin::input)
            return inputs[static_cast<std::size_t>(is_input ? link.index : t.input)].name;
        if (t.from == origin::slopes) return "slopes(t" + std::to_string(t.input) + ')';
        return t.from == origin::weight       ? "weight"
               : t.from == origin::group_size ? "group_size"
                                              : 't' + std::to_string(link.index);
    };
    constexpr const char* uses[] = {"",           "grad(",      "",           "",           "ctc(",
                                    "group_sum(", "group_max(", "batch_sum(", "batch_max(", "grad("};
    const sweep& s = extracted.ports;
    program_text::names called;
    for (const sweep_port& port : std::span(s.ports, static_cast<std::size_t>(s.port_count))) {
        const std::string use = uses[static_cast<std::size_t>(port.target.use)];
        called.inputs.push_back(name_of(port.source));
        called.gradients.push_back(use + name_of(port.target) + (use.empty() ? "" : ")"));
    }
    for (const double x : numbers) called.parameters.push_back(decimal(x));
    called.parameters.emplace_back("width");
    for (int k = 0; k < s.scalar_count; ++k)
        called.parameters.push_back(name_of({port_use::temporary, s.scalars[k]}));
    const char* const over = s.rows == grain::row     ? "each row"
                             : s.rows == grain::group ? "each group"
                                                      : "the batch";
    return "== phase " + std::to_string(s.phase) + ", for " + over + '\n' +
           program_text(extracted.code, std::move(called)).str();
}

}  // namespace xloss::detail
