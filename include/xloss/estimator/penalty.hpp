#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <xloss/estimator/variables.hpp>
#include <xloss/formula/formula.hpp>
#include <xloss/loss/loss.hpp>

namespace xloss::detail {

/// A loss of the variables alone, with its formula's type erased.
struct penalty_term {
    std::string name;
    std::vector<std::string> prefixes;
    std::vector<double> numbers;  ///< of the formula, for the ranks to compare

    /// Returns one variable's penalty, and adds its gradient to memory that is laid out as the variable is.
    std::function<double(const variable&, std::byte* gradient)> apply;

    /// The penalty of some variables. It discards their gradients, which saves compiling a second kernel.
    double value(const variable_list& all, std::span<const std::size_t> chosen) const {
        exact_accumulator sum;
        for (const std::size_t v : chosen) sum.add(apply(all[v], allocate_tensor(all[v].header()).data));
        return sum.value();
    }
};

/// Memory that is laid out as a variable is, with at least the two axes of a batch of rows.
template <class T>
view<T> as_rows(const variable& v, T* memory) {
    if (v.where.shape.rank() < 2) return {memory, {1, v.count()}};
    return {memory, v.where.shape, std::span(v.where.strides.data(), v.where.shape.rank())};
}

}  // namespace xloss::detail

namespace xloss::XLOSS_ISA {

/// A loss of a phase that applies a formula of one input to the variables whose names start with one of
/// `prefixes`, or by default to all that the phase trains. It is summed over their elements, or if the
/// formula ends per row, over their rows along the last axis. It counts once a step, on any number of
/// replicas.
template <formula F>
detail::penalty_term penalty(const F& of_variable, std::vector<std::string> prefixes = {}) {
    using namespace detail;
    using inputs = inputs_of<F>;
    constexpr auto reads_one_array = []<class... Inputs>(mp::mp_list<Inputs...>) {
        return sizeof...(Inputs) == 1 && (key_name<Inputs>.per_element() && ...);
    };
    if constexpr (!reads_one_array(inputs{}) || spans_rows<F>) {
        static_assert(
            any_rejected<F>,
            "a penalty is a formula of one input, which stands for each variable, and has no group_ or "
            "batch_ reduction: constexpr xl::input<\"w\"> w; xl::penalty(1e-4 * square(w), {\"dense/\"})");
        return {};
    } else if constexpr (form_of<F>.per_element()) {
        return penalty(sum(of_variable), std::move(prefixes));
    } else {
        const auto apply = [of_variable](const variable& v, std::byte* gradient) {
            if (v.count() == 0) return 0.0;
            return with_reals(v, v.data, [&]<class T>(T* weights) -> double {
                constexpr node<mp::mp_front<inputs>> input{};
                return make_loss<reduction::SUM>(of_variable)(
                    input = as_rows(v, weights),
                    add_grad(input) = as_rows(v, reinterpret_cast<T*>(gradient)));
            });
        };
        return {{}, std::move(prefixes), {of_variable.numbers.begin(), of_variable.numbers.end()}, apply};
    }
}

/// A penalty that is reported under a name of its own.
inline detail::penalty_term head(std::string name, detail::penalty_term unnamed) {
    unnamed.name = std::move(name);
    return unnamed;
}

}  // namespace xloss::XLOSS_ISA
