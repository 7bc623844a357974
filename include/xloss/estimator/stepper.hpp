#pragma once

#include <cstddef>
#include <exception>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <xloss/estimator/phase_runner.hpp>
#include <xloss/estimator/undo_log.hpp>

namespace xloss::detail::XLOSS_ISA {

/// Takes training steps: it loads each once, and runs the phases on it in turn.
template <class Model, class Strategy, class Load, class... Phases>
class stepper {
    using batch_type = batch_of<Load>;

    template <class Phase>
    using runner = phase_runner<Model, Strategy, batch_type, Phase>;

public:
    /// A collective.
    stepper(workplace<Model, Strategy>& place, const dataset<Load>& data, const std::tuple<Phases...>& phases)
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

    workplace<Model, Strategy>& place_;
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
