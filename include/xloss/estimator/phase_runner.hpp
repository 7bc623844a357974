#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <boost/mp11/tuple.hpp>

#include <xloss/estimator/gradient_sum.hpp>
#include <xloss/estimator/loss_values.hpp>
#include <xloss/estimator/model.hpp>
#include <xloss/estimator/run_state.hpp>
#include <xloss/estimator/term_call.hpp>
#include <xloss/estimator/update.hpp>
#include <xloss/estimator/workplace.hpp>

namespace xloss::detail::XLOSS_ISA {

/// Zeros in the shape of each of these outputs.
template <class... Names>
auto zero_gradients(const any_bundle auto& outputs, mp::mp_list<Names...>) {
    bundle gradients((keyword<Names>{} = outputs[keyword<Names>{}])...);
    const auto clear = [](auto& gradient) {
        const footprint memory = stage_output(gradient).footprint();
        if (!memory.empty())
            std::memset(const_cast<void*>(memory.origin), 0,
                        memory.layout.shape.count() * sizeof(element_t<decltype(gradient)>));
    };
    (clear(gradients[keyword<Names>{}]), ...);
    return gradients;
}

/// Runs one phase of each training step.
template <class Model, class Strategy, any_bundle Batch, class Phase>
class phase_runner {
    using outputs_type = outputs_of<Model, Batch>;
    using outputs_read = typename output_gradients<Batch, outputs_type, typename Phase::term_types>::names;
    static constexpr std::size_t term_count = mp::mp_size<typename Phase::term_types>::value;

public:
    phase_runner(workplace<Model, Strategy>& place, const Phase& phase, std::size_t index,
                 std::vector<replica_gradients<Model>>& store, named_values& values)
        : place_(place),
          phase_(phase),
          index_(index),
          chosen_(phase.scope.choose(place.variables)),
          gradient_(place.crew, place.model, place.variables, chosen_, place.micro_batches(), store),
          updater_(phase.rule, place.variables, chosen_, optimizer_prefix + phase.scope.report("")),
          squares_(gradient_.blocks().size()),
          reported_(values, phase),
          rate_(add_value(values, phase.scope.report("learning_rate"))),
          norm_(add_value(values, phase.scope.report("gradient_norm"))) {}

    const std::vector<std::size_t>& variables() const { return chosen_; }
    std::vector<tensor_ref> optimizer_state() { return updater_.state(); }

    /// On each replica: the losses, and the gradients of its micro-batches.
    void differentiate(auto& replica, const batch_step& step, const std::vector<loaded<Batch>>& pieces) {
        std::array<basis, term_count> bases;
        for_each_term([&]<class Term>(std::size_t t, const Term& loss) {
            if (Term::reduction_type::divides_by == divisor::one) return;
            tally mine;
            for (const auto& [part, batch] : pieces) {
                if (batch) call_of<Term>(loss, part, *batch).count(mine);
            }
            bases[t] = basis::of(replica.sum(mine));
        });

        std::array<partial_loss, term_count> parts;
        gradient_.start(member_of(replica));
        for (const loaded<Batch>& piece : pieces) {
            gradient_.add(member_of(replica), piece.part.index(), [&](Model& gradient) {
                if (!piece.batch) return;
                auto outputs = place_.forward(
                    piece,
                    place_.contexts(mode::train, step).for_model(piece.part, index_, phase_.scope.name));
                auto of_outputs = zero_gradients(outputs, outputs_read{});
                for_each_term([&]<class Term>(std::size_t t, const Term& loss) {
                    parts[t] += call_of<Term>(loss, piece.part, *piece.batch)
                                    .differentiate(bases[t], outputs, of_outputs);
                });
                std::as_const(place_.model).backward(*piece.batch, outputs, of_outputs, gradient);
            });
        }

        for (std::size_t t = 0; t < term_count; ++t) {
            const double loss = replica.sum(parts[t]).value();
            if (member_of(replica) == 0) losses_[t] = loss;
        }
    }

    /// After the run: adds to `total_loss`, and updates the variables. If something is not finite, it says
    /// what instead. All processes have the same bits, and so the same verdict.
    std::string update(const batch_step& step, double& total_loss) {
        const double loss = reported_.set(losses_);
        total_loss += loss;
        if (!std::isfinite(loss))
            return '"' + phase_.scope.report("loss") + "\" is " + (std::isnan(loss) ? "NaN" : "infinite");

        const std::vector<block>& blocks = gradient_.blocks();
        gradient_.finish(
            [&](std::size_t i) { squares_[i] = sum_of_squares(blocks[i], gradient_.total(blocks[i])); });
        double squares = 0;
        for (std::size_t i = 0; i < blocks.size(); ++i) {
            const variable& v = place_.variables[blocks[i].variable];
            if (v.role.treatment == variable_role::trained) squares += squares_[i];
            if (!std::isfinite(squares + squares_[i]))
                return "the gradient of \"" + v.name + "\" is not finite, or too large to square";
        }

        rate_ = phase_.rule.learning_rate(step.index());
        norm_ = std::sqrt(squares);
        updater_.begin(rate_, norm_, step.size().entries());
        place_.crew.share_out(blocks.size(),
                              [&](std::size_t i) { updater_.apply(blocks[i], gradient_.total(blocks[i])); });
        return {};
    }

private:
    template <class Term>
    using call_of = term_call<Term, Batch, outputs_type>;

    void for_each_term(auto visit) const {
        std::size_t t = 0;
        mp::tuple_for_each(phase_.terms, [&](const auto& loss) { visit(t++, loss); });
    }

    workplace<Model, Strategy>& place_;
    const Phase& phase_;
    std::size_t index_;
    std::vector<std::size_t> chosen_;
    gradient_sum<Model, Strategy> gradient_;
    updater<typename Phase::optimizer_type> updater_;
    std::vector<double> squares_;  // of each block of the gradient
    std::array<double, term_count> losses_{};
    loss_values reported_;
    double &rate_, &norm_;
};

}  // namespace xloss::detail::XLOSS_ISA
