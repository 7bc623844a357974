#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <xloss/estimator/phase_runner.hpp>

namespace xloss::detail::XLOSS_ISA {

/// A copy of some memory, to go back to.
class undo_log {
public:
    void watch(std::span<std::byte> memory) {
        entries_.push_back({memory, std::vector<std::byte>(memory.size())});
    }

    void mark() {
        for (auto& [memory, copy] : entries_) std::copy(memory.begin(), memory.end(), copy.begin());
    }

    void undo() const {
        for (const auto& [memory, copy] : entries_) std::copy(copy.begin(), copy.end(), memory.begin());
    }

private:
    std::vector<std::pair<std::span<std::byte>, std::vector<std::byte>>> entries_;
};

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
          store_(pieces_.size()),
          loss_(add_value(values_, "loss")) {
        for_each_phase([&](auto index) {
            auto& phase =
                std::get<index>(runners_).emplace(place, std::get<index>(phases), index, store_, values_);
            const std::vector<tensor_ref> state = phase.optimizer_state();
            optimizer_state_.insert(optimizer_state_.end(), state.begin(), state.end());
            // A step that a later phase spoils is skipped whole.
            if (place.config.non_finite != on_non_finite::skip || index + 1 == sizeof...(Phases)) return;
            for (const tensor_ref& slot : state) before_.watch(slot.bytes());
            for (const std::size_t v : phase.variables()) before_.watch(place.variables[v].bytes());
        });
    }

    stepper(const stepper&) = delete;

    const std::vector<tensor_ref>& optimizer_state() const { return optimizer_state_; }

    /// Those of the last step. Any that it did not get to are NaN.
    const named_values& values() const { return values_; }

    /// Returns what was not finite, or nothing.
    std::string operator()(const batch_step& step) {
        for (auto& [name, value] : values_) value = std::numeric_limits<double>::quiet_NaN();
        loss_ = 0;
        before_.mark();
        std::string fault;
        for_each_phase([&](auto index) {
            if (!fault.empty()) return;
            auto& phase = *std::get<index>(runners_);
            place_.crew.run([&](auto& replica) {
                auto& mine = pieces_[member_of(replica)];
                if (index == 0) {
                    mine.clear();
                    place_.load(data_, mode::train, step, replica,
                                [&](auto piece) { mine.push_back(std::move(piece)); });
                }
                phase.differentiate(replica, step, mine);
            });
            fault = phase.update(step, loss_);
        });
        if (!fault.empty()) before_.undo();
        return fault;
    }

private:
    static void for_each_phase(auto visit) { mp::mp_for_each<mp::mp_iota_c<sizeof...(Phases)>>(visit); }

    workplace<Model, Strategy>& place_;
    const dataset<Load>& data_;
    std::vector<std::vector<loaded<batch_type>>> pieces_;  // by local replica
    std::vector<replica_gradients<Model>> store_;
    named_values values_;
    double& loss_;
    std::tuple<std::optional<runner<Phases>>...> runners_;
    std::vector<tensor_ref> optimizer_state_;
    undo_log before_;
};

}  // namespace xloss::detail::XLOSS_ISA
