#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <utility>

#include <xloss/array/array.hpp>
#include <xloss/strategy/add_buffers.hpp>
#include <xloss/strategy/communicator.hpp>
#include <xloss/strategy/rendezvous.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/function_ref.hpp>

namespace xloss::detail {

/// What a thread tells the others of its buffer. It begins with an address, as every later post does.
struct posted_buffer {
    std::byte* origin;
    footprint memory;
};

/// What the buffers of some replicas have in common, from `replica` on.
struct common_layout {
    std::size_t replica;
    layout first;
    bool same_strides = true;

    /// Throws unless the shapes are the same.
    void operator+=(const common_layout& other) {
        if (other.first.shape != first.shape) {
            fail("all_reduce: the buffer of replica ", other.replica, " has shape ", other.first.shape,
                 " and that of replica ", replica, " has ", first.shape);
        }
        same_strides &= other.same_strides && other.first.strides == first.strides;
    }
};

/// One thread's handle on a run: a communicator, with `all_reduce` for any array. Its collectives are
/// hierarchical. The threads of a process combine their data in shared memory, thread 0 combines that with
/// the other `Processes`, and the rest copy its result.
template <class Strategy, class Processes>
class thread_replica final : public communicator {
public:
    using strategy_type = Strategy;

    /// Host h has the replicas from `host_offsets[h]` up to `host_offsets[h + 1]`.
    thread_replica(const topology& where, std::size_t thread, rendezvous& threads, const Processes& processes,
                   const std::size_t* host_offsets)
        : communicator(where, thread),
          threads_(threads),
          processes_(processes),
          host_offsets_(host_offsets) {}

    thread_replica(const thread_replica&) = delete;

    /// Replaces each replica's `buffer` by the sum of them all. A process adds its own in their order.
    /// Fails, before writing, if their shapes or element types differ or two replicas pass one buffer.
    template <class Buffer>
    void all_reduce(Buffer&& buffer) const {
        // A concept in an assertion would add its own explanation to the error.
        constexpr bool is_array = array<Buffer>, in_place = writable<Buffer>;
        static_assert(is_array,
                      "all_reduce takes an array, such as a vector, a span or an xtensor container. For one "
                      "value, write replica.sum(value), and for a share, replica.reduce(share).");
        static_assert(in_place || !is_array,
                      "all_reduce sums in place, so it cannot take a const array, a temporary or an "
                      "expression. Pass a variable, or a view of one.");
        if constexpr (in_place) all_reduce_staged(stage_output(std::forward<Buffer>(buffer)));
    }

private:
    using bytes = std::span<std::byte>;

    /// A barrier of this process's threads, at which each posts an address.
    void post(const collective& call, std::byte* address) const {
        threads_.gather(local_index(), call, bytes_of(address), {}, [] {});
    }

    /// What a thread posted at the last barrier.
    template <class T>
    const T& posted(std::size_t thread) const {
        return *reinterpret_cast<const T*>(threads_.received(local_index(), thread));
    }

    /// Sets `total` to the sum of what the first `terms` threads pass in it.
    void sum_threads(const collective& call, bytes total, adder add, std::size_t terms) const {
        if (local_count() == 1) return;
        const auto term = [&](std::size_t t) { return threads_.received(local_index(), t); };
        threads_.gather(local_index(), call, total, total, [&] { add_in_order(total, terms, term, add); });
    }

    /// Replaces `total`, which all threads of this process hold, by its sum over the processes.
    void sum_hosts(const collective& call, bytes total, adder add) const {
        if (hosts() == 1) return;
        if (local_index() == 0) processes_.sum_bytes(call, total, add);
        sum_threads(call, total, add, 1);  // This broadcasts the total of thread 0.
    }

    void sum_bytes(const collective& call, bytes total, adder add) const override {
        sum_threads(call, total, add, local_count());
        sum_hosts(call, total, add);
    }

    void all_gather_bytes(const collective& call, const partition& parts) const override {
        const auto collect = [&](std::byte* first) {
            if (local_index() != 0) copy_bytes(parts[index()], first + parts.offset(index()));
        };
        through_first_thread(call, parts, collect, 0, parts.bytes.size(),
                             [&](const partition& by_host) { processes_.all_gather_bytes(call, by_host); });
    }

