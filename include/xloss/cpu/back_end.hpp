#pragma once

#include <cstddef>
#include <type_traits>

#include <xloss/call/driver.hpp>
#include <xloss/cpu/feeder.hpp>

namespace xloss::detail::XLOSS_ISA {

/// The kernel of a formula of one row, for one choice of element types and gradients.
template <class T>
struct row_kernel {
    using real = T;

    const signature& formula;
    const port_type* ports;  ///< by input
    kernel_function<T> kernel;

    /// Checks the labels and weights of some rows, and counts them. It reads them as `Counted`.
    template <class Counted>
    static row_count count(const checked_call& batch, const converter<Counted>& convert, row_range rows) {
        return row_weights<Counted>(batch, convert).count(rows);
    }

    void run(const checked_call& batch, const converter<T>& convert, const double* parameters,
             const communicator& replica, row_range rows, const scaling& by, exact_accumulator& sum) const {
        const auto heads = batch.open_heads(replica, rows);
        chunk_feeder<T> feeder(batch, convert, heads.get(), formula.inputs.size());
        for (std::size_t i = 0; i < formula.inputs.size(); ++i) {
            if (formula.inputs[i].is == role::input)
                feeder.connect(i, feeder.source, formula.inputs[i], ports[i]);
            if (ports[i].has_gradient) feeder.connect(i, feeder.target, formula.inputs[i], ports[i]);
        }

        const row_weights<T> weights(batch, convert);
        const bool counts = by.divisor != 0.0, unweighted = counts && weights.are_all_1();
        const auto before = [&](std::size_t first, std::size_t count, T* weighed, operand* /*operands*/) {
            unweighted ? weights.read_labels(first, count, weighed)
                       : static_cast<void>(weights.template weigh<false>(first, count, weighed));
            if (!counts) feeder.fill(weighed, count, 0);
            return count;
        };
        const auto after = [&](std::size_t first, const chunk<T>& done, const bad_element& found) {
            if (found.input != none)
                fail_probability(formula.inputs[static_cast<std::size_t>(found.input)].name, found.value,
                                 {batch, first + found.row});
            feeder.take_values(first, done, sum);
        };
        feeder.run(kernel,
                   {0, batch.width, parameters, {}, {}, {}, unweighted, static_cast<T>(by.multiplier), {}},
                   rows.begin, rows.end, before, after);
    }
};

/// Runs a `row_kernel` or a `sweep_kernels`. It reads weights as `Counted` to add them up.
template <class Kernel, class Counted, class T = typename Kernel::real>
class cpu_back_end final : public back_end {
public:
    cpu_back_end(const Kernel& kernel, const double* parameters, const converter<T>& convert,
                 const converter<Counted>& to_count)
        : back_end(dtype_of<T>),
          kernel_(kernel),
          parameters_(parameters),
          convert_(convert),
          to_count_(to_count) {}

    void bind(const checked_call& batch) override {
        simd::require_strict_math();
        batch_ = &batch;
    }

    row_count count(row_range rows) const override { return Kernel::count(*batch_, to_count_, rows); }

    void run(const communicator& replica, row_range rows, const scaling& by,
             exact_accumulator& sum) const override {
        kernel_.run(*batch_, convert_, parameters_, replica, rows, by, sum);
    }

private:
    const Kernel& kernel_;
    const double* parameters_;
    const converter<T>& convert_;
    const converter<Counted>& to_count_;
    const checked_call* batch_ = nullptr;
};

/// Runs a call that divides by `By`, and whose converted arrays hold some of the `Elements`. Weights are
/// added up in double whatever the kernel's type, which `loss.count` cannot know.
template <divisor By, class Elements, class Kernel, class T = typename Kernel::real>
[[gnu::noinline]] void run_on_cpu(call& c, const Kernel& kernel, const double* parameters) {
    using counted = std::conditional_t<By == divisor::weight, double, T>;
    cpu_back_end<Kernel, counted> kernels(kernel, parameters, converter_for<T, Elements>,
                                          converter_for<counted, Elements>);
    drive(c, kernel.formula, kernels);
}

/// Checks the labels and weights of a call to `loss.count`, and counts its examples as a `Kernel` would.
template <class Kernel, class Elements>
[[gnu::noinline]] row_count count_on_cpu(call& c, const signature& formula) {
    const default_environment environment;
    checked_call batch(c, formula, dtype::f64);
    for (array_argument& a : c.arrays) {
        if (a.is != role::input || a.is_label()) batch.bind(a);
    }
    return Kernel::count(batch, converter_for<double, Elements>, batch.part(0, 1));
}

}  // namespace xloss::detail::XLOSS_ISA
