#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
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
    static constexpr std::size_t header = 6, divisor_place = 2, rows_place = 3;

    /// The header that a call needs. It has 0 where any number will do, as for a `fingerprint` of 0, and
    /// the fewest `rows` that will.
    static std::array<double, header> expected(std::string_view op, const tensor_call& c,
                                               std::uint64_t fingerprint = 0, std::size_t rows = 0) {
        return {tag(op),
                tag(c),
                0,
                static_cast<double>(rows),
                static_cast<double>(fingerprint >> 32U),
                static_cast<double>(fingerprint & 0xffffffffU)};
    }

    static at::Tensor encode(std::string_view op, const tensor_call& counted, const step_count& step) {
        const std::vector<double>& values = step.statistics.values;
        at::Tensor tensor = allocate(shape{header + values.size()}, at::kDouble);
        std::array first = expected(op, counted, step.statistics.fingerprint);
        first[divisor_place] = step.found.divisor;
        first[rows_place] = step.found.rows ? static_cast<double>(*step.found.rows) : -1;
        std::ranges::copy(values, std::ranges::copy(first, tensor.mutable_data_ptr<double>()).out);
        return tensor;
    }

    /// Throws unless a tensor could be a step of a call on `device`. It reads no element.
    static void check_form(const at::Tensor& tensor, at::Device device) {
        if (tensor.device() != device)
            fail("step is on the device ", tensor.device(), ", but the call runs on ", device);
        check_plain("step", tensor);
        if (tensor.scalar_type() != at::kDouble || tensor.dim() != 1 || !tensor.is_contiguous() ||
            tensor.numel() < std::int64_t{header})
            fail(of_another_operator);
    }

    /// Whether the header that was `found` fails, in place `i`, to be the one that is `needed`.
    XLOSS_PORTABLE static bool differs(const double* found, const double* needed, std::size_t i) {
        if (i == rows_place) return found[i] >= 0 && found[i] < needed[i];
        return needed[i] != 0 && found[i] != needed[i];
    }

    /// Throws if it does in any place.
    static void check(const double* found, const double* needed) {
        if (differs(found, needed, 0)) fail(of_another_operator);
        if (differs(found, needed, 1)) {
            fail(
                "step was counted with other arguments. Give _count the same mask, offsets and ignore_label "
                "as the calls, and their weight and class_weight if the loss divides by its weights");
        }
        if (differs(found, needed, rows_place)) {
            fail("this call has ", needed[rows_place], " rows, but its step has only ", found[rows_place],
                 ". Give _count every micro-batch of the step");
        }
        if (differs(found, needed, 4) || differs(found, needed, 5)) fail_on_statistics();
    }

    static step_count decode(std::string_view op, const tensor_call& c, const at::Tensor& tensor) {
        check_memory("step", tensor);
        check_form(tensor, at::kCPU);
        const double* const numbers = tensor.const_data_ptr<double>();
        check(numbers, expected(op, c).data());
        const auto whole = [&](std::size_t i) { return static_cast<std::uint64_t>(numbers[i]); };
        step_count step{{numbers[divisor_place]},
                        {whole(4) << 32U | whole(5), {numbers + header, numbers + tensor.numel()}}};
        if (numbers[rows_place] >= 0) step.found.rows = whole(rows_place);
        return step;
    }

private:
    static constexpr const char* of_another_operator =
        "step is not what this operator's _count returned. Each loss counts its own step";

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
