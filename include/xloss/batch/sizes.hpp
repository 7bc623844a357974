#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>

#include <xloss/support/fail.hpp>

// Batch sizes. Each counts entries of the first axis, which may hold many rows each, and none converts to
// another or to an integer.

namespace xloss {

class batch_step;
template <class Size>
class feed;

namespace detail {

/// Leaves room to add counts without overflow, and catches a negative number that was made unsigned.
inline constexpr std::size_t max_count = std::numeric_limits<std::size_t>::max() / 4;

constexpr std::size_t positive_count(const char* what, std::integral auto count) {
    if (count < 1) fail(what, " is ", +count, ", but it must be at least 1");
    if (static_cast<std::uintmax_t>(count) > max_count) {
        fail(what, " is ", +count, ", but it can be at most ", max_count);
    }
    return static_cast<std::size_t>(count);
}

template <class Size>
class entry_count {
public:
    constexpr std::size_t entries() const { return entries_; }
    friend constexpr bool operator==(Size a, Size b) { return a.entries() == b.entries(); }

protected:
    constexpr explicit entry_count(std::size_t count) : entries_(count) {}

private:
    std::size_t entries_;
};

}  // namespace detail

/// A full batch over all replicas of all hosts: the only size that a program chooses.
class global_batch_size : public detail::entry_count<global_batch_size> {
public:
    constexpr explicit global_batch_size(std::integral auto count)
        : entry_count(detail::positive_count("the global batch size", count)) {}
};

/// One host's part of a full batch. It comes from a `host_feed`.
class host_batch_size : public detail::entry_count<host_batch_size> {
    friend feed<host_batch_size>;
    constexpr explicit host_batch_size(std::size_t count) : entry_count(count) {}
};

/// One replica's part of a full batch. It comes from a `replica_feed`.
class replica_batch_size : public detail::entry_count<replica_batch_size> {
    friend feed<replica_batch_size>;
    constexpr explicit replica_batch_size(std::size_t count) : entry_count(count) {}
};

/// The true size of one step, over all replicas and without padding: 17 for the last step of 12753 at 64.
/// Only a plan's step hands one out, so a loss can trust it.
class step_size : public detail::entry_count<step_size> {
    friend batch_step;
    constexpr explicit step_size(std::size_t count) : entry_count(count) {}
};

}  // namespace xloss
