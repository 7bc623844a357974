#pragma once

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
          join_([peers](flags mine) { return peers->sum("the estimator's vote", mine); }),
          broadcast_(std::bind_front(&Peers::broadcast, peers)),
          exchange_(std::bind_front(&Peers::exchange, peers)) {}

    std::size_t index() const { return index_; }
    std::size_t count() const { return count_; }
    bool is_chief() const { return index_ == 0; }

    /// The bits that any process sets.
    unsigned any(unsigned mine) const { return count_ == 1 ? mine : join_({mine}).bits; }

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

    /// The chief alone does `work`. If that throws, all processes throw the same.
    void on_chief(const std::function<void()>& work) const {
        try {
            if (is_chief()) work();
        } catch (const std::exception& error) {
            any(1);
            chiefs(error_kind(error));
            from(0, std::string(error.what()));
            throw;
        }
        if (any(0) == 0) return;
        const error_kind kind = chiefs(error_kind());
        kind.raise(from(0, std::string()));
    }

    /// Gives all processes the chief's values of some tensors.
    void share(const auto& tensors) const {
        for (const auto& each : tensors) broadcast(each.bytes());
    }

private:
    struct flags {
        unsigned bits;
        void operator+=(flags other) { bits |= other.bits; }
    };

    std::size_t index_ = 0, count_ = 1;
    std::function<flags(flags)> join_;
    std::function<void(std::span<std::byte>, std::size_t)> broadcast_;
    std::function<void(std::span<const transfer>, std::span<const transfer>)> exchange_;
};

}  // namespace xloss::detail
