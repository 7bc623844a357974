#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <exception>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <boost/mp11/tuple.hpp>

#include <xloss/array/array.hpp>
#include <xloss/estimator/bundle.hpp>
#include <xloss/estimator/checkpoint/state.hpp>
#include <xloss/estimator/hooks/undo_log.hpp>
#include <xloss/estimator/model.hpp>
#include <xloss/estimator/phase.hpp>
#include <xloss/estimator/run/gradient_sum.hpp>
#include <xloss/estimator/run/term_call.hpp>
#include <xloss/estimator/run/training_state.hpp>
#include <xloss/estimator/run/update.hpp>

// Finds the example that made a step's loss or gradient infinite or NaN.

namespace xloss::detail {

template <class A>
concept floating_array = array<A> && std::floating_point<element_t<A>>;

/// The first of `entries` in which an array of the batch is not finite, or else `entries`.
template <any_bundle Batch>
std::size_t first_non_finite_input(const Batch& batch, std::size_t entries) {
    std::size_t first = entries;
    mp::mp_for_each<typename Batch::keys>([&]<class Key>(Key) {
        if constexpr (floating_array<held<Batch, Key>>) {
            auto input = stage_input(batch[keyword<Key>{}]);
            if (input.shape().rank() == 0 || input.shape()[0] != entries) return;
            const auto elements = input.as_matrix(0);
            const std::size_t width = input.shape().count() / entries;
            for (std::size_t i = 0; i < first * width; ++i) {
                if (!std::isfinite(*elements.row(i))) first = i / width;
            }
        }
    });
    return first;
}

/// The entry at fault in a micro-batch that fails, by bisection: `fails(n)` masks all but the first n
/// entries. A mask does not stop a NaN input from reaching the other entries through batch statistics, or the
/// gradient through 0 · NaN. So if it fails from the start, the inputs decide.
std::optional<std::size_t> first_entry_at_fault(const any_bundle auto& batch, std::size_t entries,
                                                std::predicate<std::size_t> auto fails) {
    std::size_t low = 0, high = entries;
    while (low < high) {
        const std::size_t middle = (low + high) / 2;
        if (fails(middle)) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    if (high > 1) return high - 1;
    if (const std::size_t input = first_non_finite_input(batch, entries); input != entries) return input;
    return high == 1 ? std::optional<std::size_t>(0) : std::nullopt;
}

}  // namespace xloss::detail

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

/// A replica's part of a loss, and whether it has an error. The flag spares the step a collective of its own.
struct loss_message {
    partial_loss loss;
    bool failed;

