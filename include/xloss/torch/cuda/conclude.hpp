#pragma once

#include <cmath>
#include <cstddef>

#include <xloss/torch/cuda/mailbox.hpp>

// The tasks that end a call on CUDA tensors. They do on the device what a future's `get` does on the host.

namespace xloss::detail::gpu {

/// A call whose kernels have run.
struct finished_call {
    call_record record;
    const call_results* found;
    const double* step;  ///< null unless it has one on the device
    double least_divisor, most_divisor;
    mailbox* errors;

    XLOSS_DEVICE const binned_accumulator& result() const { return found->result.latest(); }

    XLOSS_DEVICE bool has_failed() const {
        const double by = result().reported_divisor();
        bool failed = result().has_error() || found->count.latest().has_error();
        failed |= by != 0 && !(by >= least_divisor && by <= most_divisor);
        for (std::size_t i = 0; i < call_record::header; ++i)
            failed |= step != nullptr && libtorch::step_tensor::differs(step, record.step, i);
        return failed;
    }

    XLOSS_DEVICE void report(bool divisors_differ = false) const {
        errors->post(record, *found, step, divisors_differ);
    }
};

/// Under `NONE`, an error makes every value NaN.
struct conclude_examples {
    finished_call call;
    float* values;
    std::size_t count;

    XLOSS_DEVICE void operator()(std::size_t i) const {
        if (!call.has_failed()) return;
        if (i == 0) call.report();
        if (i < count) values[i] = NAN;
    }
};

/// Copies a rank's result for the ranks to add up. An error travels as a NaN.
struct offer_result {
    finished_call call;
    binned_accumulator* to;

    XLOSS_DEVICE void operator()(std::size_t /*i*/) const {
        *to = call.result();
        if (call.has_failed()) to->maxima[binned_accumulator::nan] = 1;
    }
};

struct conclude_value {
    finished_call call;
    const binned_accumulator* joined;  ///< the sum of the ranks' results, if there are several
    word ranks;
    float* value;
    double* step;  ///< unless null, it becomes a step with this call's divisor

    XLOSS_DEVICE void operator()(std::size_t /*i*/) const {
        const binned_accumulator &own = call.result(), &all = joined != nullptr ? *joined : own;
        constexpr auto divisor = binned_accumulator::divisor;
        const bool divisors_differ = all.maxima[divisor] != ranks * own.maxima[divisor];
        const bool failed = divisors_differ || call.has_failed();
        if (failed) call.report(divisors_differ);
        const double by = own.reported_divisor(), sum = all.value();
        // Under a divisor of 0 no row adds anything, so a NaN is another rank's error.
        *value = failed ? NAN : static_cast<float>(by == 0 ? sum : sum / by);
        for (std::size_t i = 0; i < call_record::header && step != nullptr; ++i)
            step[i] = i == libtorch::step_tensor::divisor_place ? by : 0;
    }
};

}  // namespace xloss::detail::gpu
