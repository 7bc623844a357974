#pragma once

#include <concepts>
#include <cstddef>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include <xloss/array/array.hpp>
#include <xloss/batch/shard.hpp>
#include <xloss/reduction/share.hpp>
#include <xloss/strategy/all_reduce.hpp>
#include <xloss/strategy/context.hpp>
#include <xloss/strategy/rendezvous.hpp>
#include <xloss/strategy/replica.hpp>
#include <xloss/strategy/thread_team.hpp>
#include <xloss/support/fail.hpp>

namespace xloss::strategy {

/// Replicas that are persistent threads of this process. There may be more of them than cores.
class mirrored {
public:
    static constexpr bool replicated = true;
    class replica;

    explicit mirrored(std::integral auto replicas) : meeting_(checked(replicas)), team_(meeting_.size()) {}

    std::size_t size() const { return meeting_.size(); }

    static constexpr std::size_t host() { return 0; }
    static constexpr std::size_t hosts() { return 1; }
    static constexpr std::size_t first_replica() { return 0; }
    std::size_t local_count() const { return meeting_.size(); }

    /// Calls `step(replica)` on all replicas at once and waits for them, without allocating. The caller is
    /// replica 0, and the others take its floating-point environment. Calls from several threads take turns.
    ///
    /// If replicas throw, so does `run`, with the exception of the lowest. It also throws if one returns
    /// while others wait in a collective. Either way none is left waiting, and the strategy stays usable.
    template <detail::step_for<replica> Step>
    void run(Step&& step);

private:
    static std::size_t checked(std::integral auto replicas) {
        if (replicas < 1) detail::fail("mirrored needs at least 1 replica, not ", +replicas);
        return static_cast<std::size_t>(replicas);
    }

    detail::rendezvous meeting_;
    detail::thread_team team_;
    std::mutex running_;
};

/// One thread's handle on a run. `reduce`, `all_reduce` and `sum` are collectives: every replica must call
/// the same ones in the same order, or they throw. Each gives the same bits on all replicas.
class mirrored::replica : public detail::basic_replica<replica> {
public:
    using strategy_type = mirrored;

    replica(const replica&) = delete;
    replica& operator=(const replica&) = delete;

    std::size_t index() const { return index_; }
    std::size_t count() const { return meeting_.size(); }

    static constexpr std::size_t host() { return 0; }
    static constexpr std::size_t hosts() { return 1; }
    static constexpr std::size_t first_replica() { return 0; }
    std::size_t local_count() const { return meeting_.size(); }

    /// This replica's contiguous part of `total` rows. It may be empty.
    xloss::shard shard(std::size_t total) const { return xloss::shard(total, index(), count()); }

    /// Replaces each replica's `buffer` by the sum of them all, added in the order of the replicas.
    /// Throws, before writing, if their shapes or element types differ or two replicas pass one buffer.
    template <array Buffer>
    void all_reduce(Buffer&& buffer) const {
        constexpr bool writable =
            detail::writable<Buffer>;  // a concept in the assertion would explain itself
        if constexpr (writable) {
            detail::all_reduce(meeting_, index_, detail::stage_output(std::forward<Buffer>(buffer)));
        } else {
            static_assert(
                writable,
                "xloss: all_reduce sums in place, so it cannot take a const array, a temporary or an "
                "expression. Pass a variable, or a view of one.");
        }
    }

    /// The sum of a small value over the replicas, added with `+=` in their order.
    template <detail::small_message T>
    T sum(const T& local) const {
        meeting_.gather(index_, detail::collective_name<T>, local);
        T total = meeting_.received<T>(index_, 0);
        for (std::size_t other = 1; other < count(); ++other) total += meeting_.received<T>(index_, other);
        return total;
    }

private:
    friend mirrored;
    replica(detail::rendezvous& meeting, std::size_t index) : meeting_(meeting), index_(index) {}

    detail::rendezvous& meeting_;
    std::size_t index_;
};

template <detail::step_for<mirrored::replica> Step>
void mirrored::run(Step&& step) {
    if (detail::inside_run()) {
        detail::fail<std::logic_error>("run was called inside run: give the replica to the loss instead");
    }
    const std::lock_guard lock(running_);
    team_.run([&](std::size_t index) noexcept {
        const detail::run_scope scope;
        replica self(meeting_, index);
        std::exception_ptr error;
        try {
            step(self);
        } catch (...) {
            error = std::current_exception();
        }
        meeting_.leave(index, std::move(error));
    });
    meeting_.conclude();
}

}  // namespace xloss::strategy
