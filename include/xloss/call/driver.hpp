#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>

#include <xloss/batch/shard.hpp>
#include <xloss/call/call.hpp>
#include <xloss/call/errors.hpp>
#include <xloss/call/geometry.hpp>
#include <xloss/support/float_environment.hpp>

// The driver runs the description of a call on a back end. It checks the arrays, each replica counts its
// rows, they agree on the divisor, and each runs the kernel.

namespace xloss::detail::XLOSS_ISA {

/// The rows [begin, end) of a batch.
struct row_range {
    std::size_t begin, end;

    std::size_t size() const { return end - begin; }
};

/// Whether an integer type has this value. The 64-bit ones are taken modulo 2^64.
inline bool has_value(dtype integer, std::int64_t value) {
    const std::size_t bits = 8 * size_of(integer);
    if (bits == 64) return true;
    const std::int64_t span = std::int64_t{1} << bits, least = is_signed_integer(integer) ? -span / 2 : 0;
    return value >= least && value < least + span;
}

/// A call whose shapes have been checked.
struct checked_call : geometry {
    const call& described;
    dtype precision;
    const array_argument *weight = nullptr, *mask = nullptr, *class_weight = nullptr, *out = nullptr;
    std::size_t labels = 0;
    std::size_t unpadded_rows;
    bool masks;  ///< whether some rows may be masked, ignored or padding

    checked_call(const call& c, const signature& formula, dtype computed_in)
        : geometry(measure(c.arrays, formula, c.example_axes, computed_in)),
          described(c),
          precision(computed_in),
          unpadded_rows(c.padding_begins < leading[0] ? c.padding_begins * rows_per_entry() : rows),
          masks(c.padding_begins < leading[0]) {
        if (c.global_batch.value_or(0) < 0)
            fail("global_batch is ", *c.global_batch, ", but a number of rows cannot be negative");
        check_grad_scale(c.grad_scale, real_range(precision));
        check_overlaps(c.arrays);
        if (c.where.replica != nullptr && !c.where.shared) replica = c.where.replica->index();
    }

    bool weights() const { return weight != nullptr || class_weight != nullptr; }

    bool ignores(const array_argument& a) const {
        return a.is_label() && described.ignore_label && has_value(a.type, *described.ignore_label);
    }

    /// Whether the divisor is the number of rows, whatever the arrays hold.
    bool rows_count_once() const { return !masks && (described.by != divisor::weight || !weights()); }

    row_range rows_of(const split& part) const {
        return {part.begin() * rows_per_entry(), part.end() * rows_per_entry()};
    }

    /// Finds an array's rows, and notes what it is to the call. One on a device is never copied.
    void bind(array_argument& a, bool on_device = false) {
        // [N] may stand for [N, 1], and so have fewer axes than count the rows.
        const std::size_t axes = std::min(a.shape().rank(), leading.rank());
        if (on_device && !a.rows_in_place(axes)) {
            fail(a,
                 " has gaps within its rows, or rows that are unevenly spaced. A GPU reads arrays in place: "
                 "copy it first");
        }
        a.rows = a.rows_or_copy(axes);
        if (extent_of(a) == extent::prefix && axes != leading.rank() && rows != 0)
            a.repeat = rows / a.shape().count();

        if (a.is == role::weight) weight = &a;
        if (a.is == role::mask) mask = &a;
        if (a.is == role::class_weight) class_weight = &a;
        if (a.is == role::out) out = &a;
        labels += a.is_label();
        masks |= a.is == role::mask || ignores(a);
    }
};

/// How a kernel scales its gradients.
struct scaling {
    std::optional<double> divisor;  ///< none if the back end is to count it
    double multiplier;              ///< over the divisor, if there is one
};

/// Where a formula's kernels run. Replicas may work on different rows at once.
class back_end {
public:
    dtype precision;

    /// Whether its arrays lie on a device. The host then reads no element and waits for nothing, so a divisor
    /// that depends on them is the back end's to count, and the sum comes later.
    bool on_device;

    /// Comes first, and once. The call outlives the others.
    virtual void bind(const checked_call& batch) = 0;

    /// Checks the labels and weights of these rows, and counts them for the divisor.
    virtual row_count count(row_range rows) const = 0;

