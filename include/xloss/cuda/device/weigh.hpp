#pragma once

#include <cfloat>
#include <cstdint>

#include <xloss/cuda/device/operands.hpp>
#include <xloss/cuda/device/result.hpp>

// From masks, labels and weights to one checked weight a row, and the kernel that counts a divisor.

namespace xloss::detail::gpu {

XLOSS_DEVICE bool is_weight(float w) { return w >= 0 && w <= FLT_MAX; }

/// The arguments that have one number a row. `load` is apart from `weigh`, so that other work hides its
/// latency.
template <class Operands>
class row_arguments {
public:
    bool live;     ///< neither masked, ignored nor beyond the last row
    float weight;  ///< 0 also for a row with an error; unless it is 0, each label names a class

    XLOSS_DEVICE void load(const Operands& call, unsigned row) {
        live = row < call.end;
        weight = 1;
        call.each_port([&]<int Input, class Port>(index<Input>, const Port& input) {
            if constexpr (Port::is_label) {
                labels_[Input] = live ? static_cast<std::int64_t>(*input.values[row]) : 0;
            } else if constexpr (!Port::per_element) {
                numbers_[Input] = live ? widen(*input.values[row]) : 0;
            }
        });
        if constexpr (decltype(call.weights)::given) weight = live ? widen(call.weights.of_row(row)) : 0;
        if constexpr (decltype(call.mask)::given) live = live && call.mask.of_row(row) != 0;
    }

    /// A label, or another input that has one number a row.
    template <int Input>
    XLOSS_DEVICE float number() const {
        if constexpr (Operands::template port_at<Input>::is_label) {
            return static_cast<float>(static_cast<int>(labels_[Input]));
        } else {
            return numbers_[Input];
        }
    }

    /// Applies the ignored label and the class weights, and calls `report(error)` for a bad label or weight.
    template <class Report>
    XLOSS_DEVICE void weigh(const Operands& call, unsigned row, Report report) {
        using cause = input_error::cause;
        call.each_port([&]<int Input, class Port>(index<Input>, const Port& /*input*/) {
            if constexpr (Port::is_label) live &= !call.ignores || labels_[Input] != call.ignored_label;
        });
        const auto refuse = [&](cause what, unsigned input, std::uint64_t bits) {
            report(input_error{what, input, row, bits});
            weight = 0;
        };
        weight = live ? weight : 0;
        if (!is_weight(weight)) refuse(cause::weight, 0, __float_as_uint(weight));
        call.each_port([&]<int Input, class Port>(index<Input>, const Port& /*input*/) {
            if constexpr (Port::is_label) {
                const auto code = static_cast<std::uint64_t>(labels_[Input]);
                if (weight != 0 && code >= call.classes) refuse(cause::label, Input, code);
                if constexpr (decltype(call.class_weights)::given) {
                    if (weight != 0) weight *= widen(*call.class_weights[static_cast<unsigned>(code)]);
                    if (!is_weight(weight)) refuse(cause::product, 0, __float_as_uint(weight));
                }
            }
        });
    }

private:
    std::int64_t labels_[Operands::input_count];
    float numbers_[Operands::input_count];
};

/// Checks every class weight, in a grid-stride loop.
template <class Operands>
XLOSS_DEVICE void check_class_weights([[maybe_unused]] const Operands& call,
                                      [[maybe_unused]] const block_result& result) {
    if constexpr (decltype(call.class_weights)::given) {
        if (call.begin == call.end) return;
        const unsigned block = blockIdx.y * gridDim.x + blockIdx.x,
                       threads = gridDim.y * gridDim.x * blockDim.x;
        for (unsigned i = block * blockDim.x + threadIdx.x; i < call.classes; i += threads) {
            const float w = widen(*call.class_weights[i]);
            if (!is_weight(w)) result.report({input_error::cause::class_weight, 0, i, __float_as_uint(w)});
        }
    }
}

/// Adds up the rows' weights, or counts the live rows. It leaves errors for the loss's kernel to report.
template <class Operands>
__global__ void count_rows(const __grid_constant__ Operands call, bool by_weight, result_buffer* buffer) {
    block_result total(*buffer);
    for (unsigned first = call.begin + blockIdx.x * blockDim.x; first < call.end;
         first += gridDim.x * blockDim.x) {
        row_arguments<Operands> row;
        row.load(call, first + threadIdx.x);
        row.weigh(call, first + threadIdx.x, [](const input_error&) {});
        total.add_each(by_weight ? row.weight : row.live ? 1.0f : 0.0f);
    }
    total.commit();
}

}  // namespace xloss::detail::gpu
