#pragma once

#include <string>
#include <type_traits>
#include <utility>

#include <xloss/estimator/bundle.hpp>
#include <xloss/loss/loss.hpp>

// A loss or a metric, as an estimator holds it.

namespace xloss::detail {

template <class Formula, reduction_policy Reduction, any_bundle Options>
struct loss_term {
    using formula_type = Formula;
    using reduction_type = Reduction;
    using options_type = Options;

    std::string name;
    Formula row_formula;
    Options options;

    template <any_bundle Others>
    loss_term<Formula, Reduction, Others> with(std::string new_name, Others others) const {
        return {std::move(new_name), row_formula, std::move(others)};
    }
};

template <class T>
inline constexpr bool is_term = false;
template <class Formula, class Reduction, class Options>
inline constexpr bool is_term<loss_term<Formula, Reduction, Options>> = true;

/// What stands for a term after its compile error.
using refused_term = loss_term<rejected, reduction::SUM, bundle<>>;

template <class Term>
concept accepted = !std::is_same_v<typename Term::formula_type, rejected>;

template <class T>
concept made_loss = requires(const T& loss) {
    loss.row_formula();
};

}  // namespace xloss::detail

namespace xloss::detail::XLOSS_ISA {

/// The term of a loss, of a formula under the reduction `Default`, or of a term with more options.
template <reduction_policy Default, class Loss, class... Options>
auto make_term(std::string name, const Loss& loss, Options&&... options) {
    if constexpr (is_term<Loss>) {
        return [&]<class... Keys>(mp::mp_list<Keys...>) {
            return loss.with(name.empty() ? loss.name : name,
                             bundle((keyword<Keys>{} = loss.options[keyword<Keys>{}])...,
                                    std::forward<Options>(options)...));
        }(typename Loss::options_type::keys{});
    } else if constexpr (formula<Loss>) {
        return make_term<Default>(std::move(name), make_loss<Default>(loss),
                                  std::forward<Options>(options)...);
    } else if constexpr (!made_loss<Loss>) {
        static_assert(one_of<Loss, refused_loss>, "an estimator takes a formula, or a loss from make_loss");
        return refused_term{{}, {}, bundle<>()};
    } else if constexpr (one_of<typename Loss::reduction_type, reduction::NONE>) {
        static_assert(
            never<Loss>,
            "a NONE loss has a value for each row, and no single one to train on or to report. Write "
            "make_loss<reduction::SUM_OVER_GLOBAL_BATCH>(formula), or pass the formula itself");
        return refused_term{{}, {}, bundle<>()};
    } else {
        bundle kept(std::forward<Options>(options)...);
        using formula_type = std::remove_cvref_t<decltype(loss.row_formula())>;
        return loss_term<formula_type, typename Loss::reduction_type, decltype(kept)>{
            std::move(name), loss.row_formula(), std::move(kept)};
    }
}

}  // namespace xloss::detail::XLOSS_ISA

namespace xloss::XLOSS_ISA {

/// A loss that is reported under a name of its own, with arguments of its own. Each is a constant, as in
/// `ignore_label = -100`, or the name to read in its place, as in `label = digit` or `mask = has_digit`.
template <class Loss, class... Keys, class... Values>
auto head(std::string name, const Loss& loss, argument<Keys, Values>... options) {
    return detail::make_term<reduction::SUM_OVER_GLOBAL_BATCH>(std::move(name), loss, std::move(options)...);
}

}  // namespace xloss::XLOSS_ISA
