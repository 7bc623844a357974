#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <exception>
#include <span>
#include <vector>

#include <xloss/batch/topology.hpp>
#include <xloss/estimator/processes.hpp>
#include <xloss/loss/place.hpp>
#include <xloss/strategy/local_replicas.hpp>
#include <xloss/strategy/one_device.hpp>

namespace xloss::detail {

/// The replica of `one_device`.
struct sole_replica : placement, alone {
    constexpr sole_replica() : placement(1) {}
    static constexpr std::size_t index() { return 0; }
};

/// A strategy whose replicas an estimator can drive.
template <class Strategy>
concept drivable =
    std::same_as<Strategy, strategy::one_device> || std::derived_from<Strategy, local_replicas>;

template <class Strategy>
concept spans_processes = requires(Strategy& replicas) {
    replicas.peers();
};

/// A replica's number within its process.
std::size_t member_of(const numbered_replica auto& replica) {
    return replica.index() - replica.first_replica();
}

/// All strategies in one form: replicas to run on, and the processes that hold them.
template <class Strategy>
class team {
public:
    team() = default;

    explicit team(Strategy& replicas) : strategy_(&replicas), where_(replicas) {
        if constexpr (spans_processes<Strategy>) processes_ = processes(&replicas.peers());
    }

    const topology& where() const { return where_; }
    const processes& hosts() const { return processes_; }

    /// Calls `step(replica)` on each replica of this process.
    void run(auto step) const {
        if constexpr (Strategy::replicated) {
            strategy_->run(step);
        } else {
            const sole_replica replica;
            step(replica);
        }
    }

    /// A collective, given what each local replica caught: if any replica has an error, all processes throw.
    void rethrow(const std::vector<std::exception_ptr>& errors) const {
        const auto first =
            std::find_if(errors.begin(), errors.end(), [](const auto& each) { return each != nullptr; });
        processes_.rethrow(first == errors.end() ? nullptr : *first);
    }

    /// Calls `work(i)` for each i below `count`, shared between this process's threads if that pays.
    void share_out(std::size_t count, std::invocable<std::size_t> auto work) const {
        const auto take = [&](const split& mine) {
            for (std::size_t i = mine.begin(); i < mine.end(); ++i) work(i);
        };
        constexpr std::size_t few = 4;
        if (count <= few) return take({count, 0, 1});
        run([&](auto& replica) { take({count, member_of(replica), replica.local_count()}); });
    }

private:
    Strategy* strategy_ = nullptr;
    topology where_;
    processes processes_;
};

}  // namespace xloss::detail
