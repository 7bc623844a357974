#pragma once

#include <ATen/autocast_mode.h>
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include <xloss/torch/cuda/call.hpp>
#include <xloss/torch/cuda/scale.hpp>
#include <xloss/torch/device.hpp>

// A loss's table of kernels for CUDA tensors, and the three kinds of call that run them.

namespace xloss::detail::libtorch {

class cuda_loss final : public device_loss {
public:
    struct entry {
        dtype element;
        const gpu::device_kernels* kernels;
    };

    /// Why it has no kernels, if it has none.
    const char* refusal = nullptr;

    const signature* formula = nullptr;
    std::vector<double> numbers;

    /// Those of an element type with the fewest gradients come first.
    std::vector<entry> for_calls, for_statistics;

    row_count (*count_on_host)(call&, const signature&) = nullptr;

    bool takes(const at::Tensor& tensor) const override { return tensor.device().type() == gpu_type; }
    device_scaler scaler() const override { return scale_on_gpu; }
    bool has_error() const override { return gpu::mailboxes::has_error(); }
    void check_errors(bool waits) const override { gpu::mailboxes::check(waits); }

    bool multiplies_in_bfloat16() const override {
        return at::autocast::is_autocast_enabled(gpu_type) &&
               at::autocast::get_autocast_dtype(gpu_type) == at::kBFloat16;
    }

    at::Tensor forward(tensor_call& c, at::ScalarType element, bool per_example) const override {
        cuda_call running(c, supported(element));
        torch_stream& on = running.on;
        at::Tensor values;
        const auto make = [&](const shape& lengths) {
            values = on.empty(lengths, at::kFloat);
            return values.mutable_data_ptr();
        };
        if (per_example) c.make_values = make;

        cuda_back_end kernels(prepare(running, c, for_calls), numbers.data(), c, on, running.heads());
        kernels.returns_share = !per_example && !c.joins && !c.wants_loss;
        c.wants_loss = false;  // the host has no sum
        const gpu::pending_share pending = kernels.enqueue(c);
        c.make_values = {};
        running.finish();

        if (kernels.returns_share) {
            gpu::call_results found;
            on.download(on.results, std::span(&found, 1));
            c.result = pending.complete({&found, 1});
            return on.empty({}, at::kFloat).zero_();
        }
        const gpu::finished_call finished = kernels.finished(pending);
        if (!per_example) return value_of(finished, c, on);
        const auto count = static_cast<std::size_t>(values.numel());
        on.run(gpu::conclude_examples{finished, values.mutable_data_ptr<float>(), count},
               std::max<std::size_t>(count, 1));
        return values;
    }

    /// The forward pass has reported any error.
    void backward(tensor_call& c, at::ScalarType element, const at::Tensor& upstream) const override {
        cuda_call running(c, supported(element));
        const at::Tensor factor = upstream.defined() ? upstream.to(running.on.options(at::kFloat)) : upstream;
        if (factor.defined()) running.on.upstream = factor.const_data_ptr<float>();
        cuda_back_end(prepare(running, c, for_calls), numbers.data(), c, running.on, running.heads())
            .enqueue(c);
        running.finish();
    }

    /// The device adds up the statistics. The host counts the rows, from copies of their labels and weights.
    row_count count(tensor_call& c, at::ScalarType element) const override {
        cuda_call running(c, supported(element));
        check_names(c, *formula, true);
        if (formula->whole.reduces_batch) add_statistics(running, c);
        for (array_argument& a : c.arrays) {
            if (a.is != role::input || a.is_label()) running.replace(a, to_host(running.on.tensor_of(a)));
        }
        c.on_device = false;
        return count_on_host(c, *formula);
    }

private:
    at::ScalarType supported(at::ScalarType element) const {
        if (refusal != nullptr) fail(refusal);
        if (element == at::kDouble) {
            fail(
                "on a GPU a loss computes in float, and these inputs call for the dtype Double. "
                "Convert them to Float, Half or BFloat16");
        }
        return element;
    }

