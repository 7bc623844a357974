#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include <xloss/strategy/message.hpp>
#include <xloss/strategy/thread_pool.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/function_ref.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// A centralised barrier at which the threads of a run all-gather small messages. It fails instead of
/// hanging.
class rendezvous {
public:
    rendezvous(std::size_t threads, std::size_t first_replica)
        : mailboxes_(threads), first_replica_(first_replica) {}

    /// Posts `bytes`, waits for everyone's, and calls `fold`, which reads them through `received` and writes
    /// `result`. All threads must pass equivalent folds. Throws if one has left, or is in another collective.
    ///
    /// Among a few threads each folds for itself, which has the least latency. Among many that would be
    /// quadratic, so the last to arrive folds for all.
    void gather(std::size_t thread, const collective& call, std::span<const std::byte> bytes,
                std::span<std::byte> result, function_ref<void()> fold) {
        mailbox& mine = mailboxes_[thread];
        if (mine.abandoned) abandon(mine, call);
        const std::uint64_t round = ++mine.round;
        slot& posted = mine.slots[round % 2];
        posted.call = call;
        copy_bytes(bytes, posted.payload.data());

        const auto checked_fold = [&] {
            for (std::size_t other = 0; other < size(); ++other) {
                call.require_match("replica", first_replica_ + thread,
                                   mailboxes_[other].slots[round % 2].call, first_replica_ + other);
            }
            fold();
        };
        // A shared fold counts as one more arrival.
        const std::uint64_t folds = size() > few_threads ? 1 : 0, complete = round * (size() + folds);
        if (++arrivals_ + folds == complete) {
            if (folds != 0) fold_for_all(checked_fold, result);
            changed_.notify_all();
        } else {
            changed_.wait_until([&] { return arrivals_ >= complete || closed_; });
            // A thread may have completed this round and then left, so `closed_` alone is no failure.
            if (arrivals_ < complete) abandon(mine, call);
        }
        has_result_ ? copy_bytes(std::span(result_).first(result.size()), result.data()) : checked_fold();
    }

    /// What `sender` posted in the last `gather` of `thread`. It lasts until that thread's next one.
    const std::byte* received(std::size_t thread, std::size_t sender) const {
        return mailboxes_[sender].slots[mailboxes_[thread].round % 2].payload.data();
    }

    /// Ends a thread's part in the run, with the exception that ended it, if any.
    void leave(std::size_t thread, std::exception_ptr error) noexcept {
        mailbox& mine = mailboxes_[thread];
        if (error || mine.abandoned) {
            mine.error = std::move(error);
            failed_ = true;
        }
        closed_ = true;
        changed_.notify_all();
    }

    /// Once all have left, this makes ready for another run, and throws what went wrong in this one.
    XLOSS_PER_ISA void conclude() {
        closed_.store(false, std::memory_order_relaxed);
        // After a clean run the rounds carry on, which leaves each mailbox in its own core's cache.
        if (!failed_) return;

        std::exception_ptr cause;
        std::size_t returned = size();
        for (std::size_t thread = size(); thread-- > 0;) {
            mailbox& each = mailboxes_[thread];
            // What an abandoned thread threw is only an effect of another's leaving.
            if (!each.abandoned && each.error) cause = each.error;
            if (!each.abandoned && !each.error) returned = thread;
            each.round = 0;
            each.abandoned = false;
            each.error = nullptr;
        }
        arrivals_.store(0, std::memory_order_relaxed);
        failed_ = false;

        if (cause) std::rethrow_exception(cause);
        fail<std::logic_error>("replica ", first_replica_ + returned,
                               " returned while others waited in a collective: every replica must make "
                               "every call of a loss, reduce and all_reduce, even with an empty shard");
    }

private:
    static constexpr std::size_t few_threads = 32;

    struct alignas(interference_size) slot {
        collective call{};
        alignas(std::max_align_t) std::array<std::byte, max_payload> payload{};
    };

    struct mailbox {
        // A thread is at most one round ahead of another, so double buffering saves a second barrier a round.
        std::array<slot, 2> slots;
        std::uint64_t round = 0;
        bool abandoned = false;  ///< It waited in a collective that another thread had left.
        std::exception_ptr error;
    };

    std::size_t size() const { return mailboxes_.size(); }

    /// Completes the round. If `fold` throws, each thread repeats it to get its own error.
    void fold_for_all(function_ref<void()> fold, std::span<const std::byte> result) noexcept {
        try {
            fold();
            copy_bytes(result, result_.data());
            has_result_ = true;
        } catch (...) {
            has_result_ = false;
        }
        ++arrivals_;
    }

    [[noreturn]] static void abandon(mailbox& mine, const collective& call) {
        mine.abandoned = true;
        fail<std::runtime_error>(call.name, " cannot finish, because another replica has left the run");
    }

    event_count changed_;
    alignas(interference_size) std::atomic<std::uint64_t> arrivals_ = 0;
    std::atomic<bool> closed_ = false;
    std::atomic<bool> failed_ = false;
    alignas(interference_size) std::vector<mailbox> mailboxes_;
    std::size_t first_replica_;
    bool has_result_ = false;
    std::array<std::byte, max_payload> result_{};
};

}  // namespace xloss::detail
