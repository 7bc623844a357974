#pragma once

#include <cfloat>
#include <cstdint>

#include <xloss/cuda/job.hpp>

// From masks, labels and weights to one checked weight a row.

namespace xloss::detail::gpu {

XLOSS_DEVICE bool is_weight(float w) { return w >= 0 && w <= FLT_MAX; }

/// All that a row has one of. Its loads and their first use are apart, so that other work can come between.
template <class Job>
class row_head {
public:
    bool marked;   ///< neither masked, ignored nor beyond the last
    float weight;  ///< 0 also for a faulty row; unless it is 0, each label names a class

    XLOSS_DEVICE void load(const Job& call, unsigned row) {
        marked = row < call.end;
        weight = 1;
        call.each_port([&]<int Input, class Port>(index<Input>, const Port& input) {
            if constexpr (Port::is_label) {
                labels_[Input] = marked ? static_cast<std::int64_t>(*input.values[row]) : 0;
            } else if constexpr (!Port::per_element) {
                numbers_[Input] = marked ? widen(*input.values[row]) : 0;
            }
        });
        if constexpr (decltype(call.weights)::given) weight = marked ? widen(call.weights.serving(row)) : 0;
        if constexpr (decltype(call.marks)::given) marked = marked && call.marks.serving(row) != 0;
    }

    /// A label, or another input that has one number a row.
    template <int Input>
    XLOSS_DEVICE float number() const {
        if constexpr (Job::template port_at<Input>::is_label) {
            return static_cast<float>(static_cast<int>(labels_[Input]));
        } else {
            return numbers_[Input];
        }
    }

    /// Settles `marked` and `weight`, and calls `report(fault)` if a label or a weight is bad.
    template <class Report>
    XLOSS_DEVICE void weigh(const Job& call, unsigned row, Report report) {
        call.each_port([&]<int Input, class Port>(index<Input>, const Port& /*input*/) {
            if constexpr (Port::is_label) marked &= !call.ignores || labels_[Input] != call.ignored_label;
        });
        const auto refuse = [&](fault::cause what, unsigned input, std::uint64_t bits) {
            report(fault{what, input, row, bits});
            weight = 0;
        };
        weight = marked ? weight : 0;
        if (!is_weight(weight)) refuse(fault::cause::weight, 0, __float_as_uint(weight));
        call.each_port([&]<int Input, class Port>(index<Input>, const Port& /*input*/) {
            if constexpr (Port::is_label) {
                const auto code = static_cast<std::uint64_t>(labels_[Input]);
                if (weight != 0 && code >= call.classes) refuse(fault::cause::label, Input, code);
                if constexpr (decltype(call.class_weights)::given) {
                    if (weight != 0) weight *= widen(*call.class_weights[static_cast<unsigned>(code)]);
                    if (!is_weight(weight)) refuse(fault::cause::product, 0, __float_as_uint(weight));
                }
            }
        });
    }

private:
    std::int64_t labels_[Job::input_count];
    float numbers_[Job::input_count];
};

/// Checks every class weight, with the threads of the whole grid.
template <class Job>
XLOSS_DEVICE void check_class_weights([[maybe_unused]] const Job& call,
                                      [[maybe_unused]] const entry& report) {
    if constexpr (decltype(call.class_weights)::given) {
        if (call.begin == call.end) return;
        const unsigned block = blockIdx.y * gridDim.x + blockIdx.x,
                       threads = gridDim.y * gridDim.x * blockDim.x;
        for (unsigned i = block * blockDim.x + threadIdx.x; i < call.classes; i += threads) {
            const float w = widen(*call.class_weights[i]);
            if (!is_weight(w)) report->report({fault::cause::class_weight, 0, i, __float_as_uint(w)});
        }
    }
}

/// Adds up the weights of a job's rows, or counts those that are marked. The loss's kernel reports the
/// faults.
template <class Job>
__global__ void count_rows(const __grid_constant__ Job call, bool by_weight, ledger* book) {
    entry total(*book);
    for (unsigned first = call.begin + blockIdx.x * blockDim.x; first < call.end;
         first += gridDim.x * blockDim.x) {
        row_head<Job> head;
        head.load(call, first + threadIdx.x);
        head.weigh(call, first + threadIdx.x, [](const fault&) {});
        total.add_each(by_weight ? head.weight : head.marked ? 1.0f : 0.0f);
    }
    total.close();
}

}  // namespace xloss::detail::gpu
