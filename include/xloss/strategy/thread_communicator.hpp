#pragma once

#include <cstddef>
#include <span>

#include <xloss/batch/split.hpp>
#include <xloss/strategy/communicator.hpp>
#include <xloss/strategy/rendezvous.hpp>
#include <xloss/support/function_ref.hpp>

namespace xloss::detail {

/// The communicator of one thread of a run. Its collectives are hierarchical: the threads of a process
/// combine their data in shared memory, thread 0 combines that with the other processes', and the rest copy
/// its result.
class thread_communicator : public communicator {
public:
    /// Host h has the replicas from `host_offsets[h]` up to `host_offsets[h + 1]`.
    thread_communicator(const topology& where, std::size_t thread, rendezvous& threads,
                        const process_group& processes, const std::size_t* host_offsets)
        : communicator(where, thread),
          threads_(threads),
          processes_(processes),
          host_offsets_(host_offsets) {}

    thread_communicator(const thread_communicator&) = delete;
    thread_communicator& operator=(const thread_communicator&) = delete;

protected:
    ~thread_communicator() = default;

    const process_group& processes() const { return processes_; }

    /// A barrier of this process's threads, at which each posts a value. See `rendezvous::gather`.
    template <transmissible T>
    void post(const collective& call, const T& mine, std::span<std::byte> result,
              function_ref<void()> fold) const {
        static_assert(sizeof(T) <= max_payload);
        threads_.gather(local_index(), call, std::as_bytes(std::span(&mine, 1)), result, fold);
    }

    void post(const collective& call, const transmissible auto& mine) const {
        post(call, mine, {}, [] {});
    }

    /// What a thread posted at the last barrier.
    template <transmissible T>
    const T& posted(std::size_t thread) const {
        return *reinterpret_cast<const T*>(threads_.received(local_index(), thread));
    }

    /// Replaces `total`, which all threads of this process hold, by its sum over the processes.
    void sum_over_hosts(const collective& call, std::span<std::byte> total, adder add) const {
        if (hosts() == 1) return;
        if (local_index() == 0) processes_.sum_bytes(call, total, add);
        threads_.gather(local_index(), call, total, total, [&] { copy_first(total); });
    }

private:
    void copy_first(std::span<std::byte> total) const {
        copy_bytes({threads_.received(local_index(), 0), total.size()}, total.data());
    }

    void sum_bytes(const collective& call, std::span<std::byte> total, adder add) const final {
        threads_.gather(local_index(), call, total, total, [&] {
            copy_first(total);
            for (std::size_t t = 1; t < local_count(); ++t) add(total, threads_.received(local_index(), t));
        });
        sum_over_hosts(call, total, add);
    }

    void all_gather_bytes(const collective& call, const partition& parts) const final {
        const auto collect = [&](std::byte* first) {
            if (local_index() != 0) copy_bytes(parts[index()], first + parts.offset(index()));
        };
        through_first_thread(call, parts, collect, 0, parts.bytes.size(),
                             [&](const partition& by_host) { processes_.all_gather_bytes(call, by_host); });
    }

    void reduce_scatter_bytes(const collective& call, const partition& parts, adder add) const final {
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

    rendezvous& threads_;
    const process_group& processes_;
    const std::size_t* host_offsets_;
};

}  // namespace xloss::detail
