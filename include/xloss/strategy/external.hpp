#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <functional>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include <xloss/strategy/communicator.hpp>
#include <xloss/strategy/replica.hpp>
#include <xloss/support/fail.hpp>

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
/// The strategy is its own replica: give it to a loss and call its `reduce`, from one thread at a time. Its
/// collectives throw if the callback garbles the blocks, or another rank is in another collective.
template <gradient_exchange Exchange>
class external : public detail::communicator {
public:
    static constexpr bool replicated = true;
    using strategy_type = external;
    using replica = external;

    /// The bytes that each rank sends, on every call.
    static constexpr std::size_t block_size = sizeof(detail::message);

    /// Fills `all` with every rank's `mine`, unchanged and in the order of the ranks, before it returns.
    using callback = std::function<void(std::span<const std::byte> mine, std::span<std::byte> all)>;

    external(std::integral auto rank, std::integral auto ranks, callback gather)
        : communicator(place(rank, ranks), 0,
                       std::same_as<Exchange, averaged> ? static_cast<std::size_t>(ranks) : 1),
          callback_(std::move(gather)),
          received_(count()) {
        if (!callback_) detail::fail("external needs a callback that all-gathers a block of bytes");
    }

    external(const external&) = default;
    external(external&&) noexcept = default;
    external& operator=(const external&) = default;
    external& operator=(external&&) noexcept = default;
    virtual ~external() = default;

    std::size_t size() const { return count(); }

    /// Calls `step(*this)`, for code that is written for any strategy.
    template <class Step>
    requires detail::step_for<Step, external>
    void run(Step&& step) {
        detail::require_outside_run();
        const detail::run_scope scope;
        step(*this);
    }

    template <class Buffer>
    void all_reduce(Buffer&& /*buffer*/) const {
        constexpr bool offered = sizeof(Buffer) == 0;
        static_assert(offered,
                      "an external replica has no all_reduce, because its framework exchanges the "
                      "gradients. Hand them to the framework as they are: the loss has already scaled them.");
    }

private:
    using bytes = std::span<std::byte>;

    static topology place(std::integral auto rank, std::integral auto ranks) {
        if (std::cmp_less(rank, 0) || std::cmp_greater_equal(rank, ranks)) {
            detail::fail("external takes a rank and then the number of ranks, and there is no rank ", +rank,
                         " among ", +ranks);
        }
        return topology::uniform(ranks, 1, static_cast<std::size_t>(rank));
    }

    void sum_bytes(const detail::collective& call, bytes total, detail::adder add) const override {
        gather_block(call, total);
        detail::add_in_order(
            total, count(), [&](std::size_t r) { return received_[r].payload.data(); }, add);
    }

    void all_gather_bytes(const detail::collective& call, const detail::partition& parts) const override {
        gather_blocks(call, parts[index()], parts.longest(count()), 0,
                      [&](std::size_t rank) { return parts[rank]; });
    }

    /// The callback cannot address one rank, so each sees all the parts and keeps the terms of its own.
    void reduce_scatter_bytes(const detail::collective& call, const detail::partition& parts,
                              detail::adder add) const override {
        const bytes mine = parts[index()];
        terms_.resize(count() * mine.size());
        const auto term = [&](std::size_t rank) { return terms_.data() + rank * mine.size(); };
        gather_blocks(call, parts.bytes, parts.bytes.size(), parts.offset(index()),
                      [&](std::size_t rank) { return bytes(term(rank), mine.size()); });
        detail::add_in_order(mine, count(), term, add);
    }

    /// The bytes of `all` whose offsets lie in [begin, end).
    static bytes clip(bytes all, std::size_t begin, std::size_t end) {
        return all.first(std::min(end, all.size())).subspan(std::min(begin, all.size()));
    }

    /// All-gathers each rank's `mine`, of up to `longest` bytes, and fills `target(rank)` with those of that
    /// rank from offset `skip` on.
    void gather_blocks(const detail::collective& call, bytes mine, std::size_t longest, std::size_t skip,
                       detail::function_ref<bytes(std::size_t)> target) const {
        for (std::size_t first = 0; first < longest; first += detail::max_payload) {
            gather_block(call, clip(mine, first, first + detail::max_payload));
            const std::size_t from = std::max(first, skip), to = std::max(first + detail::max_payload, skip);
            for (std::size_t rank = 0; rank < count(); ++rank) {
                const bytes wanted = clip(target(rank), from - skip, to - skip);
                if (!wanted.empty())
                    std::memcpy(wanted.data(), &received_[rank].payload[from - first], wanted.size());
            }
        }
    }

    /// Calls the callback once, and checks what it delivers.
    void gather_block(const detail::collective& call, bytes payload) const {
        const detail::message mine(index(), call, payload);
        std::fill(received_.begin(), received_.end(), detail::message{});
        callback_(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(received_)));
        for (std::size_t rank = 0; rank < count(); ++rank) {
            const detail::message& block = received_[rank];
            if (rank == index() ? std::memcmp(&block, &mine, block_size) == 0 : block.sender == rank)
                continue;
            detail::fail<std::runtime_error>("external's callback did not deliver the block of rank ", rank,
                                             ": it must all-gather ", block_size,
                                             " bytes a rank, unchanged and in the order of the ranks");
        }
        for (const detail::message& block : received_) block.require_part_of(call, index());
    }

    callback callback_;
    mutable std::vector<detail::message> received_;
    mutable std::vector<std::byte> terms_;
};

}  // namespace xloss::strategy
