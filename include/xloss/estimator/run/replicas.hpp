#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <exception>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>
#include <type_traits>
#include <vector>

#include <boost/mp11/algorithm.hpp>

#include <xloss/batch/topology.hpp>
#include <xloss/loss/place.hpp>
#include <xloss/storage/damaged_file.hpp>
#include <xloss/strategy/mirrored.hpp>
#include <xloss/strategy/one_device.hpp>

namespace xloss {

/// Training met a loss, a gradient or a weight that is infinite or NaN. It names the step.
/// It is exported, as `damaged_file` is.
struct [[gnu::visibility("default")]] non_finite_error : std::runtime_error {
    using runtime_error::runtime_error;
};

namespace detail {

/// Calls `visit` with the exception, if there is one.
void inspect(const std::exception_ptr& caught, const auto& visit) {
    try {
        if (caught) std::rethrow_exception(caught);
    } catch (const std::exception& error) {
        visit(error);
    } catch (...) {
        visit(std::runtime_error("xloss: something that is no std::exception was thrown"));
    }
}

inline std::string message_of(const std::exception_ptr& caught) {
    std::string message;
    inspect(caught, [&](const std::exception& error) { message = error.what(); });
    return message;
}

/// What one process needs, besides the message, to throw the exception that another has caught.
class error_kind {
public:
    explicit error_kind(const std::exception_ptr& caught) {
        inspect(caught, [&](const std::exception& error) {
            boost::mp11::mp_for_each<boost::mp11::mp_iota<boost::mp11::mp_size<types>>>([&](auto i) {
                if (dynamic_cast<const boost::mp11::mp_at_c<types, i>*>(&error)) type_ = i;
            });
            if (const auto* of_system = dynamic_cast<const std::system_error*>(&error))
                errno_ = of_system->code().value();
        });
    }

    [[noreturn]] void raise(std::string message) const {
        if (errno_ != 0) {
            const std::error_code code(errno_, std::generic_category());
            const std::string cause = ": " + code.message();  // which the constructor adds again
            if (message.ends_with(cause)) message.resize(message.size() - cause.size());
            throw std::system_error(code, message);
        }
        std::rethrow_exception(boost::mp11::mp_with_index<boost::mp11::mp_size<types>>(
            type_, [&](auto i) { return std::make_exception_ptr(boost::mp11::mp_at_c<types, i>(message)); }));
    }

private:
    using types =
        boost::mp11::mp_list<std::runtime_error, std::invalid_argument, damaged_file, non_finite_error>;

    std::size_t type_ = 0;
    int errno_ = 0;
};

}  // namespace detail
}  // namespace xloss

namespace xloss::detail {

template <class T>
concept plain_data = std::is_trivially_copyable_v<T>;

/// Does `work` unless `error` is set, and sets it if `work` throws. A replica or a process can then go on to
/// the collectives that the others wait in.
void attempt(std::exception_ptr& error, const auto& work) {
    try {
        if (!error) work();
    } catch (...) {
        error = std::current_exception();
    }
}

/// Adds up to the bits that any process sets, and the range of the processes' numbers.
struct ballot {
    unsigned bits;
    double lowest, highest;

    void operator+=(const ballot& other) {
        *this = {bits | other.bits, std::min(lowest, other.lowest), std::max(highest, other.highest)};
    }
};

/// The processes of a strategy, as one of them sees them between runs. Process 0 is the chief. With more than
/// one, all calls but the first three are collectives.
class processes {
public:
    /// The only process.
    processes() = default;

    explicit processes(const process_group* peers)
        : index_(peers->index()),
          count_(peers->count()),
          join_([peers](ballot mine) { return peers->sum(mine, "the estimator's vote"); }),
          broadcast_(
              [peers](std::span<std::byte> bytes, std::size_t root) { peers->broadcast(bytes, root); }),
          exchange_(std::bind_front(&process_group::exchange, peers)) {}

    std::size_t index() const { return index_; }
    std::size_t count() const { return count_; }
    bool is_chief() const { return index_ == 0; }

    ballot poll(unsigned bits, double number = 0) const {
        const ballot mine{bits, number, number};
        return count_ == 1 ? mine : join_(mine);
    }

    bool any(bool mine) const { return poll(mine).bits != 0; }

    /// Overwrites `bytes` with those of `root`.
    void broadcast(std::span<std::byte> bytes, std::size_t root = 0) const {
        if (count_ > 1) broadcast_(bytes, root);
    }

    template <plain_data T>
    T chiefs(T mine) const {
        broadcast(std::as_writable_bytes(std::span(&mine, 1)));
        return mine;
    }

    /// The string or vector of `root`.
    template <class Sequence>
    requires plain_data<typename Sequence::value_type> Sequence from(std::size_t root, Sequence mine)
    const {
        std::size_t size = mine.size();
        broadcast(std::as_writable_bytes(std::span(&size, 1)), root);
        if (root != index_) mine.resize(size);
        broadcast(std::as_writable_bytes(std::span(mine)), root);
        return mine;
    }

    /// Every process's value, in their order.
    template <plain_data T>
    std::vector<T> gather(const T& mine) const {
        std::vector<T> all(count_, mine);
        for (std::size_t root = 0; root < count_; ++root)
            broadcast(std::as_writable_bytes(std::span(&all[root], 1)), root);
        return all;
    }

    void exchange(std::span<const transfer> sends, std::span<const transfer> receives) const {
        exchange_(sends, receives);
    }

    /// If any process has an error, all throw: those without one, a copy of the first.
    void rethrow(const std::exception_ptr& mine) const {
        const ballot failed = poll(mine != nullptr, static_cast<double>(mine ? index_ : count_));
        if (failed.bits == 0) return;
        const auto first = static_cast<std::size_t>(failed.lowest);
        error_kind kind(mine);
        broadcast(std::as_writable_bytes(std::span(&kind, 1)), first);
        const std::string message = from(first, message_of(mine));
        if (mine) std::rethrow_exception(mine);
        kind.raise(message);
    }

    /// Each process does `work`, which has no collective. If it throws on any, it throws on all.
    void together(const std::function<void()>& work) const {
        std::exception_ptr error;
        attempt(error, work);
        rethrow(error);
    }

    /// The same, but the chief alone does it.
    void on_chief(const std::function<void()>& work) const {
        together([&] {
            if (is_chief()) work();
        });
    }

    /// Gives all processes the chief's values of some tensors.
    void share(const auto& tensors) const {
        for (const auto& each : tensors) broadcast(each.bytes());
    }

private:
    std::size_t index_ = 0, count_ = 1;
    std::function<ballot(ballot)> join_;
    std::function<void(std::span<std::byte>, std::size_t)> broadcast_;
    std::function<void(std::span<const transfer>, std::span<const transfer>)> exchange_;
};

/// The replica of `one_device`.
struct sole_replica : topology, alone {
    static constexpr std::size_t count() { return 1; }
    static constexpr std::size_t index() { return 0; }
};

/// A strategy whose replicas an estimator can drive.
template <class Strategy>
concept drivable =
    std::same_as<Strategy, strategy::one_device> || std::derived_from<Strategy, thread_strategy>;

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
