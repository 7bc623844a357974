#pragma once

#include <string>

#include <xloss/call/signature.hpp>
#include <xloss/program/print.hpp>

namespace xloss {

namespace detail {

template <class Input>
using is_target_or_label = mp::mp_bool<one_of<Input, truth_key> || label_key<Input>>;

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
    if constexpr (form_of<F>.varies == level::row && spans_rows<F>) {
        using sweeps = planned_sweeps<F, wanted, true>;
        std::string text;
        mp::mp_for_each<mp::mp_iota_c<sweeps::planner.sweep_count>>([&]<class N>(N) {
            text += text_of(compiled_sweep<sweeps, N::value>::extracted, sweeps::shared,
                            sweeps::roles::inputs, row_loss.numbers);
        });
        return text;
    } else if constexpr (form_of<F>.varies == level::row) {
        using general = compiled<F, wanted>;
        const bool is_specialised = general::picks_specialised(row_loss.numbers.data());
        return text_of(is_specialised ? general::specialised::value : general::value, general::inputs,
                       row_loss.numbers);
    }
    return {};
}

}  // namespace xloss
