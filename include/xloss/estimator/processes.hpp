#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <exception>
#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include <xloss/estimator/errors.hpp>
#include <xloss/strategy/peers.hpp>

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

    template <has_peers Peers>
    explicit processes(const Peers* peers)
        : index_(peers->index()),
          count_(peers->count()),
          join_([peers](ballot mine) { return peers->sum("the estimator's vote", mine); }),
          broadcast_(std::bind_front(&Peers::broadcast, peers)),
          exchange_(std::bind_front(&Peers::exchange, peers)) {}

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

}  // namespace xloss::detail
