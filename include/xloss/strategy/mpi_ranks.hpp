#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include <xloss/strategy/add_buffers.hpp>
#include <xloss/strategy/envelope.hpp>
#include <xloss/strategy/mpi_runtime.hpp>

namespace xloss::detail::mpi {

/// Integers add as unsigned ones, which gives the same bits and cannot overflow.
template <class T>
MPI_Datatype datatype() {
    if constexpr (std::integral<T>) {
        static_assert(sizeof(T) == 4 || sizeof(T) == 8, "xloss: MPI cannot add integers of this size");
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
        or_end_job([&] {
            for (std::size_t first = 0; first < elements.size(); first += chunk) {
                reduce_chunk(elements.subspan(first, std::min(chunk, elements.size() - first)));
            }
        });
    }

private:
    template <class Tag>
    struct nothing {
        void operator+=(const nothing&) {}
    };

    template <class T>
    T recursive_doubling(const char* collective, T total) const {
        const auto exchange = [&](int to, int from) {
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
        if (paired && rank_ % 2 == 0) return exchange(rank_ + 1, rank_ + 1);
        if (paired) add(exchange(MPI_PROC_NULL, rank_ - 1), rank_ - 1);
        for (int bit = 1; bit < places; bit *= 2) {
            const int place = (paired ? rank_ / 2 : rank_ - pairs) ^ bit;
            const int partner = place < pairs ? 2 * place + 1 : place + pairs;
            add(exchange(partner, partner), partner);
        }
        if (paired) exchange(rank_ - 1, MPI_PROC_NULL);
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
