#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include <xloss/batch/topology.hpp>
#include <xloss/reduction/exact_accumulator.hpp>
#include <xloss/reduction/share.hpp>
#include <xloss/strategy/add_buffers.hpp>
#include <xloss/strategy/message.hpp>
#include <xloss/support/fail.hpp>
#include <xloss/support/function_ref.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// A type that replicas can exchange by copying its bytes.
template <class T>
concept transmissible = std::is_trivially_copyable_v<T> && alignof(T) <= alignof(std::max_align_t);

/// How an error names the collective that adds up a `T`.
template <class T>
inline constexpr const char* sum_name = std::is_same_v<T, partial_loss> ? "reduce"
                                        : std::is_same_v<T, row_count>  ? "a loss's count of its divisor"
                                                                        : "sum";

/// A buffer that is cut into consecutive parts, one for each replica. Parts may differ in size, and be empty.
struct partition {
    std::span<std::byte> bytes;
    std::size_t element_size;
    function_ref<std::size_t(std::size_t)> first_element;  ///< of a part, or of the end after the last one

    std::size_t offset(std::size_t part) const { return first_element(part) * element_size; }
    std::span<std::byte> operator[](std::size_t part) const {
        return bytes.first(offset(part + 1)).subspan(offset(part));
    }

    /// The bytes of the longest of the `count` parts.
    std::size_t longest(std::size_t count) const {
        std::size_t most = 0;
        for (std::size_t part = 0; part < count; ++part) most = std::max(most, (*this)[part].size());
        return most;
    }
};

/// One replica's link to the others, and the base of every strategy's replica. All replicas must call the
/// same collectives in the same order, or they get an error. A collective gives them all the same bits, and
/// does not allocate once it has run at that size, unless it returns a vector.
///
/// Each collective is written here once, on three primitives. Threads, MPI and a framework's callback
/// each override those.
class communicator : public reducer<communicator> {
public:
    const topology& where() const { return where_; }
    std::size_t host() const { return where_.host(); }
    std::size_t hosts() const { return where_.hosts(); }
    std::size_t first_replica() const { return where_.first_replica(); }
    std::size_t local_count() const { return where_.local_count(); }

    /// This is replica `index()` of `count()` in all processes, and `local_index()` within its own.
    std::size_t index() const { return first_replica() + local_index_; }
    std::size_t count() const { return where_.replicas(); }
    std::size_t local_index() const { return local_index_; }

    /// This replica's contiguous part of the `total` rows that its process holds. It may be empty.
    xloss::shard shard(std::size_t total) const { return {total, local_index_, local_count()}; }

    /// What a loss multiplies this replica's gradients by, so that their exchange gives the global gradient.
    XLOSS_PER_ISA double gradient_factor() const { return static_cast<double>(gradient_factor_); }

    /// The sum of a value over the replicas, added with `+=` in their order. Errors call it `name`.
    template <transmissible T>
    XLOSS_PER_ISA T sum(const T& term, const char* name = sum_name<T>) const {
        T total = term;
        sum_in_place({name, type_id<T>}, std::span(&total, 1), add_values<T>);
        return total;
    }

    /// The same for each of some values, in place.
    template <transmissible T>
    XLOSS_PER_ISA void sum_each(std::span<T> terms, const char* name) const {
        sum_in_place({name, hash_step(type_id<T>, terms.size())}, terms, add_values<T>);
    }

    /// Waits until all replicas have reached the point that `Tag` stands for, and that errors call `name`.
    template <class Tag>
    void barrier(const char* name) const {
        sum_bytes({name, type_id<Tag>}, {}, add_values<char>);
    }

    /// Replaces each accumulator by its sum over the replicas. Only the digits that some replica uses travel:
    /// about 40 bytes an accumulator, for terms of similar magnitude. It is a template only so that a file
    /// that does not call it does not compile it.
    template <std::same_as<exact_accumulator> Accumulator>
    XLOSS_PER_ISA void sum_exactly(std::span<Accumulator> sums) const {
        using window = typename Accumulator::window;
        thread_local std::vector<window> windows;
        thread_local std::vector<std::uint64_t> digits;
        const collective call{"an exact sum", hash_step(type_id<window>, sums.size())};

        windows.resize(sums.size());
        for (std::size_t i = 0; i < sums.size(); ++i) windows[i] = sums[i].digits_in_use();
        sum_in_place(call, std::span(windows), add_values<window>);

        std::size_t size = 0;
        for (const window& each : windows) size += each.size();
        digits.resize(size);
        std::uint64_t *written = digits.data(), *read = digits.data();
        for (std::size_t i = 0; i < sums.size(); ++i) sums[i].write_digits(windows[i], written);
        sum_in_place(call, std::span(digits), add_numbers<std::uint64_t>);
        for (std::size_t i = 0; i < sums.size(); ++i) sums[i].read_digits(windows[i], read, count());
    }

    /// Overwrites `elements` with those of replica `root`.
    template <transmissible T, std::size_t Extent>
    void broadcast(std::span<T, Extent> elements, std::size_t root = 0) const {
        if (root >= count()) fail("broadcast: there is no replica ", root, " among ", count());
        all_gather_parts("broadcast", std::span<T>(elements),
                         [&](std::size_t replica) { return replica <= root ? 0 : elements.size(); });
    }

