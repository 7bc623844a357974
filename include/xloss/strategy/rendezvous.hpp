#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <new>
#include <stdexcept>
#include <utility>
#include <vector>

#include <xloss/strategy/bell.hpp>
#include <xloss/strategy/message.hpp>
#include <xloss/support/fail.hpp>

namespace xloss::detail {

/// Where the threads of a run meet: an all-gather of small messages that fails instead of hanging.
class rendezvous {
public:
    rendezvous(std::size_t size, std::size_t first_replica) : seats_(size), first_replica_(first_replica) {}

    std::size_t size() const { return seats_.size(); }

    /// The index by which errors name a member.
    std::size_t replica(std::size_t member) const { return first_replica_ + member; }

    /// Posts `message` and waits for everyone's. Throws if a member has left, or is in another collective.
    template <small_message T>
    void gather(std::size_t member, const char* collective, const T& message) {
        seat& mine = seats_[member];
        if (mine.stranded) fail_stranded(collective);
        const std::uint64_t round = ++mine.round;
        letter& posted = mine.letters[round % 2];
        posted.collective = collective;
        posted.type = &type_key<T>;
        ::new (posted.bytes.data()) T(message);

        if (!await_all(round)) {
            mine.stranded = true;
            fail_stranded(collective);
        }
        for (std::size_t other = 0; other < size(); ++other) {
            const letter& theirs = seats_[other].letters[round % 2];
            if (theirs.type == posted.type) continue;
            fail_out_of_step("replica", replica(member), collective, replica(other), theirs.collective);
        }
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
    void conclude() {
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
    /// Only its address matters. It is mutable so that no linker merges two of them.
    template <class T>
    static inline char type_key = 0;

    struct alignas(interference_size) letter {
        const char* collective = nullptr;
        const char* type = nullptr;
        alignas(std::max_align_t) std::array<std::byte, max_message_size> bytes{};
    };

    struct seat {
        // A member is at most one round ahead of another, so two letters save a second barrier a round.
        std::array<letter, 2> letters;
        std::uint64_t round = 0;
        bool stranded = false;
        std::exception_ptr error;
    };

    /// False if the round can never be complete.
    bool await_all(std::uint64_t round) {
        const std::uint64_t everyone = round * size();
        if (++arrivals_ == everyone) {
            bell_.ring();
            return true;
        }
        bell_.wait_until([&] { return arrivals_ >= everyone || closed_; });
        // A member may have completed this round and then left.
        return arrivals_ >= everyone;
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
};

}  // namespace xloss::detail
