#pragma once

// MPI's C++ bindings would need a library of their own.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif
#include <mpi.h>

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <memory>
#include <span>
#include <vector>

#include <xloss/strategy/communicator.hpp>

// The communicator's primitives on MPI.

namespace xloss::detail::mpi {

/// The answer of an MPI function that writes one `int` through its last argument.
int ask(auto query, auto... arguments) {
    int answer = 0;
    query(arguments..., &answer);
    return answer;
}

[[noreturn]] inline void end_job(const char* cause) noexcept {
    std::fflush(nullptr);
    std::fprintf(stderr, "multi_worker: rank %d ends the job: %s\n", ask(MPI_Comm_rank, MPI_COMM_WORLD),
                 cause);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    std::abort();
}

/// Calls `work`, and ends the job with the message of anything that it throws: other ranks may be waiting
/// for this one, where no exception can reach them.
auto or_end_job(std::invocable auto work) noexcept {
    try {
        return work();
    } catch (const std::exception& error) {
        end_job(error.what());
    } catch (...) {
        end_job("an exception that is not a std::exception");
    }
}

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

/// The ranks of an MPI communicator that nobody else uses. A collective that fails ends the job.
class ranks final : public process_group {
public:
    /// One MPI call takes at most `chunk` elements, which keeps counts within an `int` and temporaries small.
    explicit ranks(MPI_Comm handle, std::size_t chunk = std::size_t{1} << 24)
        : process_group(ask(MPI_Comm_rank, handle), ask(MPI_Comm_size, handle)),
          handle_(handle),
          chunk_(chunk) {}

    MPI_Comm handle() const { return handle_; }

    /// Sums `elements` in place, in MPI's own order. The ranks must have agreed on their type and number.
    template <class T>
    void all_reduce(std::span<T> elements) const noexcept {
        or_end_job([&] { in_chunks(elements, [&](std::span<T> part) { all_reduce_chunk(part); }); });
    }

    void exchange(std::span<const transfer> sends,
                  std::span<const transfer> receives) const noexcept override {
        barrier<transfer>("an all-to-all");
        or_end_job([&] {
            start(receives, MPI_Irecv);
            start(sends, MPI_Isend);
            finish();
        });
    }

private:
    static constexpr int message_tag = 0, bulk_tag = 1;
    static constexpr std::size_t large_piece = 32768;

    /// Recursive doubling (Thakur, Rabenseifner and Gropp, 2005), in a fixed tree that keeps the order of the
    /// ranks. MPI's own collectives would not notice a rank that is in another one.
    void sum_bytes(const collective& call, std::span<std::byte> total, adder add) const noexcept override {
        or_end_job([&] {
            const int rank = static_cast<int>(index()), size = static_cast<int>(count());
            message theirs;
            const auto send_receive = [&](int to, int from) {
                const message mine(index(), call, total);
                MPI_Sendrecv(&mine, static_cast<int>(message::header_size + total.size()), MPI_BYTE, to,
                             message_tag, &theirs, sizeof theirs, MPI_BYTE, from, message_tag, handle_,
                             MPI_STATUS_IGNORE);
                if (from != MPI_PROC_NULL) theirs.require_part_of(call, index());
                return std::span(theirs.payload).first(total.size());
            };
            const auto add_from = [&](int from, int to) {
                const std::span<std::byte> term = send_receive(to, from);
                if (from > rank) return add(total, term.data());
                add(term, total.data());
                copy_bytes(term, total.data());
            };

            // The first ranks pair up until a power of two is left. A pair's odd rank acts for both.
            const int places = static_cast<int>(std::bit_floor(count())), pairs = size - places;
            const bool paired = rank < 2 * pairs;
            if (paired && rank % 2 == 0) return copy_bytes(send_receive(rank + 1, rank + 1), total.data());
            if (paired) add_from(rank - 1, MPI_PROC_NULL);
            for (int bit = 1; bit < places; bit *= 2) {
                const int place = (paired ? rank / 2 : rank - pairs) ^ bit;
                const int partner = place < pairs ? 2 * place + 1 : place + pairs;
                add_from(partner, partner);
            }
            if (paired) send_receive(rank - 1, MPI_PROC_NULL);
        });
    }