    void operator+=(const loss_message& other) {
        loss += other.loss;
        failed |= other.failed;
    }
};

/// Runs one phase of each training step.
template <class Model, class Strategy, any_bundle Batch, class Phase>
class phase_runner {
    using outputs_type = outputs_of<Model, Batch>;
    using outputs_read = typename output_gradients<Batch, outputs_type, typename Phase::term_types>::names;
    static constexpr std::size_t term_count = mp::mp_size<typename Phase::term_types>::value;

public:
    phase_runner(training_state<Model, Strategy>& place, const Phase& phase, std::size_t index,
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
    double learning_rate(const batch_step& step) const { return phase_.rule.learning_rate(step.index()); }

    /// On each replica: the losses, and the gradients of its micro-batches. It sets `error` rather than
    /// throw, and still takes part in the collectives.
    void differentiate(auto& replica, const batch_step& step, const std::vector<loaded<Batch>>& pieces,
                       std::exception_ptr& error) {
        term_bases bases;
        for_each_term([&]<class Term>(std::size_t t, const Term& loss) {
            if (Term::reduction_type::divides_by == divisor::one) return;
            row_count mine;
            attempt(error, [&] {
                for (const auto& [part, batch] : pieces) {
                    if (batch) call_of<Term>(loss, part, *batch).count(mine);
                }
            });
            const row_count all = replica.sum(mine);
            attempt(error, [&] { bases[t] = normaliser::of(all); });
        });

        term_losses parts;
        attempt(error, [&] {
            gradient_.start(member_of(replica));
            for (const loaded<Batch>& piece : pieces) {
                gradient_.add(member_of(replica), piece.part.index(), [&](Model& gradient) {
                    if (piece.batch) backpropagate(step, piece, piece.part.size(), bases, parts, gradient);
                });
            }
        });

        if (member_of(replica) == 0) bases_ = bases;
        for (std::size_t t = 0; t < term_count; ++t) {
            const loss_message all = replica.sum(loss_message{parts[t], error != nullptr});
            if (member_of(replica) == 0) sums_[t] = all;
        }
    }

    /// After the run: whether a replica of any process has an error.
    bool failed() const { return sums_[0].failed; }

    /// After the run: reports the losses, and returns their sum.
    double report_losses() {
        std::array<double, term_count> losses{};
        for (std::size_t t = 0; t < term_count; ++t) losses[t] = sums_[t].loss.value();
        return loss_ = reported_.set(losses);
    }

    /// After that: updates the variables. If something is not finite, it says what instead. All processes
    /// have the same bits, and so the same verdict.
    std::string update(const batch_step& step, double rate) {
        if (!std::isfinite(loss_))
            return '"' + phase_.scope.report("loss") + "\" is " + (std::isnan(loss_) ? "NaN" : "infinite");

        const std::vector<block>& blocks = gradient_.blocks();
        gradient_.finish(
            [&](std::size_t i) { squares_[i] = sum_of_squares(blocks[i], gradient_.total(blocks[i])); });
        double squares = 0, with_statistics = 0;
        for (std::size_t i = 0; i < blocks.size(); ++i) {
            if (is_trained(blocks[i])) squares += squares_[i];
            with_statistics += squares_[i];
        }
        double norm = std::sqrt(squares), norm_to_clip = norm;
        if (!std::isfinite(with_statistics)) {
            if (const block* b =
                    first_block([&](const block& each) { return !std::isfinite(largest_in(each)); }))
                return gradient_of(*b) + " is not finite";
        }
        if (!std::isfinite(squares)) {
            norm = clip_large_gradient();
            norm_to_clip = 0;
            const auto overflows = [&](const block& each) {
                return is_trained(each) && !std::isfinite(sum_of_squares(each, gradient_.total(each)));
            };
            if (const block* b = first_block(overflows))
                return gradient_of(*b) + " is too large to square, which a clip_norm would prevent";
        }

        rate_ = rate;
        norm_ = norm;
        updater_.begin(rate_, norm_to_clip, step.size().entries());
        place_.crew.share_out(blocks.size(),
                              [&](std::size_t i) { updater_.apply(blocks[i], gradient_.total(blocks[i])); });
        return {};
    }

    /// After an update that found a fault: runs a micro-batch again, and says where in it the fault lies, as
    /// an end to that message. Empty if it has none.
    std::string locate_fault(const batch_step& step, const loaded<Batch>& piece) {
        const bool in_loss = !std::isfinite(loss_);
        const auto fails = [&](std::size_t entries) {
            term_losses parts;
            const bool finite = gradient_.is_finite(
                [&](Model& gradient) { backpropagate(step, piece, entries, bases_, parts, gradient); });
            if (!in_loss) return !finite;
            return std::any_of(parts.begin(), parts.end(),
                               [](const partial_loss& each) { return !std::isfinite(each.sum.value()); });
        };
        if (!piece.batch || !fails(piece.part.size())) return {};
        const std::optional<std::size_t> entry = first_entry_at_fault(*piece.batch, piece.part.size(), fails);
        return (entry ? ", first for example " : ", in the micro-batch that starts with example ") +
               std::to_string(piece.part.example(entry.value_or(0)));
    }

private:
    using term_bases = std::array<normaliser, term_count>;
    using term_losses = std::array<partial_loss, term_count>;

    /// Forward, the losses of the first `entries`, and backward.
    void backpropagate(const batch_step& step, const loaded<Batch>& piece, std::size_t entries,
                       const term_bases& bases, term_losses& parts, Model& gradient) const {
        auto outputs = place_.forward(
            piece, place_.contexts(mode::train, step).for_model(piece.part, index_, phase_.scope.name));
        auto of_outputs = zero_gradients(outputs, outputs_read{});
        for_each_term([&]<class Term>(std::size_t t, const Term& term) {
            parts[t] += call_of<Term>(term, piece.part, *piece.batch, entries)
                            .differentiate(bases[t], outputs, of_outputs);
        });
        std::as_const(place_.model).backward(*piece.batch, outputs, of_outputs, gradient);
    }

    /// Clips in place a finite gradient whose squares overflow, and returns its norm from before. Like BLAS's
    /// nrm2, it divides by the largest magnitude before it squares.
    double clip_large_gradient() const {
        const auto for_each_trained = [&](auto visit) {
            for (const block& b : gradient_.blocks()) {
                if (is_trained(b)) for_each_element(b, gradient_.total(b), visit);
            }
        };
        double largest = 0, squares = 0;
        for_each_trained([&](double x) { largest = std::max(largest, std::abs(x)); });
        for_each_trained([&](double x) { squares += (x / largest) * (x / largest); });
        if (const double clipped = phase_.rule.clip_norm / std::sqrt(squares); clipped < largest) {
            for_each_trained([&]<class T>(T& x) { x = static_cast<T>(x / largest * clipped); });
        }
        return largest * std::sqrt(squares);
    }

    const block* first_block(auto is_wanted) const {
        const auto found = std::find_if(gradient_.blocks().begin(), gradient_.blocks().end(), is_wanted);
        return found == gradient_.blocks().end() ? nullptr : &*found;
    }

    double largest_in(const block& b) const { return largest_magnitude(b, gradient_.total(b)); }

    bool is_trained(const block& b) const {
        return place_.variables[b.variable].role.treatment == variable_role::trained;
    }

    std::string gradient_of(const block& b) const {
        return "the gradient of \"" + place_.variables[b.variable].name + '"';
    }

    template <class Term>
    using call_of = term_call<Term, Batch, outputs_type>;

    void for_each_term(auto visit) const {
        std::size_t t = 0;
        mp::tuple_for_each(phase_.terms, [&](const auto& loss) { visit(t++, loss); });
    }

    training_state<Model, Strategy>& place_;
    const Phase& phase_;
    std::size_t index_;
    std::vector<std::size_t> chosen_;
    gradient_sum<Model, Strategy> gradient_;
    updater<typename Phase::optimizer_type> updater_;
    std::vector<double> squares_;  // of each block of the gradient
    std::array<loss_message, term_count> sums_{};
    term_bases bases_;
    double loss_ = 0;
    loss_values reported_;
    double &rate_, &norm_;
};

/// Takes training steps: it loads each once, and runs the phases on it in turn.
template <class Model, class Strategy, class Load, class... Phases>
class stepper {
    using batch_type = batch_of<Load>;

