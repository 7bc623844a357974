#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <xloss/call/statistics.hpp>
#include <xloss/torch/tensor.hpp>

namespace xloss::detail::libtorch {

/// A counted step as a tensor of doubles, which is what an operator can return and take: a tag for the kind
/// of divisor, the divisor, the rows or -1, the two halves of the statistics' fingerprint, and the
/// statistics.
struct step_tensor {
    static at::Tensor encode(divisor by, const step_count& step) {
        const std::vector<double>& values = step.statistics.values;
        const std::uint64_t fingerprint = step.statistics.fingerprint;
        at::Tensor tensor = allocate(shape{header + values.size()}, at::kDouble);
        const double first[header] = {
            tag(by), step.found.divisor, step.found.rows ? static_cast<double>(*step.found.rows) : -1,
            static_cast<double>(fingerprint >> 32U), static_cast<double>(fingerprint & 0xffffffffU)};
        std::ranges::copy(values, std::ranges::copy(first, tensor.mutable_data_ptr<double>()).out);
        return tensor;
    }

    static step_count decode(divisor by, const at::Tensor& tensor) {
        check_memory("step", tensor);
        const bool fits = tensor.scalar_type() == at::kDouble && tensor.dim() == 1 &&
                          tensor.is_contiguous() && tensor.numel() >= std::int64_t{header};
        const double* const numbers = fits ? tensor.const_data_ptr<double>() : nullptr;
        if (!fits || numbers[0] != tag(by))
            fail("step is not what this operator's _count returned. Each loss counts its own step");
        const auto whole = [&](std::size_t i) { return static_cast<std::uint64_t>(numbers[i]); };
        step_count step{{numbers[1]},
                        {whole(3) << 32U | whole(4), {numbers + header, numbers + tensor.numel()}}};
        if (numbers[2] >= 0) step.found.rows = whole(2);
        return step;
    }

private:
    static constexpr std::size_t header = 5;

    /// No number that a user would pass by mistake.
    static double tag(divisor by) { return -0x5eed'0000 - static_cast<int>(by); }
};

}  // namespace xloss::detail::libtorch
