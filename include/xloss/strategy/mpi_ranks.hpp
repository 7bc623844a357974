#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <xloss/strategy/add_buffers.hpp>
#include <xloss/strategy/envelope.hpp>
#include <xloss/strategy/mpi_runtime.hpp>
#include <xloss/strategy/peers.hpp>

namespace xloss::detail::mpi {

/// Integers add as unsigned ones, which gives the same bits and cannot overflow.
template <class T>
MPI_Datatype datatype() {
    if constexpr (std::integral<T>) {
        static_assert(sizeof(T) == 4 || sizeof(T) == 8, "MPI cannot add integers of this size");
        return sizeof(T) == 4 ? MPI_UINT32_T : MPI_UINT64_T;
    } else {
        return std::same_as<T, float> ? MPI_FLOAT : std::same_as<T, double> ? MPI_DOUBLE : MPI_LONG_DOUBLE;
    }
}

/// The collectives between the ranks of a communicator that nobody else uses. One thread a rank calls them.
class ranks {
public:
    /// Keeps counts within MPI's `int`, and temporary buffers small.
    static constexpr std::size_t default_chunk = std::size_t{1} << 24;

    explicit ranks(MPI_Comm communicator)
        : communicator_(communicator),
          rank_(ask(MPI_Comm_rank, communicator)),
          size_(ask(MPI_Comm_size, communicator)) {}

    MPI_Comm communicator() const { return communicator_; }
    std::size_t index() const { return static_cast<std::size_t>(rank_); }
    std::size_t count() const { return static_cast<std::size_t>(size_); }

    /// The sum of every rank's `term`, added in a fixed tree that keeps their order. It ends the job if
    /// another rank is in another collective, which MPI's own collectives would not notice.
    template <small_message T>
    T sum(const char* collective, const T& term) const noexcept {
        return or_end_job([&] { return recursive_doubling(collective, term); });
    }

    /// The sum of `term` over the lower ranks. The ranks must be known to be in step.
    std::uint64_t sum_below(std::uint64_t term) const {
        std::uint64_t inclusive = 0;
        MPI_Scan(&term, &inclusive, 1, MPI_UINT64_T, MPI_SUM, communicator_);
        return inclusive - term;
    }

    /// Waits for all ranks to reach the point that `Tag` stands for.
    template <class Tag>
    void meet(const char* point) const noexcept {
        sum(point, nothing<Tag>{});
    }

    /// Sums `elements` in place, `chunk` at a time. The ranks must have agreed on their type and number.
    template <class T>
    void all_reduce(std::span<T> elements, std::size_t chunk = default_chunk) const noexcept {
        or_end_job([&] { in_chunks(elements, chunk, [&](std::span<T> part) { reduce_chunk(part); }); });
    }

    /// Overwrites `bytes` with those of `root`. The ranks must have agreed on their number.
    void broadcast(std::span<std::byte> bytes, std::size_t root) const {
        meet<std::span<std::byte>>("a broadcast");
        in_chunks(bytes, default_chunk, [&](std::span<std::byte> chunk) {
            MPI_Bcast(chunk.data(), static_cast<int>(chunk.size()), MPI_BYTE, static_cast<int>(root),
                      communicator_);
        });
    }

    /// Makes all the transfers at once. Those between two ranks, or within one, are matched in their order.
    void exchange(std::span<const transfer> sends, std::span<const transfer> receives) const {
        meet<transfer>("an exchange of gradients");
        constexpr int tag = 1;  // envelopes have 0
        std::vector<MPI_Request> requests;
        const auto start = [&](std::span<const transfer> transfers, auto operation) {
            for (const transfer& each : transfers) {
                in_chunks(each.bytes, default_chunk, [&](std::span<std::byte> chunk) {
                    operation(chunk.data(), static_cast<int>(chunk.size()), MPI_BYTE,
                              static_cast<int>(each.host), tag, communicator_, &requests.emplace_back());
                });
            }
        };
        start(receives, MPI_Irecv);
        start(sends, MPI_Isend);
        MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
    }

private:
    template <class T>
    static void in_chunks(std::span<T> all, std::size_t chunk, auto visit) {
        for (std::size_t first = 0; first < all.size(); first += chunk) {
            visit(all.subspan(first, std::min(chunk, all.size() - first)));
        }
    }

    template <class Tag>
    struct nothing {
        void operator+=(const nothing&) {}
    };

    template <class T>
    T recursive_doubling(const char* collective, T total) const {
        const auto swap_with = [&](int to, int from) {
            const envelope mine(index(), collective, total);
            envelope theirs;
            MPI_Sendrecv(&mine, envelope::header_size + sizeof(T), MPI_BYTE, to, 0, &theirs, sizeof theirs,
                         MPI_BYTE, from, 0, communicator_, MPI_STATUS_IGNORE);
            if (from == MPI_PROC_NULL) return total;
            theirs.check_against(mine);
            return theirs.open<T>();
        };
        const auto add = [&](T theirs, int from) {
            if (from < rank_) std::swap(total, theirs);
            total += theirs;
        };

        // The first ranks pair up until a power of two is left, and the odd one of each pair acts for both.
        const int places = static_cast<int>(std::bit_floor(count())), pairs = size_ - places;
        const bool paired = rank_ < 2 * pairs;
        if (paired && rank_ % 2 == 0) return swap_with(rank_ + 1, rank_ + 1);
        if (paired) add(swap_with(MPI_PROC_NULL, rank_ - 1), rank_ - 1);
        for (int bit = 1; bit < places; bit *= 2) {
            const int place = (paired ? rank_ / 2 : rank_ - pairs) ^ bit;
            const int partner = place < pairs ? 2 * place + 1 : place + pairs;
            add(swap_with(partner, partner), partner);
        }
        if (paired) swap_with(rank_ - 1, MPI_PROC_NULL);
        return total;
    }

    /// Types narrower than `int` or `float` travel as those, so that rounding does not grow with the ranks.
    template <class T, class Wide = decltype(+T{})>
    void reduce_chunk(std::span<T> chunk) const {
        if constexpr (std::same_as<T, Wide>) {
            MPI_Allreduce(MPI_IN_PLACE, chunk.data(), static_cast<int>(chunk.size()), datatype<T>(), MPI_SUM,
                          communicator_);
        } else {
            const std::unique_ptr<Wide[]> wide(new Wide[chunk.size()]);
            for (std::size_t i = 0; i < chunk.size(); ++i) wide[i] = load_element(&chunk[i]);
            reduce_chunk(std::span(wide.get(), chunk.size()));
            for (std::size_t i = 0; i < chunk.size(); ++i) store_element(&chunk[i], static_cast<T>(wide[i]));
        }
    }

    MPI_Comm communicator_;
    int rank_, size_;
};

}  // namespace xloss::detail::mpi
