#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

#include <xloss/call/statistics.hpp>
#include <xloss/torch/call.hpp>

namespace xloss::detail::libtorch {

/// A counted step as a tensor of doubles, which is what an operator can return and take: a tag for the
/// operator, one for the arguments that it was counted with, the divisor, the rows or -1, the two halves of
/// the statistics' fingerprint, and the statistics.
struct step_tensor {
    static constexpr std::size_t header = 6;

    static at::Tensor encode(std::string_view op, const tensor_call& counted, const step_count& step) {
        const std::vector<double>& values = step.statistics.values;
        const std::uint64_t fingerprint = step.statistics.fingerprint;
        at::Tensor tensor = allocate(shape{header + values.size()}, at::kDouble);
        const double first[header] = {tag(op),
                                      tag(counted),
                                      step.found.divisor,
                                      step.found.rows ? static_cast<double>(*step.found.rows) : -1,
                                      static_cast<double>(fingerprint >> 32U),
                                      static_cast<double>(fingerprint & 0xffffffffU)};
        std::ranges::copy(values, std::ranges::copy(first, tensor.mutable_data_ptr<double>()).out);
        return tensor;
    }

    static step_count decode(std::string_view op, const tensor_call& c, const at::Tensor& tensor) {
        check_memory("step", tensor);
        const bool fits = tensor.scalar_type() == at::kDouble && tensor.dim() == 1 &&
                          tensor.is_contiguous() && tensor.numel() >= std::int64_t{header};
        const double* const numbers = fits ? tensor.const_data_ptr<double>() : nullptr;
        if (!fits || numbers[0] != tag(op))
            fail("step is not what this operator's _count returned. Each loss counts its own step");
        if (numbers[1] != tag(c)) {
            fail(
                "step was counted with other arguments. Give _count the same mask, offsets and ignore_label "
                "as the calls, and their weight and class_weight if the loss divides by its weights");
        }
        const auto whole = [&](std::size_t i) { return static_cast<std::uint64_t>(numbers[i]); };
        step_count step{{numbers[2]},
                        {whole(4) << 32U | whole(5), {numbers + header, numbers + tensor.numel()}}};
        if (numbers[3] >= 0) step.found.rows = whole(3);
        return step;
    }

private:
    /// A hash, cut to what a double holds.
    static double tag(std::uint64_t hash) { return static_cast<double>(hash >> 11U); }
    static double tag(std::string_view op) { return tag(std::hash<std::string_view>{}(op)); }

    /// Of what decides which rows count, and how much.
    static double tag(const tensor_call& c) {
        std::uint64_t roles = 0;
        for (const named_tensor& each : c.given.all) {
            const bool weighs = each.is == role::weight || each.is == role::class_weight;
            if (each.is != role::input && (!weighs || c.by == divisor::weight))
                roles |= 1U << static_cast<unsigned>(each.is);
        }
        const std::uint64_t hash = hash_step(1, roles);
        return tag(c.ignore_label ? hash_step(hash, static_cast<std::uint64_t>(*c.ignore_label)) : hash);
    }
};

}  // namespace xloss::detail::libtorch
