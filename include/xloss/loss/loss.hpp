#pragma once

#include <memory>

#include <xloss/cpu/kernels.hpp>
#include <xloss/loss/any_loss.hpp>
#include <xloss/loss/interface.hpp>

namespace xloss::detail {

template <class Input>
using is_shared_by_batch = mp::mp_bool<grain_of(Input::holds) == grain::batch>;

template <class Policy>
using is_reduction_policy = mp::mp_bool<reduction_policy<Policy>>;
template <class Policy>
using is_strategy_policy = mp::mp_bool<strategy_policy<Policy>>;

template <template <class> class Test, class Default, class... Policies>
using first_or = mp::mp_front<mp::mp_copy_if<mp::mp_list<Policies..., Default>, Test>>;

}  // namespace xloss::detail

namespace xloss::XLOSS_ISA {

/// A formula with its policies. Build one with `make_loss`. Its calls are those of `loss_interface`.
template <formula Formula, reduction_policy Reduction, strategy_policy Strategy,
          class Arithmetic = detail::loss_operators::no_arithmetic>
requires compatible<Reduction, Strategy>
class basic_loss : public detail::loss_interface<Reduction, Strategy,
                                                 detail::array_front_end<detail::static_kernels<Formula>>> {
public:
    constexpr explicit basic_loss(const Formula& row_loss)
        : basic_loss::loss_interface(detail::static_kernels<Formula>{row_loss}) {}

    /// The formula that it was made from.
    constexpr const Formula& row_formula() const { return this->front_end().kernels.row_formula; }

private:
    friend any_loss<Reduction, Strategy>;

    std::shared_ptr<const detail::erased_kernels> kernel_table() const {
        return this->front_end()
            .kernels.template shared_table<Reduction::divides_by, detail::mp::mp_list<float, double>>();
    }
};

/// The loss of a formula for one example. `Policies` are a reduction and a strategy, in any order; the
/// defaults are `reduction::AUTO` and `strategy::one_device`.
template <class... Policies, class Formula>
constexpr auto make_loss(const Formula& row_loss) {
    using namespace detail;
    constexpr int reductions = (0 + ... + reduction_policy<Policies>);
    constexpr int strategies = (0 + ... + strategy_policy<Policies>);
    using chosen_reduction = first_or<is_reduction_policy, reduction::AUTO, Policies...>;
    using chosen_strategy = first_or<is_strategy_policy, strategy::one_device, Policies...>;

    if constexpr (reductions > 1 || strategies > 1 || reductions + strategies != sizeof...(Policies)) {
        static_assert(never<Formula>,
                      "make_loss takes at most one reduction and one strategy, as in "
                      "make_loss<reduction::SUM_OVER_GLOBAL_BATCH, strategy::mirrored>(formula)");
        return refused_loss{};
    } else if constexpr (!formula<Formula>) {
        static_assert(never<Formula>,
                      "make_loss takes a formula of named inputs, never a tensor: write "
                      "make_loss(mean(square(xl::pred - xl::truth))), and bind the tensors in the call");
        return refused_loss{};
    } else if constexpr (any_rejected<Formula>) {
        return refused_loss{};
    } else if constexpr (!policies_are_right<chosen_reduction, chosen_strategy>()) {
        return refused_loss{};
    } else if constexpr (form_of<Formula>.per_element()) {
        static_assert(never<Formula>,
                      "this formula ends per element, but a loss is one number for each example. Wrap it in "
                      "mean(...) or sum(...)");
        return refused_loss{};
    } else if constexpr (form_of<Formula>.rows <= grain::batch && form_of<Formula>.reduces_batch &&
                         chosen_reduction::divides_by == divisor::one) {
        static_assert(
            never<Formula>,
            "this formula ends in one number for the whole batch, which SUM would count once a row and NONE "
            "would repeat. Write make_loss<reduction::SUM_OVER_GLOBAL_BATCH>, which gives that number");
        return refused_loss{};
    } else if constexpr (spans_rows<Formula> &&
                         mp::mp_all_of<inputs_of<Formula>, is_shared_by_batch>::value) {
        static_assert(
            never<Formula>,
            "this formula reads only scalars and columns, so it has no examples. For a penalty, declare its "
            "input as xl::input<\"name\">, with a number for each element");
        return refused_loss{};
    } else {
        return basic_loss<Formula, chosen_reduction, chosen_strategy>(row_loss);
    }
}

}  // namespace xloss::XLOSS_ISA
