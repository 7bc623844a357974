#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

#include <xloss/call/errors.hpp>
#include <xloss/cuda/stream.hpp>

// From what a call has left on a device to its result, or to its error.

namespace xloss::detail::gpu {

/// What it takes to put a kernel's error into words, after its call has gone. It may be copied as bytes.
struct error_context {
    geometry batch;
    input_names inputs;
    std::uint64_t unsigned_labels = 0;  ///< a bit for each input that holds 64 bits and no sign
    double multiplier = 1;              ///< of the gradients, before the divisor

    /// Throws for the first error that some results hold, or if their divisor is out of range.
    void check(const binned_accumulator& result, const binned_accumulator* count) const {
        const bool count_is_first = count != nullptr && count->has_error_before(result);
        if (const auto error = (count_is_first ? *count : result).first_error()) raise(*error);
        gradient_multiplier(multiplier, result.reported_divisor(), real_range(dtype::f32));
    }

private:
    [[noreturn]] void raise(const input_error& error) const {
        using cause = input_error::cause;
        const row_of row{batch, error.row, error.in_group};
        const float number = std::bit_cast<float>(static_cast<std::uint32_t>(error.bits));
        const dtype label = (unsigned_labels >> error.input & 1U) != 0 ? dtype::u64 : dtype::i64;
        switch (error.what) {
            case cause::offset: fail_offset(static_cast<std::int64_t>(error.bits), error.row, batch.rows);
            case cause::class_weight: fail_class_weight(number, error.row);
            case cause::weight: fail_weight("weight", number, row);
            case cause::product: fail_weight("weight times class_weight", number, row);
            case cause::label: fail_label({inputs[error.input], label}, error.bits, row);
            default: fail_probability(inputs[error.input].name, number, row);
        }
    }
};

/// What the host knows of a call that it has enqueued.
struct pending_share : error_context {
    share known;  ///< lacks the sum, and whatever the device counts
    divisor by = divisor::one;
    bool is_weighed = false;  ///< whether the results' `count` is this call's

    /// The share of the replicas whose `results` these are, which it checks.
    share complete(std::span<const call_results> results) const {
        share whole = known;
        partial_loss& part = whole.part();
        exact_accumulator counted;
        for (const call_results& found : results) {
            const binned_accumulator& result = found.result.latest();
            check(result, is_weighed ? &found.count.latest() : nullptr);
            result.add_to(part.sum);
            found.count.latest().add_to(counted);
            part.least_divisor = part.most_divisor = result.reported_divisor();
        }
        if (is_weighed) part.counted = counted.value();
        if (by == divisor::weight) part.slack = 1e-6;  // the device multiplies weights in float
        return whole;
    }
};

}  // namespace xloss::detail::gpu
