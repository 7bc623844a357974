#pragma once

#include <cfloat>
#include <cstddef>
#include <cstdint>

#include <xloss/cuda/device/result.hpp>
#include <xloss/cuda/device/strided.hpp>

// From masks, labels and weights to one checked weight a row, and the kernel that counts a divisor.

namespace xloss::detail::gpu {

/// All that decides how much a row counts, but for its labels.
struct weight_rules {
    strided weights, mask, class_weights;
    std::int64_t ignored_label = 0;
    std::size_t classes = 0;
    bool ignores = false;
    bool takes_any_weight = false;
    bool reads_weightless = false;  ///< whether a live row of weight 0 needs a valid label
    bool are_groups = false;        ///< whether its rows stand for groups

    XLOSS_DEVICE bool is_weight(float w) const { return takes_any_weight || (w >= 0 && w <= FLT_MAX); }
};

template <int Labels>
struct row_rules : weight_rules {
    strided labels[Labels + 1];
};

/// One row's weight. `load` is apart from `weigh`, so that other work hides its latency.
template <int Labels>
class row_weight {
public:
    bool live;     ///< neither masked, ignored, wrong nor beyond the last row
    float weight;  ///< unless it is 0, the row is live and each label names a class

    XLOSS_DEVICE void load(const row_rules<Labels>& rules, unsigned row, bool exists) {
#pragma unroll
        for (int k = 0; k < Labels; ++k) labels_[k] = exists ? rules.labels[k].bits(row) : 0;
        weight_ = exists && rules.weights.is_given() ? rules.weights.bits(row) : 0;
        live = exists && (!rules.mask.is_given() || rules.mask.bits(row) != 0);
    }

    /// Applies the ignored label and the class weights, and calls `report(error)` for a bad label or weight.
    template <class Report>
    XLOSS_DEVICE void weigh(const row_rules<Labels>& rules, unsigned row, Report report) {
        using cause = input_error::cause;
        const auto refuse = [&](cause what, unsigned input, std::uint64_t bits) {
            report(input_error{what, rules.are_groups, input, row, bits});
            live = false;
            weight = 0;
        };
#pragma unroll
        for (int k = 0; k < Labels; ++k) {
            const std::int64_t code = rules.labels[k].format.to_integer(labels_[k]);
            live &= !rules.ignores || code != rules.ignored_label;
            labels_[k] = static_cast<std::uint64_t>(code);
        }
        weight = !live ? 0 : rules.weights.is_given() ? rules.weights.format.to_float(weight_) : 1;
        if (!rules.is_weight(weight)) refuse(cause::weight, 0, __float_as_uint(weight));
#pragma unroll
        for (int k = 0; k < Labels; ++k) {
            if ((rules.reads_weightless ? live : weight != 0) && labels_[k] >= rules.classes)
                refuse(cause::label, rules.labels[k].input, labels_[k]);
        }
        if (Labels == 1 && rules.class_weights.is_given() && weight != 0) {
            weight *= rules.class_weights.read(static_cast<unsigned>(labels_[0]));
            if (!rules.is_weight(weight)) refuse(cause::product, 0, __float_as_uint(weight));
        }
    }

    XLOSS_DEVICE float label(int k) const { return static_cast<float>(static_cast<int>(labels_[k])); }

private:
    std::uint64_t labels_[Labels + 1];
    std::uint64_t weight_;
};

/// Checks every class weight, in a grid-stride loop.
XLOSS_DEVICE void check_class_weights(const weight_rules& rules, const block_result& result) {
    if (!rules.class_weights.is_given()) return;
    const unsigned block = blockIdx.y * gridDim.x + blockIdx.x, threads = gridDim.y * gridDim.x * blockDim.x;
    for (unsigned i = block * blockDim.x + threadIdx.x; i < rules.classes; i += threads) {
        const float w = rules.class_weights.read(i);
        if (!rules.is_weight(w))
            result.report({input_error::cause::class_weight, false, 0, i, __float_as_uint(w)});
    }
}

/// What weighing the rows [begin, end) leaves behind.
struct weighing {
    enum class total : std::uint8_t { nothing, live_rows, weights };

    unsigned begin, end;
    total adds;
    result_target result;
    float *live = nullptr, *weights = nullptr;  ///< a number for each row from `begin` on, if they are given
};

template <int Labels>
__global__ void weigh_rows(const __grid_constant__ row_rules<Labels> rules, const weighing job) {
    block_result total(job.result);
    check_class_weights(rules, total);
    for (unsigned first = job.begin + blockIdx.x * blockDim.x; first < job.end;
         first += gridDim.x * blockDim.x) {
        const unsigned number = first + threadIdx.x;
        row_weight<Labels> row;
        row.load(rules, number, number < job.end);
        row.weigh(rules, number, [&](const input_error& error) { total.report(error); });
        const float live = row.live ? 1.0f : 0.0f;
        if (job.adds != weighing::total::nothing)
            total.add_each(job.adds == weighing::total::weights ? row.weight : live);
        if (job.live == nullptr || number >= job.end) continue;
        job.live[number - job.begin] = live;
        job.weights[number - job.begin] = row.weight == 0 ? 0 : row.weight;  // never -0, so it is a mask too
    }
    total.commit();
}

}  // namespace xloss::detail::gpu
