#pragma once

#include <cstddef>

namespace xloss::detail {

/// Where this process's replicas stand among all of them. Strategies and their replicas answer alike.
class placement {
public:
    constexpr placement(std::size_t host, std::size_t hosts, std::size_t first, std::size_t local,
                        std::size_t all)
        : host_(host), hosts_(hosts), first_(first), local_(local), all_(all) {}

    /// The only process.
    constexpr explicit placement(std::size_t replicas) : placement(0, 1, 0, replicas, replicas) {}

    /// This process's index, and the number of processes.
    constexpr std::size_t host() const { return host_; }
    constexpr std::size_t hosts() const { return hosts_; }

    /// This process runs `local_count()` consecutive replicas, from `first_replica()` on.
    constexpr std::size_t first_replica() const { return first_; }
    constexpr std::size_t local_count() const { return local_; }

    /// The replicas of all processes.
    constexpr std::size_t count() const { return all_; }

private:
    std::size_t host_, hosts_, first_, local_, all_;
};

}  // namespace xloss::detail