    /// Chooses a call's kernels, and makes its arrays fit them. Ranks that share statistics take the kernels
    /// with the most gradients, so that they make the same collectives whichever each asks for.
    const gpu::device_kernels& prepare(cuda_call& running, const tensor_call& c,
                                       std::span<const entry> table) const {
        check_names(c, *formula, false);
        const bool takes_most = formula->whole.reduces_batch && c.where.peers().count() > 1 &&
                                c.where.step == nullptr && !c.stored_step.numbers.defined();
        const gpu::device_kernels* chosen = nullptr;
        for (const auto& [element, kernels] : table) {
            if (element == dtype_from(running.element) && has_gradients(*kernels, c) &&
                (chosen == nullptr || takes_most))
                chosen = kernels;
        }
        if (chosen == nullptr) fail("this loss has no kernel for the element types of its inputs");
        running.conform_to(*chosen);
        return *chosen;
    }

    void add_statistics(cuda_call& running, tensor_call& c) const {
        const gpu::device_kernels& kernels = prepare(running, c, for_statistics);
        checked_call batch(c, kernels.formula, dtype::f32);
        if (batch.rows == 0) return;  // so it may have any width
        for (array_argument& a : c.arrays) batch.bind(a);
        gpu::check_arrays(batch);
        if (running.heads() != nullptr) running.heads()->bind(batch.width);
        gpu::device_runner runner(kernels, batch, numbers.data(), single_device, batch.part(0, 1),
                                  running.on);
        runner.weigh();
        runner.add_statistics(*c.where.counter);
    }

    /// A collective.
    static at::Tensor value_of(const gpu::finished_call& finished, tensor_call& c, const torch_stream& on) {
        const communicator& replica = c.where.peers();
        const gpu::device_memory memory =
            replica.count() > 1 ? on.allocate(sizeof(gpu::binned_accumulator)) : nullptr;
        auto* const joined = static_cast<gpu::binned_accumulator*>(memory.get());
        if (joined != nullptr) {
            on.run(gpu::offer_result{finished, joined}, 1);
            const std::span words = gpu::words_of({joined, 1});
            on.all_reduce(replica, words, gpu::combine::sum, words.data());
        }
        at::Tensor value = on.empty({}, at::kFloat);
        if (c.keeps_divisor) c.kept_divisor = on.empty({step_tensor::header}, at::kDouble);
        on.run(gpu::conclude_value{finished, joined, replica.count(), value.mutable_data_ptr<float>(),
                                   c.keeps_divisor ? c.kept_divisor.mutable_data_ptr<double>() : nullptr},
               1);
        return value;
    }
};

/// Compiles a `cuda_loss`. `Elements` lists the types of the per-element inputs.
struct cuda_device {
    template <class Elements, device_use Use, class Kernels>
    static std::shared_ptr<const device_loss> compile(const Kernels& kernels) {
        using F = typename Kernels::formula_type;
        const auto made = std::make_shared<cuda_loss>();
        if constexpr (!xloss::formula<F>) {
            made->refusal =
                "an any_loss has kernels for the host alone. For CUDA tensors, pass the loss that make_loss "
                "returns";
        } else if constexpr (gpu::why_host_only<F>() != gpu::host_only::no) {
            made->refusal =
                gpu::why_host_only<F>() == gpu::host_only::scans ? XLOSS_CTC_ON_DEVICE : XLOSS_CALL_ON_DEVICE;
        } else {
            made->formula = &signature_for<F>;
            made->numbers.assign(kernels.row_formula.numbers.begin(), kernels.row_formula.numbers.end());
            if constexpr (Use != device_use::counts)
                made->for_calls = table<F>(mp::mp_product<mp::mp_list, Elements, gradient_sets<F>>{});
            if constexpr (Use != device_use::calls)
                made->count_on_host = count_on_cpu<kernel_class<F, double>, all_elements>;
            if constexpr (Use != device_use::calls && form_of<F>.reduces_batch)
                made->for_statistics =
                    table<F>(mp::mp_product<mp::mp_list, Elements, mp::mp_list<statistics_alone>>{});
        }
        return made;
    }

private:
    template <class F, class... Element, class... Wanted>
    static std::vector<cuda_loss::entry> table(mp::mp_list<mp::mp_list<Element, Wanted>...> /*choices*/) {
        return {{dtype_of<Element>,
                 &gpu::kernels_of<F, typename table_ports<F, Element, Wanted>::type, Wanted>::value}...};
    }
};

}  // namespace xloss::detail::libtorch
