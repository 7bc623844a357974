#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <xloss/formula/print.hpp>
#include <xloss/program/program.hpp>

namespace xloss::detail {

/// A program as text, in the order that a kernel runs it. Values of a row are r0, r1, ... and those of an
/// element e0, e1, ...
class program_text {
public:
    program_text(const program& p, std::span<const input_role> inputs, const double* parameters)
        : p_(p), inputs_(inputs), parameters_(parameters) {
        for (int stage = 0; stage <= p.schedule.stages; ++stage) {
            print_row_instructions(stage);
            if (stage == p.schedule.stages) break;
            for (int pass = p.schedule.first_pass[stage]; pass < p.schedule.first_pass[stage + 1]; ++pass)
                print_pass(stage, pass);
        }
        text_ += "value = " + name(p.value) + '\n';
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
        for (std::size_t i = 0; i < inputs_.size(); ++i) {
            if (!inputs_[i].wanted || inputs_[i].per_element != per_element) continue;
            text_.append(indent)
                .append("grad(")
                .append(inputs_[i].name)
                .append(") = " + name(p_.gradients[i]) + '\n');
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
        const auto input = [&] { return std::string(inputs_[static_cast<std::size_t>(inst.index)].name); };
        switch (inst.code) {
            case op::literal: return decimal(inst.value);
            case op::parameter: return decimal(parameters_[inst.index]);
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
    std::span<const input_role> inputs_;
    const double* parameters_;
    std::string text_;
};

}  // namespace xloss::detail