    /// Fills `whole` with every replica's part of it. Part r is [offsets[r], offsets[r + 1]), and each
    /// replica has its own in place already.
    template <transmissible T>
    void all_gather(std::span<T> whole, std::span<const std::size_t> offsets) const {
        check_offsets(whole.size(), offsets);
        all_gather_parts("all_gather", whole, [&](std::size_t replica) { return offsets[replica]; });
    }

    /// Every replica's value, in their order.
    template <transmissible T>
    std::vector<T> all_gather(const T& mine) const {
        std::vector<T> all(count(), mine);
        all_gather_parts("all_gather", std::span(all), [](std::size_t replica) { return replica; });
        return all;
    }

    /// Replaces part `index()` of `whole` by its sum over the replicas, and leaves the other parts
    /// unspecified. The threads of each process are added in their order, and then the processes in theirs.
    template <class T>
    requires std::is_arithmetic_v<T>
    void reduce_scatter(std::span<T> whole, std::span<const std::size_t> offsets) const {
        check_offsets(whole.size(), offsets);
        const auto first_element = [&](std::size_t replica) { return offsets[replica]; };
        const partition parts{std::as_writable_bytes(whole), sizeof(T), first_element};
        reduce_scatter_bytes(agree({"reduce_scatter", type_id<T*>}, parts), parts, add_numbers<T>);
    }

    /// The offsets of a buffer in which each replica's part has the `size` that it passes here.
    std::vector<std::size_t> offsets(std::size_t size) const {
        std::vector<std::size_t> result{0};
        for (const std::size_t each : all_gather(size)) result.push_back(result.back() + each);
        return result;
    }

    // The primitives, which only the collectives above and the threads' own primitives call. They work in
    // place, so a lone replica has nothing to do. The first takes at most `max_payload` bytes, and fails if
    // the replicas' calls differ. The other two may assume that they agree.
    virtual void sum_bytes(const collective&, std::span<std::byte>, adder) const {}
    virtual void all_gather_bytes(const collective&, const partition&) const {}
    virtual void reduce_scatter_bytes(const collective&, const partition&, adder) const {}

protected:
    constexpr communicator() = default;
    constexpr communicator(const topology& where, std::size_t local_index, std::size_t gradient_factor = 1)
        : where_(where), local_index_(local_index), gradient_factor_(gradient_factor) {}
    ~communicator() = default;
    communicator(const communicator&) = default;
    communicator& operator=(const communicator&) = default;

private:
    void check_offsets(std::size_t size, std::span<const std::size_t> offsets) const {
        bool valid = offsets.size() == count() + 1 && offsets.front() == 0 && offsets.back() == size;
        for (std::size_t r = 0; valid && r < count(); ++r) valid = offsets[r] <= offsets[r + 1];
        if (!valid) fail(count(), " replicas need ", count() + 1, " offsets that rise from 0 to ", size);
    }

    /// A barrier, after which all replicas are known to be in the same call, and to cut their buffers alike.
    collective agree(collective call, const partition& parts) const {
        for (std::size_t r = 1; r <= count(); ++r)
            call.signature = hash_step(call.signature, parts.offset(r));
        sum_bytes(call, {}, add_values<char>);
        return call;
    }

    template <class T>
    void all_gather_parts(const char* name, std::span<T> whole,
                          function_ref<std::size_t(std::size_t)> first_element) const {
        const partition parts{std::as_writable_bytes(whole), sizeof(T), first_element};
        all_gather_bytes(agree({name, type_id<T>}, parts), parts);
    }

    /// A short array takes one message. A long one takes a reduce-scatter and an all-gather, so that each
    /// replica adds only a part of it, as in Rabenseifner's all-reduce.
    template <class T>
    XLOSS_PER_ISA void sum_in_place(const collective& call, std::span<T> elements, adder add) const {
        if (elements.size_bytes() <= max_payload)
            return sum_bytes(call, std::as_writable_bytes(elements), add);
        const auto first_element = [&](std::size_t r) { return elements.size() * r / count(); };
        const partition parts{std::as_writable_bytes(elements), sizeof(T), first_element};
        reduce_scatter_bytes(agree(call, parts), parts, add);
        all_gather_bytes(call, parts);
    }

    topology where_;
    std::size_t local_index_ = 0;
    std::size_t gradient_factor_ = 1;
};

/// Bytes on their way to or from a process.
struct transfer {
    std::size_t host;
    std::span<std::byte> bytes;
};

/// The processes of a strategy, as a communicator with one replica in each. One thread at a time uses it.
class process_group : public communicator {
public:
    /// A personalised all-to-all. The transfers between two processes, or from one to itself, are matched in
    /// their order, and must agree in size.
    virtual void exchange(std::span<const transfer> sends, std::span<const transfer> receives) const {
        for (std::size_t i = 0; i < sends.size(); ++i) copy_bytes(sends[i].bytes, receives[i].bytes.data());
    }

protected:
    constexpr process_group() = default;
    process_group(int rank, int ranks)
        : communicator(topology::uniform(ranks, 1, static_cast<std::size_t>(rank)), 0) {}
    ~process_group() = default;
};

struct single_process final : process_group {};

/// The communicator of one device, and the process group of a strategy that has one process.
inline constexpr single_process single_device{};

}  // namespace xloss::detail
