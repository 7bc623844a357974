#pragma once

#include <algorithm>
#include <cstddef>

#include <xloss/call/driver.hpp>
#include <xloss/cuda/report.hpp>
#include <xloss/cuda/sweeps.hpp>

// The driver's back end for GPUs. It only enqueues.

namespace xloss::detail::gpu {

/// Rows and columns are numbered in 32 bits, with room to step past the last.
inline constexpr std::size_t max_extent = std::size_t{1} << 31U;

/// Throws unless a GPU can take a call's arrays.
inline void check_arrays(const checked_call& batch) {
    if (std::max({batch.rows, batch.width, batch.groups}) > max_extent) {
        fail("a call on a GPU takes at most ", max_extent, " rows or columns, and this has ",
             std::max(batch.rows, batch.groups), " rows of ", batch.width);
    }
    for (const array_argument& a : batch.described.arrays) {
        if (has_three_strides(a.rows)) continue;
        fail(a,
             " needs more than three strides. A GPU reads arrays in place, with evenly spaced columns and "
             "evenly spaced runs of rows: copy it first");
    }
    const execution_context& where = batch.described.where;
    const std::size_t parts = where.strategy != nullptr ? where.strategy->replicas()
                              : where.shared            ? where.peers().count()
                                                        : 1;
    if (batch.offsets != nullptr && parts > 1)
        fail(
            "the host cannot shard packed rows whose offsets lie on a device. Call the loss on each "
            "replica's own");
}

inline error_context context_of(const checked_call& batch) {
    const call& c = batch.described;
    error_context context{batch, batch.formula.inputs, 0, c.grad_scale * c.where.peers().gradient_factor()};
    for (std::size_t i = 0; const parameter_name& input : batch.formula.inputs) {
        const bool is_unsigned = input.is_label() && batch.find(input, false)->type == dtype::u64;
        context.unsigned_labels |= std::uint64_t{is_unsigned} << i++;
    }
    return context;
}

/// The examples that the host can count, which is all of them.
inline row_count count_all(const checked_call& batch, row_range rows) {
    const std::size_t examples = batch.formula.per_group() ? rows.groups() : rows.size();
    return {.rows = examples, .examples = examples};
}

class device_back_end : public back_end {
public:
    /// Whether the host will read a share of the call, and not only its value.
    bool returns_share = false;

    pending_share enqueue(call& c) {
        c.on_device = true;
        drive(c, kernels_.formula, *this);
        pending_.known = c.result;
        return pending_;
    }

    void bind(const checked_call& batch) override {
        check_arrays(batch);
        batch_ = &batch;
        const bool is_known = known_normaliser(batch).has_value();
        if (batch.described.planned && !is_known && (counts_later(batch) || avoids_host_collectives)) {
            fail<std::logic_error>(
                "on a GPU, planned cannot tell this divisor or these statistics without waiting. Write step "
                "= "
                "loss.count(...) over all the micro-batches");
        }
        // A share says how much its own rows count, even if its divisor is known.
        const bool counts = (returns_share && !batch.rows_count_once()) || (counts_later(batch) && !is_known);
        pending_ = {context_of(batch), {}, batch.described.by, counts || !is_fused(kernels_, batch)};
    }

    row_count count(row_range rows) const override { return count_all(*batch_, rows); }

protected:
    device_back_end(const device_kernels& kernels, const double* numbers)
        : back_end(dtype::f32), kernels_(kernels), numbers_(numbers) {}
    ~device_back_end() = default;

    const checked_call& batch() const { return *batch_; }

    call_phases phases_of(const checked_call& batch) const { return {kernels_.shared, batch, numbers_}; }

    void run_on(const device_stream& on, const communicator& replica, row_range rows,
                const scaling& by) const {
        device_runner runner(kernels_, *batch_, numbers_, replica, rows, on);
        if (pending_.is_weighed) runner.weigh();

        divisor_source source{
            .grad_scale = pending_.multiplier, .stored = on.divisor, .upstream = on.upstream};
        if (by.divisor) {
            source.known = *by.divisor;
            source.known_scale = static_cast<float>(by.multiplier);
        } else if (replica.count() == 1) {
            source.counted = &on.results->count;
        } else {
            source.counted = &on.results->total;
            on.all_reduce(replica, words_of(on.results->count.halves), combine::sum,
                          words_of(on.results->total.halves).data());
        }
        runner.run(source);
    }

private:
    const device_kernels& kernels_;
    const double* numbers_;
    const checked_call* batch_ = nullptr;
    pending_share pending_;
};

}  // namespace xloss::detail::gpu
