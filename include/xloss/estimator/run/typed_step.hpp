#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include <xloss/estimator/run/step.hpp>
#include <xloss/estimator/run/term_call.hpp>

namespace xloss::detail::XLOSS_ISA {

/// Arrays for the gradients of these outputs. A copy is the only way to make an array of any type and shape.
template <class... Names>
auto gradient_arrays(const any_bundle auto& outputs, mp::mp_list<Names...>) {
    return bundle((keyword<Names>{} = outputs[keyword<Names>{}])...);
}

template <class A>
concept floating_array = array<A> && std::floating_point<element_t<A>>;

/// The only code of a training step that is compiled for each model and dataset.
template <class Model, class Load, class... Phases>
class typed_step final : public step_functions {
    using batch_type = batch_of<Load>;
    using outputs_type = outputs_of<Model, batch_type>;

    template <class Terms>
    using outputs_read = typename output_gradients<batch_type, outputs_type, Terms>::names;

public:
    typed_step(const training_state& state, const Model& model, const dataset<Load>& data,
               const std::tuple<Phases...>& phases)
        : variables_(state.variables),
          model_(model),
          data_(data),
          phases_(phases),
          batches_(state.micro_batches()),
          outputs_(batches_.size()),
          gradients_(batches_.size()) {}

    void load(const context& given) override {
        outputs_[given.part.index()].reset();
        std::optional<batch_type>& batch = batches_[given.part.index()];
        batch.reset();  // so that the old and the new are not in memory together
        batch.emplace(data_.load(given));
    }

    void count(std::size_t phase, const context& given, std::span<term_state> terms) const override {
        with_phase(phase, [&](const auto& chosen) {
            for_each_term(chosen, [&]<class Term>(std::size_t t, const Term& term) {
                if constexpr (Term::reduction_type::divides_by != divisor::one && !has_statistics<Term>)
                    call_of(term, given).count(terms[t].count);
            });
        });
    }

    void gather(std::size_t phase, const context& given, std::span<term_state> terms, bool keep) override {
        with_phase(phase, [&](const auto& chosen) {
            for_each_term(chosen, [&]<class Term>(std::size_t t, const Term& term) {
                if constexpr (has_statistics<Term>) call_of(term, given).gather(forward(given), terms[t]);
            });
        });
        if (!keep) outputs_[given.part.index()].reset();
    }

    void backpropagate(std::size_t phase, const context& given, std::size_t entries,
                       std::span<term_state> terms, std::size_t buffer) override {
        outputs_type& outputs = forward(given);
        with_phase(phase, [&]<class Phase>(const Phase& chosen) {
            using all = typename Phase::term_types;
            auto of_outputs = gradient_arrays(outputs, outputs_read<all>{});
            for_each_term(chosen, [&]<class Index>(Index t, const auto& term) {
                // The first term that reads an output overwrites its gradient, and later ones add to it.
                using unwritten =
                    mp::mp_set_difference<outputs_read<all>, outputs_read<mp::mp_take<all, Index>>>;
                call_of(term, given, entries).differentiate(terms[t], outputs, of_outputs, unwritten{});
            });
            model_.backward(batch_for(given), outputs, of_outputs, *gradients_[buffer]);
        });
        outputs_[given.part.index()].reset();
    }

    void visit_gradient(std::size_t buffer, variable_visitor& visit) override {
        if (!gradients_[buffer]) gradients_[buffer] = std::make_unique<Model>(model_);
        gradients_[buffer]->variables(visit);
    }

    std::size_t first_non_finite_input(const batch_part& part) const override {
        std::size_t first = part.size();
        mp::mp_for_each<typename batch_type::keys>([&]<class Key>(Key) {
            if constexpr (floating_array<held<batch_type, Key>>) {
                auto input = stage_input((*batches_[part.index()])[keyword<Key>{}]);
                if (input.shape().rank() == 0 || input.shape()[0] != part.size()) return;
                const auto elements = input.as_matrix(0);
                const std::size_t width = input.shape().count() / part.size();
                for (std::size_t i = 0; i < first * width; ++i) {
                    if (!std::isfinite(*elements.row(i))) first = i / width;
                }
            }
        });
        return first;
    }

private:
    const batch_type& batch_for(const context& given) const { return *batches_[given.part.index()]; }

    /// The outputs of a micro-batch, which are computed unless they have been kept.
    outputs_type& forward(const context& given) {
        std::optional<outputs_type>& outputs = outputs_[given.part.index()];
        return outputs ? *outputs : outputs.emplace(run_forward(model_, batch_for(given), given));
    }

    template <class Term>
    term_call<Term, batch_type, outputs_type> call_of(const Term& term, const context& given,
                                                      std::size_t entries = SIZE_MAX) const {
        return {term, given, variables_, batch_for(given), entries};
    }

    void with_phase(std::size_t phase, auto visit) const {
        mp::mp_with_index<sizeof...(Phases)>(phase, [&](auto index) { visit(std::get<index>(phases_)); });
    }

    template <class Phase>
    static void for_each_term(const Phase& phase, auto visit) {
        mp::mp_for_each<mp::mp_iota<mp::mp_size<typename Phase::term_types>>>(
            [&](auto t) { visit(t, std::get<t>(phase.terms)); });
    }

    const variable_list& variables_;
    const Model& model_;
    const dataset<Load>& data_;
    const std::tuple<Phases...>& phases_;
    std::vector<std::optional<batch_type>> batches_;    // by micro-batch
    std::vector<std::optional<outputs_type>> outputs_;  // by micro-batch
    std::vector<std::unique_ptr<Model>> gradients_;     // by buffer
};

}  // namespace xloss::detail::XLOSS_ISA
