#pragma once

#include <ATen/core/ivalue.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <xloss/torch/call.hpp>

// The parameters of a registered operator, which follow from its loss, and their binding to a call.

namespace xloss::detail::libtorch {

struct op_parameter : parameter_name {
    enum class type : std::uint8_t { tensor, integer, size, step, group };

    type takes = type::tensor;
    std::optional<std::int64_t> call::*option = nullptr;
    std::string keyword{name};  ///< what the operator calls it

    bool is_required() const { return is == role::input || is == role::transcript; }

    /// Whether each micro-batch of a step has its own.
    bool is_by_batch() const {
        return takes == type::tensor && spans != extent::classes && spans != extent::scalar;
    }
};

class op_schema {
public:
    /// What a loss's policies add to its formula.
    struct policies {
        divisor by;
        bool per_example, takes_global_batch, takes_group;
    };

    /// The formula's inputs come first, so the number of such a parameter is also its tensor's. The parts of
    /// `heads` take the place of their inputs.
    op_schema(const signature& formula, const policies& loss, std::span<const op_parameter> heads) {
        using type = op_parameter::type;
        for (const op_parameter& part : heads) {
            if (misuse_of_name(part, formula, loss.by) != misuse::fine)
                fail("define_op: ", part.name, " is bound to a head, but the formula does not read it");
        }
        for (const parameter_name& input : formula.inputs) {
            if (std::ranges::count(heads, input.input, &parameter_name::input) == 0) add({input});
            for (const op_parameter& part : heads) {
                if (part.belongs_to(input)) part.is_factor() ? add(part) : diagonals_.push_back(part);
            }
        }
        inputs_ = parameters_.size();
        const auto offer = [&](const op_parameter& p, bool is_useful = true) {
            if (is_useful && misuse_of_name(p, formula, loss.by) == misuse::fine) add(p);
        };
        const bool has_elements = std::ranges::any_of(formula.inputs, &parameter_name::per_element);
        offer({key_name<transcript_key>});
        offer({key_name<key::weight>});
        offer({key_name<key::mask>});
        offer({key_name<key::class_weight>});
        offer({key_name<key::offsets>}, formula.has_groups());
        offer({key_name<key::ignore_label>, type::integer, &call::ignore_label});
        offer({key_name<key::class_axis>, type::integer, &call::class_axis}, has_elements);
        offer({key_name<key::example_axes>, type::integer, &call::example_axes}, has_elements);
        offer({key_name<key::head_bytes>, type::integer, &call::head_bytes}, !heads.empty());
        offer({key_name<key::global_batch>, type::size, &call::global_batch}, loss.takes_global_batch);
        // A step's statistics hold for an upstream gradient that all examples share.
        takes_step_ = !loss.per_example && diagonals_.empty() &&
                      (loss.by != divisor::one || formula.whole.reduces_batch);
        offer({{"step", role::option}, type::step}, takes_step_);
        offer({{"group", role::option}, type::group}, loss.takes_group);
    }

    bool takes_step() const { return takes_step_; }
    std::size_t inputs() const { return inputs_; }

    /// The labels that are `diagonal`, and so no parameters.
    std::span<const parameter_name> diagonals() const { return diagonals_; }
    std::span<const op_parameter> parameters() const { return parameters_; }

    /// The parameters that users see. They go by name alone.
    std::string public_text() const {
        return "*" + text([](const op_parameter& p) {
                   return p.takes == op_parameter::type::group ? "Any %"
                          : p.is_required()                    ? "Tensor %"
                                                               : type_of(p) + "? %=None";
               });
    }

    /// The same by position, and with the group as its name.
    std::string inner_text() const {
        return text([](const op_parameter& p) {
                   return type_of(p) +
                          (p.is_required() || p.takes == op_parameter::type::group ? " %" : "? %");
               })
            .substr(2);
    }

    /// Those of the operator that counts a step. It takes a list for what differs by micro-batch.
    std::string count_text() const {
        return "*" + text([](const op_parameter& p) -> std::string {
                   if (!counts(p)) return "";
                   return p.takes == op_parameter::type::group
                              ? "Any %"
                              : type_of(p) + (p.is_by_batch() ? "[]" : "") + "? %=None";
               });
    }

    static bool counts(const op_parameter& p) {
        return p.takes != op_parameter::type::step && p.option != &call::global_batch;
    }

    /// Gives a call an argument, unless that is None, a step, a group or a tracer's symbol.
    static void bind(const op_parameter& p, const c10::IValue& value, tensor_call& c) {
        if (value.isNone()) return;
        if (p.takes == op_parameter::type::tensor) c.given.add(p, value.toTensor());
        if (p.option != nullptr && value.isInt()) c.*p.option = value.toInt();
    }

    /// Gives some arguments a step, in place of any other source of their divisor.
    void put_step(std::span<c10::IValue> arguments, const at::Tensor& step) const {
        for (std::size_t i = 0; i < parameters_.size(); ++i) {
            if (parameters_[i].option == &call::global_batch) arguments[i] = c10::IValue();
            if (parameters_[i].takes == op_parameter::type::step) arguments[i] = step;
        }
    }

    /// Throws unless a name can stand in a schema, and in a call from Python.
    static void check_name(std::string_view name) {
        const auto is_word = [](unsigned char c) { return c < 128 && (std::isalnum(c) != 0 || c == '_'); };
        if (name.empty() || !std::ranges::all_of(name, is_word) || std::isdigit(name[0]) != 0)
            fail("define_op: \"", name,
                 "\" is no identifier, which an operator and its inputs need as their names");
    }

private:
    void add(const op_parameter& p) {
        check_name(p.keyword);
        if (std::ranges::count(parameters_, p.keyword, &op_parameter::keyword) != 0)
            fail("define_op: the operator would have two arguments called ", p.keyword,
                 ". Rename the formula's input, or the head's array");
        parameters_.push_back(p);
    }

    static std::string type_of(const op_parameter& p) {
        return p.takes == op_parameter::type::integer ? "int"
               : p.takes == op_parameter::type::size  ? "SymInt"
               : p.takes == op_parameter::type::group ? "str"
                                                      : "Tensor";
    }

    /// Each parameter after a comma, as its `pattern` spells it. A % stands for the name.
    std::string text(auto pattern) const {
        std::string all;
        for (const op_parameter& p : parameters_) {
            if (std::string one = pattern(p); !one.empty())
                all += ", " + one.replace(one.find('%'), 1, p.keyword);
        }
        return all;
    }

    std::vector<op_parameter> parameters_;
    std::vector<parameter_name> diagonals_;
    std::size_t inputs_ = 0;
    bool takes_step_ = false;
};

}  // namespace xloss::detail::libtorch
