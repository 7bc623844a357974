#pragma once

#include <array>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

#include <xloss/strategy/bell.hpp>
#include <xloss/strategy/message.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// Where the threads of a run meet: an all-gather of small messages that fails instead of hanging.
class rendezvous {
public:
    rendezvous(std::size_t size, std::size_t first_replica) : seats_(size), first_replica_(first_replica) {}

    std::size_t size() const { return seats_.size(); }

    /// The index by which errors name a member.
    std::size_t replica(std::size_t member) const { return first_replica_ + member; }

    /// Posts `message`, waits for everyone's, and returns `fold()`, which may read them through `received`.
    /// All members must pass equivalent folds. Throws if a member has left, or is in another collective.
    ///
    /// In a small team each member folds for itself, which has the least latency. In a large one that would
    /// be quadratic, so the last to arrive folds for all.
    template <small_message T, std::invocable Fold, small_message Result = std::invoke_result_t<Fold>>
    Result gather(std::size_t member, const char* collective, const T& message, const Fold& fold) {
        seat& mine = seats_[member];
        if (mine.stranded) fail_stranded(collective);
        const std::uint64_t round = ++mine.round;
        letter& posted = mine.letters[round % 2];
        posted.collective = collective;
        posted.type = type_id<T>;
        ::new (posted.bytes.data()) T(message);

        const auto checked_fold = [&] {
            check_types(member, round);
            return fold();
        };
        // In a large team, the fold counts as one more arrival.
        const std::uint64_t folds = size() > small_team ? 1 : 0, complete = round * (size() + folds);
        if (++arrivals_ + folds == complete) {
            if (folds != 0) publish(checked_fold);
            bell_.ring();
        } else if (!await(complete)) {
            mine.stranded = true;
            fail_stranded(collective);
        }
        return has_result_ ? *std::launder(reinterpret_cast<const Result*>(result_.data())) : checked_fold();
    }

    /// The same, with nothing to fold.
    template <small_message T>
    void gather(std::size_t member, const char* collective, const T& message) {
        gather(member, collective, message, [] { return true; });
    }

    /// What `sender` posted in the last `gather` of `member`. It lasts until that member's next one.
    template <small_message T>
    const T& received(std::size_t member, std::size_t sender) const {
        const letter& posted = seats_[sender].letters[seats_[member].round % 2];
        return *std::launder(reinterpret_cast<const T*>(posted.bytes.data()));
    }

    /// Ends a member's part in the run, with the exception that ended it, if any.
    void leave(std::size_t member, std::exception_ptr error) noexcept {
        seat& mine = seats_[member];
        if (error || mine.stranded) {
            mine.error = std::move(error);
            failed_ = true;
        }
        closed_ = true;
        bell_.ring();
    }

    /// Once all have left: makes ready for another run, and throws what went wrong in this one.
    XLOSS_PER_ISA void conclude() {
        closed_.store(false, std::memory_order_relaxed);
        // After a clean run the rounds carry on, which leaves each seat in its own core's cache.
        if (!failed_) return;

        std::exception_ptr cause;
        std::size_t returned = size();
        for (std::size_t member = size(); member-- > 0;) {
            seat& each = seats_[member];
            // What a stranded member threw is only an effect of another's leaving.
            if (!each.stranded && each.error) cause = each.error;
            if (!each.stranded && !each.error) returned = member;
            each.round = 0;
            each.stranded = false;
            each.error = nullptr;
        }
        arrivals_.store(0, std::memory_order_relaxed);
        failed_ = false;

        if (cause) std::rethrow_exception(cause);
        fail<std::logic_error>("replica ", replica(returned),
                               " returned while others waited in a collective: every replica must make "
                               "every call of a loss, reduce and all_reduce, even with an empty shard");
    }

private:
    static constexpr std::size_t small_team = 32;

    struct alignas(interference_size) letter {
        const char* collective = nullptr;
        std::uint64_t type = 0;
        alignas(std::max_align_t) std::array<std::byte, max_message_size> bytes{};
    };

    struct seat {
        // A member is at most one round ahead of another, so two letters save a second barrier a round.
        std::array<letter, 2> letters;
        std::uint64_t round = 0;
        bool stranded = false;
        std::exception_ptr error;
    };

    void check_types(std::size_t member, std::uint64_t round) const {
        const letter& mine = seats_[member].letters[round % 2];
        for (std::size_t other = 0; other < size(); ++other) {
            const letter& theirs = seats_[other].letters[round % 2];
            if (theirs.type == mine.type) continue;
            fail_out_of_step("replica", replica(member), mine.collective, replica(other), theirs.collective);
        }
    }

    /// Folds for all members, and completes the round. If that throws, each repeats it to get its own error.
    void publish(std::invocable auto fold) noexcept {
        try {
            ::new (result_.data()) auto(fold());
            has_result_ = true;
        } catch (...) {
            has_result_ = false;
        }
        ++arrivals_;
    }

    /// False if the arrivals can never reach `complete`.
    bool await(std::uint64_t complete) {
        bell_.wait_until([&] { return arrivals_ >= complete || closed_; });
        // A member may have completed this round and then left.
        return arrivals_ >= complete;
    }

    [[noreturn]] static void fail_stranded(const char* collective) {
        fail<std::runtime_error>(collective, " cannot finish, because another replica has left the run");
    }

    bell bell_;
    alignas(interference_size) std::atomic<std::uint64_t> arrivals_ = 0;
    std::atomic<bool> closed_ = false;
    std::atomic<bool> failed_ = false;
    alignas(interference_size) std::vector<seat> seats_;
    std::size_t first_replica_;
    bool has_result_ = false;
    alignas(std::max_align_t) std::array<std::byte, max_message_size> result_{};
};

}  // namespace xloss::detail
