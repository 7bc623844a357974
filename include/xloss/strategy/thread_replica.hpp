#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include <xloss/array/array.hpp>
#include <xloss/strategy/add_buffers.hpp>
#include <xloss/strategy/find_overlaps.hpp>
#include <xloss/strategy/thread_communicator.hpp>
#include <xloss/support/fail.hpp>

namespace xloss::detail {

/// What a thread tells the others of its buffer.
template <class T>
struct posted_buffer {
    footprint memory;
    T* elements;  ///< contiguous, in an order that all replicas share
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

/// The replica of a strategy whose replicas are threads: a communicator with `all_reduce` for any array.
/// `Processes` is the type of the strategy's process group.
template <class Strategy, class Processes>
class thread_replica final : public thread_communicator {
public:
    using strategy_type = Strategy;
    using thread_communicator::thread_communicator;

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
    /// Each thread sums one stretch of the elements and writes it to all buffers, so all get the same bits.
    /// With several processes the sum goes to the first buffer, is added to theirs, and is copied from there.
    template <class T>
    void all_reduce_staged(staged<T> mine) const {
        const collective call{"all_reduce", type_id<posted_buffer<T>>};
        const std::size_t threads = local_count(), size = mine.shape().count();
        posted_buffer<T> own{mine.footprint(), static_cast<T*>(const_cast<void*>(mine.footprint().origin))};

        common_layout common{};
        const auto bytes = std::as_writable_bytes(std::span(&common, 1));
        post(call, own, bytes, [&] {
            common =
                check_buffers([&](std::size_t t) -> auto& { return posted<posted_buffer<T>>(t).memory; });
        });
        sum_over_hosts(call, bytes, add_values<common_layout>);
        if (size == 0) return;

        // Dense buffers that are laid out alike, column-major ones too, are summed where they lie.
        const bool in_place = common.same_strides && is_dense(common.first);
        if (!in_place) own.elements = mine.as_matrix(mine.shape().rank()).data;
        if (!in_place || hosts() > 1) post(call, own);

        const auto buffer = [&](std::size_t t) { return posted<posted_buffer<T>>(t).elements; };
        const auto add = [&](std::size_t sources, std::size_t targets) {
            if (threads > 1)
                buffer_sum<T, decltype(buffer)>{buffer, sources, targets}.add(size, local_index(), threads);
            post(call, own);
        };
        if (hosts() == 1) {
            add(threads, threads);
        } else if constexpr (!std::same_as<Processes, single_process>) {
            add(threads, 1);
            if (local_index() == 0)
                static_cast<const Processes&>(processes()).all_reduce(std::span(own.elements, size));
            post(call, own);
            add(1, threads);
        }
        mine.commit();
    }

    /// Throws unless the threads' buffers have one shape and no element in common. All reach the same
    /// verdict.
    common_layout check_buffers(function_ref<const footprint&(std::size_t)> memory) const {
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
};

}  // namespace xloss::detail