    /// A chunk that lies within one part is a broadcast, for which MPI has better algorithms.
    void all_gather_bytes(const collective&, const partition& parts) const noexcept override {
        in_chunks(parts.bytes, [&](std::span<std::byte> chunk) {
            const auto first = static_cast<std::size_t>(chunk.data() - parts.bytes.data());
            const auto offset = [&](std::size_t rank) {
                return static_cast<int>(std::clamp(parts.offset(rank), first, first + chunk.size()) - first);
            };
            sizes_.resize(count());
            offsets_.resize(count());
            for (std::size_t rank = 0; rank < count(); ++rank) {
                offsets_[rank] = offset(rank);
                sizes_[rank] = offset(rank + 1) - offset(rank);
                if (sizes_[rank] == static_cast<int>(chunk.size()))
                    return MPI_Bcast(chunk.data(), sizes_[rank], MPI_BYTE, static_cast<int>(rank), handle_);
            }
            return MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_BYTE, chunk.data(), sizes_.data(), offsets_.data(),
                                  MPI_BYTE, handle_);
        });
    }

    /// Each part goes straight to its owner, since `MPI_Reduce_scatter` fixes no order of addition.
    void reduce_scatter_bytes(const collective&, const partition& parts, adder add) const noexcept override {
        or_end_job([&] {
            const std::span<std::byte> mine = parts[index()];
            terms_.resize(count() * mine.size());
            const auto term = [&](std::size_t rank) { return terms_.data() + rank * mine.size(); };
            for (std::size_t rank = 0; rank < count(); ++rank) {
                start({rank, {term(rank), mine.size()}}, MPI_Irecv);
                start({rank, parts[rank]}, MPI_Isend);
            }
            finish();
            add_in_order(mine, count(), term, add);
        });
    }

    template <class T>
    void in_chunks(std::span<T> all, auto visit) const {
        for (std::size_t first = 0; first < all.size(); first += chunk_)
            visit(all.subspan(first, std::min(chunk_, all.size() - first)));
    }

    /// Starts a nonblocking send or receive, which `finish` waits for.
    void start(const transfer& piece, auto operation) const {
        in_chunks(piece.bytes, [&](std::span<std::byte> chunk) {
            operation(chunk.data(), static_cast<int>(chunk.size()), MPI_BYTE, static_cast<int>(piece.host),
                      bulk_tag, handle_, &requests_.emplace_back());
        });
    }

    /// MPI's time grows with the square of the messages in flight. So the small pieces of each rank travel
    /// as one message, through a derived datatype.
    void start(std::span<const transfer> pieces, auto operation) const {
        small_pieces_.resize(count());
        for (const transfer& piece : pieces) {
            if (piece.bytes.size() >= large_piece) {
                start(piece, operation);
            } else if (!piece.bytes.empty()) {
                small_pieces_[piece.host].sizes.push_back(static_cast<int>(piece.bytes.size()));
                MPI_Get_address(piece.bytes.data(), &small_pieces_[piece.host].addresses.emplace_back());
            }
        }
        for (std::size_t rank = 0; rank < count(); ++rank) {
            auto& [sizes, addresses] = small_pieces_[rank];
            if (sizes.empty()) continue;
            MPI_Datatype type = MPI_DATATYPE_NULL;
            MPI_Type_create_hindexed(static_cast<int>(sizes.size()), sizes.data(), addresses.data(), MPI_BYTE,
                                     &type);
            MPI_Type_commit(&type);
            operation(MPI_BOTTOM, 1, type, static_cast<int>(rank), bulk_tag, handle_,
                      &requests_.emplace_back());
            MPI_Type_free(&type);
            sizes.clear();
            addresses.clear();
        }
    }

    void finish() const {
        MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
        requests_.clear();
    }

    /// Types narrower than `int` or `float` travel as those, so that rounding does not grow with the ranks.
    template <class T, class Wide = decltype(+T{})>
    void all_reduce_chunk(std::span<T> chunk) const {
        if constexpr (std::same_as<T, Wide>) {
            MPI_Allreduce(MPI_IN_PLACE, chunk.data(), static_cast<int>(chunk.size()), datatype<T>(), MPI_SUM,
                          handle_);
        } else {
            const std::unique_ptr<Wide[]> wide(new Wide[chunk.size()]);
            for (std::size_t i = 0; i < chunk.size(); ++i) wide[i] = load_element(&chunk[i]);
            all_reduce_chunk(std::span(wide.get(), chunk.size()));
            for (std::size_t i = 0; i < chunk.size(); ++i) {
                const auto narrow = static_cast<T>(wide[i]);
                std::memcpy(&chunk[i], &narrow, sizeof(T));
            }
        }
    }

    /// The small pieces that travel to or from one rank.
    struct piece_list {
        std::vector<int> sizes;
        std::vector<MPI_Aint> addresses;
    };

    MPI_Comm handle_;
    std::size_t chunk_;

    // Scratch, which is kept so that a collective does not allocate again.
    mutable std::vector<int> sizes_, offsets_;
    mutable std::vector<std::byte> terms_;
    mutable std::vector<piece_list> small_pieces_;
    mutable std::vector<MPI_Request> requests_;
};

}  // namespace xloss::detail::mpi