    /// Runs the kernel on rows that `count` has seen. Their values go to `out` if the call has it, and to
    /// `sum` otherwise.
    virtual void run(const communicator& replica, row_range rows, const scaling& by,
                     exact_accumulator& sum) const = 0;

protected:
    back_end(dtype computed_in, bool device) : precision(computed_in), on_device(device) {}
    ~back_end() = default;
};

/// The divisor, if no replica need count it.
inline std::optional<normaliser> known_normaliser(const checked_call& batch) {
    const call& c = batch.described;
    if (c.where.step != nullptr) return *c.where.step;
    if (c.by == divisor::one) return normaliser{};
    if (c.global_batch) return normaliser{static_cast<double>(*c.global_batch)};
    if (!batch.rows_count_once()) return std::nullopt;

    // The number of rows settles it. A plan knows that if each entry is one row: sequences may be longer in
    // another call. A strategy knows it if it holds the whole step.
    std::optional<std::size_t> entries = batch.leading.rank() == 1 ? c.planned : std::nullopt;
    const std::size_t mine = batch.leading[0];
    if (c.where.strategy != nullptr && c.where.strategy->hosts() == 1 && c.planned.value_or(mine) == mine)
        entries = mine;
    if (!entries) return std::nullopt;
    const std::size_t rows = *entries * batch.rows_per_entry();
    return normaliser{static_cast<double>(rows), 0, rows};
}

/// A collective: the divisor from what each replica has counted.
inline normaliser agree(const call& c, const communicator& replica, const row_count& local) {
    const row_count all = replica.sum(local);
    if (c.planned && all.entries < *c.planned) {
        fail<std::logic_error>("this call covers ", all.entries, " of the ", *c.planned,
                               " entries of its step, whose masks, weights or lengths bear on the divisor. "
                               "Write step = loss.count(replica, ...) over all the micro-batches");
    }
    return normaliser::of(all);
}

/// Fills in one replica's `result`, which is empty, from the entries `mine` along the first axis.
inline void run_replica(const checked_call& batch, const back_end& kernels, const communicator& replica,
                        const split& mine, share& result) {
    const call& c = batch.described;
    const row_range rows = batch.rows_of(mine);
    row_count local = kernels.count(rows);
    local.entries = mine.size();

    const std::optional<normaliser> known = known_normaliser(batch);
    const bool deferred = !known && kernels.on_device && !batch.rows_count_once();
    const normaliser step = known      ? *known
                            : deferred ? normaliser{.count = next_count_id()}
                                       : agree(c, replica, local);
    result.set(step);
    result.part().rows = local.rows;
    result.part().counted = batch.rows_count_once() ? static_cast<double>(local.rows) : local.counted.value();

    scaling by{std::nullopt, c.grad_scale * replica.gradient_factor()};
    if (!deferred)
        by = {step.divisor, gradient_multiplier(by.multiplier, step.divisor, real_range(batch.precision))};
    kernels.run(replica, rows, by, result.part().sum);
}

/// Runs a call, and sets its result. That of a strategy holds all its replicas' rows.
[[gnu::noinline]] inline void drive(call& c, const signature& formula, back_end& kernels) {
    const default_environment environment;
    checked_call batch(c, formula, kernels.precision);
    for (array_argument& a : c.arrays) batch.bind(a, kernels.on_device);
    std::optional<array_argument> values;
    if (c.make_values) {
        values.emplace(typed_name{key_name<key::out>, batch.precision}, c.make_values(batch.leading),
                       row_major(batch.leading), size_of(batch.precision));
        batch.bind(*values);
    }
    kernels.bind(batch);

    const std::size_t entries = batch.leading[0];
    if (c.where.strategy == nullptr) {
        const communicator& replica = c.where.peers();
        const split mine =
            c.where.shared ? split(entries, replica.index(), replica.count()) : split(entries, 0, 1);
        run_replica(batch, kernels, replica, mine, c.result);
    } else {
        c.where.run(*c.where.strategy, [&](const communicator& replica) {
            share mine;
            run_replica(batch, kernels, replica, replica.shard(entries), mine);
            mine.part() = replica.sum(mine.part());
            if (replica.index() == replica.first_replica()) c.result = mine;
        });
    }

    for (const array_argument& a : c.arrays) {
        if (a.is_output()) a.commit();
    }
    if (c.wants_loss) c.loss = c.result.part().value();
    if (c.running != nullptr) c.running->add(c.result.part());
}

}  // namespace xloss::detail::XLOSS_ISA
