#pragma once

#include <string>

#include <xloss/loss/signature.hpp>
#include <xloss/program/print.hpp>

namespace xloss {

namespace detail {

template <class Input>
using is_target_or_label = mp::mp_bool<one_of<Input, truth_key> || label_key<Input>>;

template <class Program>
std::string text_of(const double* parameters) {
    if constexpr (Program::value.assumed.wanted) {
        using specialised = typename Program::specialised;
        if (specialised::value.assumed.hold_for(parameters)) return text_of<specialised>(parameters);
    }
    return program_text(Program::value, Program::inputs, parameters).str();
}

}  // namespace detail

/// The instructions and passes that a CPU runs for a formula, with the gradients of the inputs that follow
/// it: `explain(f, pred)`. By default those are all but `truth` and the labels.
template <formula F, named_leaf... Wanted>
std::string explain(const F& row_loss, node<Wanted>... /*inputs*/) {
    using namespace detail;
    using wanted = mp::mp_if_c<sizeof...(Wanted) == 0, mp::mp_remove_if<inputs_of<F>, is_target_or_label>,
                               mp::mp_list<Wanted...>>;
    static_assert(!form_of<F>.per_element(),
                  "explain takes a loss, which is one number for each example. Wrap the formula in mean(...) "
                  "or sum(...)");
    if constexpr (form_of<F>.varies == level::row)
        return text_of<compiled<F, wanted>>(row_loss.numbers.data());
    return {};
}

}  // namespace xloss
