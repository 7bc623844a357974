#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <functional>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include <xloss/batch/shard.hpp>
#include <xloss/strategy/context.hpp>
#include <xloss/strategy/envelope.hpp>
#include <xloss/strategy/placement.hpp>
#include <xloss/strategy/replica.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::strategy {

/// The framework adds the replicas' gradients, as TensorFlow 2's optimizers do.
struct summed {};

/// The framework takes their mean, as PyTorch's DDP and Horovod do.
struct averaged {};

template <class T>
concept gradient_exchange = std::same_as<T, summed> || std::same_as<T, averaged>;

/// One replica of a framework that exchanges the gradients itself. A loss scales them so that the `Exchange`
/// gives the global gradient, and leaves its value alone.
///
/// The strategy is its own replica: give it to a loss and call its `reduce`, from one thread at a time.
template <gradient_exchange Exchange>
class external : public detail::placement, public detail::reducer<external<Exchange>> {
public:
    static constexpr bool replicated = true;
    using strategy_type = external;
    using replica = external;

    /// The bytes that each rank sends, on every call.
    static constexpr std::size_t block_size = sizeof(detail::envelope);

    /// Fills `all` with every rank's `mine`, unchanged and in the order of the ranks, before it returns.
    using all_gather = std::function<void(std::span<const std::byte> mine, std::span<std::byte> all)>;

    external(std::integral auto rank, std::integral auto ranks, all_gather callback)
        : placement(place(rank, ranks)), gather_(std::move(callback)), received_(count()) {
        if (!gather_) detail::fail("external needs a callback that all-gathers a block of bytes");
    }

    std::size_t size() const { return count(); }
    std::size_t index() const { return host(); }

    /// All `total` rows that this process holds, since it has one replica.
    xloss::shard shard(std::size_t total) const { return xloss::shard(total, 0, 1); }

    /// What a loss multiplies this replica's gradients by, so that their exchange gives the global gradient.
    XLOSS_PER_ISA double gradient_factor() const {
        return std::same_as<Exchange, averaged> ? static_cast<double>(count()) : 1;
    }

    /// Calls `step(*this)`, for code that is written for any strategy.
    template <class Step>
    requires detail::step_for<Step, external>
    void run(Step&& step) {
        detail::require_outside_run();
        const detail::run_scope scope;
        step(*this);
    }

    /// The sum of a small value over the replicas, added with `+=` in their order. It calls the callback
    /// once, and throws if that garbles the blocks or another rank is in another collective.
    template <detail::small_message T>
    T sum(const T& local) const {
        exchange(detail::envelope(index(), detail::collective_name<T>, local));
        T total = received_[0].open<T>();
        for (std::size_t rank = 1; rank < count(); ++rank) total += received_[rank].open<T>();
        return total;
    }

    template <class Buffer>
    void all_reduce(Buffer&& /*buffer*/) const {
        constexpr bool offered = sizeof(Buffer) == 0;
        static_assert(offered,
                      "an external replica has no all_reduce, because its framework exchanges the "
                      "gradients. Hand them to the framework as they are: the loss has already scaled them.");
    }

private:
    static placement place(std::integral auto rank, std::integral auto ranks) {
        if (std::cmp_less(rank, 0) || std::cmp_greater_equal(rank, ranks)) {
            detail::fail("external takes a rank and then the number of ranks, and there is no rank ", +rank,
                         " among ", +ranks);
        }
        const auto self = static_cast<std::size_t>(rank), all = static_cast<std::size_t>(ranks);
        return {self, all, self, 1, all};
    }

    void exchange(const detail::envelope& mine) const {
        std::fill(received_.begin(), received_.end(), detail::envelope{});
        gather_(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(received_)));
        for (std::size_t rank = 0; rank < count(); ++rank) {
            if (received_[rank].is_from(rank) && (rank != index() || received_[rank] == mine)) continue;
            detail::fail<std::runtime_error>("external's callback did not deliver the block of rank ", rank,
                                             ": it must all-gather ", block_size,
                                             " bytes a rank, unchanged and in the order of the ranks");
        }
        for (const detail::envelope& theirs : received_) theirs.check_against(mine);
    }

    all_gather gather_;
    mutable std::vector<detail::envelope> received_;
};

}  // namespace xloss::strategy