    void reduce_scatter_bytes(const collective& call, const partition& parts, adder add) const override {
        const auto collect = [&](std::byte* first) {
            const split mine(parts.bytes.size() / parts.element_size, local_index(), local_count());
            const std::size_t offset = mine.begin() * parts.element_size;
            for (std::size_t t = 1; t < local_count(); ++t)
                add({first + offset, mine.size() * parts.element_size}, posted<std::byte*>(t) + offset);
        };
        through_first_thread(
            call, parts, collect, parts.offset(index()), parts.offset(index() + 1),
            [&](const partition& by_host) { processes_.reduce_scatter_bytes(call, by_host, add); });
    }

    /// The threads `collect` their data in the buffer of thread 0, which takes it through a collective
    /// `between_hosts`. Each of the others then copies the bytes [begin, end) of that buffer into its own.
    void through_first_thread(const collective& call, const partition& parts,
                              function_ref<void(std::byte*)> collect, std::size_t begin, std::size_t end,
                              function_ref<void(const partition&)> between_hosts) const {
        const auto wait_for_all = [&] { post(call, parts.bytes.data()); };
        wait_for_all();
        std::byte* const first = posted<std::byte*>(0);
        collect(first);
        wait_for_all();
        if (hosts() > 1) {
            const auto first_element = [&](std::size_t h) { return parts.first_element(host_offsets_[h]); };
            if (local_index() == 0) between_hosts({parts.bytes, parts.element_size, first_element});
            wait_for_all();
        }
        if (local_index() != 0) copy_bytes({first + begin, end - begin}, parts.bytes.data() + begin);
        wait_for_all();
    }

    /// Each thread sums one stretch of the elements and writes it to all buffers, so all get the same bits.
    /// With several processes the sum goes to the first buffer, is added to theirs, and is copied from there.
    template <class T>
    void all_reduce_staged(staged<T> mine) const {
        const collective call{"all_reduce", type_id<staged<T>>};
        const std::size_t threads = local_count(), size = mine.shape().count();
        const footprint& memory = mine.footprint();
        common_layout common{};
        posted_buffer own{static_cast<std::byte*>(const_cast<void*>(memory.origin)), memory};
        threads_.gather(local_index(), call, bytes_of(own), bytes_of(common),
                        [&] { common = check_buffers(); });
        sum_hosts(call, bytes_of(common), add_values<common_layout>);
        if (size == 0) return;

        // Dense buffers that are laid out alike, column-major ones too, are summed where they lie.
        const bool in_place = common.same_strides && is_dense(common.first);
        if (!in_place) own.origin = reinterpret_cast<std::byte*>(mine.as_matrix(mine.shape().rank()).data);
        const auto buffer = [&](std::size_t t) { return reinterpret_cast<T*>(posted<std::byte*>(t)); };
        const auto add = [&](std::size_t sources, std::size_t targets) {
            if (!in_place || hosts() > 1) post(call, own.origin);
            if (threads > 1) add_buffers<T>(buffer, sources, targets, size, local_index(), threads);
            post(call, own.origin);
        };
        if (hosts() == 1) {
            add(threads, threads);
        } else if constexpr (!std::same_as<Processes, single_process>) {
            add(threads, 1);
            if (local_index() == 0)
                static_cast<const Processes&>(processes_).all_reduce(std::span(buffer(0), size));
            add(1, threads);
        }
        mine.commit();
    }

    /// Throws unless the posted buffers have one shape and no element in common. All reach the same verdict.
    common_layout check_buffers() const {
        const auto memory = [&](std::size_t t) -> auto& { return posted<posted_buffer>(t).memory; };
        const std::size_t first = first_replica();
        common_layout common{first, memory(0).layout};
        for (std::size_t t = 0; t < local_count(); ++t) {
            common += {first + t, memory(t).layout};
            if (overlaps_itself(memory(t)))
                fail("all_reduce: the buffer of replica ", first + t, " repeats an element");
        }
        find_overlaps(local_count(), memory, [&](std::size_t a, std::size_t b) {
            fail("all_reduce: replicas ", first + a, " and ", first + b,
                 " passed the same memory; each needs its own buffer");
        });
        return common;
    }

    rendezvous& threads_;
    const communicator& processes_;
    const std::size_t* host_offsets_;
};

}  // namespace xloss::detail