    template <class Phase>
    using runner = phase_runner<Model, Strategy, batch_type, Phase>;

public:
    /// A collective.
    stepper(training_state<Model, Strategy>& place, const dataset<Load>& data,
            const std::tuple<Phases...>& phases)
        : place_(place),
          data_(data),
          pieces_(place.crew.where().local_count()),
          errors_(pieces_.size()),
          store_(pieces_.size()),
          loss_(add_value(values_, "loss")) {
        for_each_phase([&](auto index) {
            auto& phase =
                std::get<index>(runners_).emplace(place, std::get<index>(phases), index, store_, values_);
            const std::vector<tensor_ref> state = phase.optimizer_state();
            optimizer_state_.insert(optimizer_state_.end(), state.begin(), state.end());
            // A step that a later phase spoils is undone whole.
            if (index + 1 == sizeof...(Phases)) return;
            for (const tensor_ref& slot : state) updated_early_.push_back(slot.bytes());
            for (const std::size_t v : phase.variables())
                updated_early_.push_back(place.variables[v].bytes());
        });
    }

    stepper(const stepper&) = delete;

    const std::vector<tensor_ref>& optimizer_state() const { return optimizer_state_; }

    /// Those of the last step. Any that it did not get to are NaN.
    const named_values& values() const { return values_; }

