#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <stdexcept>

#include <xloss/call/checked_call.hpp>
#include <xloss/support/float_environment.hpp>

// The driver runs the description of a call on a back end. It checks the arrays, each replica counts its
// rows, they agree on the divisor, and each runs the kernel.

namespace xloss::detail::XLOSS_ISA {

/// How a kernel scales its gradients.
struct scaling {
    std::optional<double> divisor;  ///< none if the back end is to count it
    double multiplier;              ///< over the divisor, if there is one
};

/// Where a formula's kernels run. Replicas may work on different rows at once.
class back_end {
public:
    dtype precision;

    /// Whether the hosts of several devices should not meet, so that it counts even a plain number of rows.
    bool avoids_host_collectives = false;

    /// Whether a divisor that is not known beforehand is its own to count.
    bool counts_later(const checked_call& batch) const {
        return batch.described.on_device && batch.described.by != divisor::one &&
               (avoids_host_collectives || !batch.rows_count_once());
    }

    /// Comes first, and once. The call outlives the others.
    virtual void bind(const checked_call& batch) = 0;

    /// Checks the labels and weights of these rows, and counts them for the divisor.
    virtual row_count count(row_range rows) const = 0;

    /// Runs the kernel on rows that `count` has seen. Their values go to `out` if the call has it, and to
    /// `sum` otherwise.
    virtual void run(const communicator& replica, row_range rows, const scaling& by,
                     exact_accumulator& sum) const = 0;

protected:
    explicit back_end(dtype computed_in) : precision(computed_in) {}
    ~back_end() = default;
};

/// The divisor, if no replica need count it.
inline std::optional<normaliser> known_normaliser(const checked_call& batch) {
    const call& c = batch.described;
    if (c.where.step != nullptr) return *c.where.step;
    // Statistics need the whole step, and only counting it shows whether the call has that.
    if (batch.formula.whole.reduces_batch) return std::nullopt;
    if (c.by == divisor::one) return normaliser{};
    if (c.global_batch) return normaliser{static_cast<double>(*c.global_batch)};
    if (!batch.rows_count_once()) return std::nullopt;

    // The number of rows settles it. A strategy knows that if it holds the whole step. A plan knows it if
    // each entry is one row: sequences may be longer in another call.
    const auto of_rows = [](std::size_t rows) { return normaliser{static_cast<double>(rows), 0, rows}; };
    if (c.where.strategy != nullptr && c.where.strategy->hosts() == 1 &&
        c.planned.value_or(batch.groups) == batch.groups)
        return of_rows(batch.rows);
    if (c.planned && batch.leading.rank() == 1 && batch.offsets == nullptr) return of_rows(*c.planned);
    return std::nullopt;
}

/// The divisor from what all replicas have counted.
inline normaliser counted_normaliser(const call& c, const row_count& all) {
    if (c.planned && all.groups < *c.planned) {
        fail<std::logic_error>(
            "this call covers ", all.groups, " of the ", *c.planned,
            " entries of its step, whose masks, weights or lengths bear on the divisor, or whose "
            "statistics the formula needs. Write step = loss.count(replica, ...) over all the micro-batches");
    }
    if (all.gradients_differ) {
        fail<std::logic_error>(
            "the replicas ask for different gradients of a formula with a batch_ reduction. A row's gradient "
            "depends on the other replicas' rows, so each must ask for the same ones");
    }
    return normaliser::of(all, c.by);
}

/// Fills in one replica's `result`, which is empty, from its rows.
inline void run_replica(const checked_call& batch, const back_end& kernels, const communicator& replica,
                        row_range rows, share& result) {
    const call& c = batch.described;
    row_count local = c.signed_weights ? row_count{} : kernels.count(rows);
    local.groups = rows.groups();
    if (batch.formula.whole.reduces_batch) {
        for (const array_argument& a : c.arrays) local.gradients += a.is_gradient() ? a.input : 0;
    }

    std::optional<normaliser> step = known_normaliser(batch);
    const bool deferred = !step && kernels.counts_later(batch);
    if (!step && !deferred && kernels.avoids_host_collectives) step = normaliser{};
    // Otherwise the hosts compare the gradients that they ask for, where those bear on the statistics.
    if (!step && (!deferred || (batch.formula.whole.reduces_batch && !kernels.avoids_host_collectives)))
        step = &replica == &single_device ? counted_normaliser(c, local)
                                          : counted_normaliser(c, replica.sum(local));
    if (deferred) step = {.count = next_count_id()};
    result.set(*step);
    result.part().rows = local.rows;
    result.part().counted = local.total();

    scaling by{std::nullopt, c.grad_scale * replica.gradient_factor()};
    if (!deferred)
        by = {step->divisor, gradient_multiplier(by.multiplier, step->divisor, real_range(batch.precision))};
    kernels.run(replica, rows, by, result.part().sum);
}

/// Has the front end make an array for the examples' values, which is then the call's `out`.
[[gnu::cold, gnu::noinline]] inline std::unique_ptr<array_argument> bind_values(checked_call& batch) {
    const shape examples = batch.formula.per_group() ? shape{batch.groups} : batch.leading;
    auto values = std::make_unique<array_argument>(typed_name{key_name<key::out>, batch.precision},
                                                   batch.described.make_values(examples), row_major(examples),
                                                   size_of(batch.precision));
    batch.bind(*values);
    return values;
}

/// Runs a call, and sets its result. That of a strategy holds all its replicas' rows.
[[gnu::noinline]] inline void drive(call& c, const signature& formula, back_end& kernels) {
    const default_environment environment;
    checked_call batch(c, formula, kernels.precision);
    for (array_argument& a : c.arrays) batch.bind(a);
    std::unique_ptr<array_argument> values;
    if (c.make_values) values = bind_values(batch);
    kernels.bind(batch);

    if (c.where.strategy == nullptr) {
        const communicator& replica = c.where.peers();
        const row_range mine =
            c.where.shared ? batch.part(replica.index(), replica.count()) : batch.part(0, 1);
        run_replica(batch, kernels, replica, mine, c.result);
    } else {
        c.where.run(*c.where.strategy, [&](const communicator& replica) {
            share mine;
            run_replica(batch, kernels, replica, batch.part(replica.local_index(), replica.local_count()),
                        mine);
            mine.part() = replica.sum(mine.part());
            if (replica.index() == replica.first_replica()) c.result = mine;
        });
    }

    if (c.wants_loss) c.loss = c.result.part().value();
    if (c.running != nullptr) c.running->add(c.result.part());
}

}  // namespace xloss::detail::XLOSS_ISA
