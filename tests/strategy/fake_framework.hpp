#pragma once

#include <algorithm>
#include <atomic>
#include <barrier>
#include <cstddef>
#include <exception>
#include <span>
#include <stdexcept>
#include <thread>
#include <type_traits>
#include <vector>

#include <xloss/strategy/external.hpp>

/// Stands in for a framework that exchanges gradients: its ranks are threads, which share an all-gather.
///
///     fake_framework<averaged> framework(3);
///     framework.launch([&](auto& replica) {
///         value = replica.reduce(loss(replica, ..., grad(pred) = gradient));
///         framework.exchange(replica, gradient);
///     });
template <xloss::strategy::gradient_exchange Exchange>
class fake_framework {
public:
    using strategy = xloss::strategy::external<Exchange>;

    explicit fake_framework(std::size_t ranks) : blocks_(ranks) {}

    std::size_t size() const { return blocks_.size(); }

    /// How often rank 0 has had its callback called.
    std::size_t callbacks() const { return callbacks_; }

    /// Calls `program(replica)` on every rank at once, and throws what the lowest rank threw. A rank that
    /// ends makes the others' all-gathers throw, so none hangs.
    void launch(auto program) {
        std::barrier<> barrier(static_cast<std::ptrdiff_t>(size()));
        barrier_ = &barrier;
        std::vector<std::exception_ptr> errors(size());
        std::vector<std::thread> ranks;
        for (std::size_t rank = 0; rank < size(); ++rank) {
            ranks.emplace_back([&, rank] {
                try {
                    strategy replica(rank, size(), [&](auto mine, auto all) {
                        if (rank == 0) ++callbacks_;
                        all_gather(rank, mine, all);
                    });
                    program(replica);
                } catch (const abandoned&) {
                } catch (...) {
                    errors[rank] = std::current_exception();
                }
                blocks_[rank] = {};
                barrier.arrive_and_drop();
            });
        }
        for (std::thread& rank : ranks) rank.join();
        const bool unfinished = abandoned_.exchange(false);
        for (const std::exception_ptr& error : errors) {
            if (error) std::rethrow_exception(error);
        }
        if (unfinished) throw std::logic_error("a rank ended while others waited in an all-gather");
    }

    /// Replaces each rank's contiguous `gradient` by the sum, or the mean, of them all.
    void exchange(const strategy& replica, auto& gradient) {
        const std::span mine(gradient.data(), gradient.size());
        using T = typename decltype(mine)::value_type;
        if (mine.empty()) return;
        std::vector<T> all(size() * mine.size());
        all_gather(replica.index(), std::as_bytes(mine), std::as_writable_bytes(std::span(all)));
        const auto divisor = static_cast<T>(std::is_same_v<Exchange, xloss::strategy::averaged> ? size() : 1);
        for (std::size_t i = 0; i < mine.size(); ++i) {
            T total = 0;
            for (std::size_t rank = 0; rank < size(); ++rank) total += all[rank * mine.size() + i];
            mine[i] = total / divisor;
        }
    }

private:
    struct abandoned {};

    void all_gather(std::size_t rank, std::span<const std::byte> mine, std::span<std::byte> all) {
        blocks_[rank] = mine;
        barrier_->arrive_and_wait();
        const bool complete = std::all_of(blocks_.begin(), blocks_.end(),
                                          [&](auto block) { return block.size() == mine.size(); });
        if (complete) {
            auto next = all.begin();
            for (const auto block : blocks_) next = std::copy(block.begin(), block.end(), next);
        }
        barrier_->arrive_and_wait();
        if (complete) return;
        abandoned_ = true;
        throw abandoned{};
    }

    std::vector<std::span<const std::byte>> blocks_;
    std::barrier<>* barrier_ = nullptr;
    std::atomic<bool> abandoned_ = false;
    std::size_t callbacks_ = 0;
};