    /// Returns what was not finite, or nothing. If it finds that or throws, it changes no weights.
    std::string operator()(const batch_step& step) {
        for (auto& [name, value] : values_) value = std::numeric_limits<double>::quiet_NaN();
        loss_ = 0;
        for (const std::span<std::byte> memory : updated_early_) before_.keep(memory);
        std::string fault;
        try {
            for_each_phase([&](auto index) {
                if (!fault.empty()) return;
                auto& phase = *std::get<index>(runners_);
                double rate = 0;
                attempt(errors_[0], [&] { rate = phase.learning_rate(step); });
                loss_ += differentiate(phase, step, index == 0);
                fault = phase.update(step, rate);
                if (!fault.empty() && place_.config.non_finite == on_non_finite::stop)
                    fault += locate_fault(phase, step);
            });
        } catch (...) {
            before_.roll_back();
            throw;
        }
        fault.empty() ? before_.commit() : before_.roll_back();
        return fault;
    }

    /// The sum of the phases' losses on a step's batch, with no update.
    double loss_on(const batch_step& step) {
        double sum = 0;
        for_each_phase(
            [&](auto index) { sum += differentiate(*std::get<index>(runners_), step, index == 0); });
        return sum;
    }

private:
    /// Returns the phase's loss. If a replica of any process has an error, from before too, all throw.
    double differentiate(auto& phase, const batch_step& step, bool loads) {
        place_.crew.run([&](auto& replica) {
            auto& mine = pieces_[member_of(replica)];
            std::exception_ptr& error = errors_[member_of(replica)];
            if (loads) {
                mine.clear();
                attempt(error, [&] {
                    place_.load(data_, mode::train, step, replica,
                                [&](auto piece) { mine.push_back(std::move(piece)); });
                });
            }
            phase.differentiate(replica, step, mine, error);
        });
        if (phase.failed())
            place_.crew.rethrow(std::exchange(errors_, std::vector<std::exception_ptr>(errors_.size())));
        return phase.report_losses();
    }

    /// A collective: the first place that any process finds. The search must not hide the fault by throwing.
    std::string locate_fault(auto& phase, const batch_step& step) {
        std::string found;
        std::exception_ptr ignored;
        for (const auto& of_replica : pieces_) {
            for (const auto& piece : of_replica) {
                if (found.empty()) attempt(ignored, [&] { found = phase.locate_fault(step, piece); });
            }
        }
        const processes& hosts = place_.crew.hosts();
        const double first =
            hosts.poll(0, static_cast<double>(found.empty() ? hosts.count() - 1 : hosts.index())).lowest;
        return hosts.from(static_cast<std::size_t>(first), found);
    }

    static void for_each_phase(auto visit) { mp::mp_for_each<mp::mp_iota_c<sizeof...(Phases)>>(visit); }

    training_state<Model, Strategy>& place_;
    const dataset<Load>& data_;
    std::vector<std::vector<loaded<batch_type>>> pieces_;  // by local replica
    std::vector<std::exception_ptr> errors_;               // by local replica
    std::vector<replica_gradients<Model>> store_;
    named_values values_;
    double& loss_;
    std::tuple<std::optional<runner<Phases>>...> runners_;
    std::vector<tensor_ref> optimizer_state_;
    std::vector<std::span<std::byte>> updated_early_;  // by the phases before the last
    undo_log before_;
};

}  // namespace xloss::detail::XLOSS_ISA
