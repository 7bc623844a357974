#pragma once

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/mul.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <xloss/array/tensor.hpp>
#include <xloss/estimator/model.hpp>
#include <xloss/formula/inputs.hpp>
#include <xloss/torch/arrays.hpp>
#include <xloss/torch/module_copies.hpp>

namespace xloss::detail::libtorch {

/// The default call of a module: one output, of this name, from `features`.
template <class Key>
struct output_of_features {
    auto operator()(auto& module, const auto& batch) const {
        return bundle(keyword<Key>{} = module->forward(to_tensor(batch[features])));
    }
};

template <class Call>
auto as_module_call(Call call) {
    if constexpr (is_input<Call>) {
        return output_of_features<mp::mp_first<Call>>{};
    } else {
        return call;
    }
}

/// An array of ours as a tensor, in place.
template <class Real>
at::Tensor wrap(const tensor<Real>& elements) {
    const std::vector<std::int64_t> sizes(elements.shape().begin(), elements.shape().end());
    return at::from_blob(const_cast<Real*>(elements.data()), sizes, scalar_type_of(dtype_of<Real>));
}

/// A module's output as an array that a loss reads.
template <class Real>
tensor<Real> copy_output(const char* name, const at::Tensor& output) {
    if (!output.defined()) fail("the module's output ", name, " is an undefined tensor");
    tensor<Real> copy = make_tensor<Real>(layout_of(output).shape);
    wrap(copy).copy_(output.detach());
    return copy;
}

/// What `forward` leaves for `backward`.
template <class Holder, class Outputs>
struct forward_record {
    std::shared_ptr<module_instance<Holder>> copy;
    Outputs tensors;
    std::size_t examples;
};

inline constexpr input<"xloss.graph"> graph{};

}  // namespace xloss::detail::libtorch

namespace xloss {

/// A LibTorch module as an estimator's model, whose `backward` is autograd's. Its variables are the module's
/// parameters and buffers, under the names that Python's `state_dict` gives them. Build one with
/// `torch_model`.
template <class Holder, class Call, std::floating_point Real>
class basic_torch_model {
    using instance = detail::libtorch::module_instance<Holder>;

public:
    basic_torch_model(std::function<Holder()> make, Call call)
        : make_(std::move(make)), call_(std::move(call)), own_{make_()} {
        own_.module->eval();
    }

    basic_torch_model(const basic_torch_model& other)
        : make_(other.make_), call_(other.call_), own_(detail::libtorch::make_like(other.own_, make_)) {
        own_.module->eval();
    }

    basic_torch_model(basic_torch_model&&) noexcept = default;

    /// The module that holds the variables, to initialise or freeze them, or to use without the estimator. It
    /// is in `eval()` mode.
    Holder& module() { return own_.module; }

    void variables(variable_visitor& visit) {
        using namespace detail::libtorch;
        for (const module_tensor& each : own_.tensors) {
            visit.untyped()(each.name, *dtype_from(each.tensor.scalar_type()), layout_of(each.tensor),
                            static_cast<std::byte*>(each.tensor.data_ptr()), each.role());
        }
    }

    auto forward(const auto& batch, context& given) const {
        using namespace detail;
        at::internal::lazy_init_num_threads();  // a replica's thread must follow `at::set_num_threads` too
        const at::AutoGradMode records(given.mode == mode::train);
        std::shared_ptr<instance> copy = pool_->borrow(own_, make_);
        auto tensors = call_module(*copy, batch, given);
        static_assert(
            any_bundle<decltype(tensors)>,
            "a torch_model's call returns the module's tensors by name: xl::bundle(xl::logits = scores)");
        return [&]<class... Keys>(mp::mp_list<Keys...>) {
            return bundle(
                (keyword<Keys>{} = libtorch::copy_output<Real>(Keys::text, tensors[keyword<Keys>{}]))...,
                libtorch::graph = libtorch::forward_record<Holder, decltype(tensors)>{
                    std::move(copy), tensors, given.part.size() - given.part.padding()});
        }(typename decltype(tensors)::keys{});
    }

    template <class Gradients>
    void backward(const auto& /*batch*/, const auto& outputs, const Gradients& of_outputs,
                  basic_torch_model& gradient) const {
        using namespace detail;
        const auto& record = outputs[libtorch::graph];
        std::vector<at::Tensor> roots, seeds;
        mp::mp_for_each<typename Gradients::keys>([&]<class Key>(Key) {
            const at::Tensor& output = record.tensors[keyword<Key>{}];
            if (!output.requires_grad()) return;
            roots.push_back(output);
            seeds.push_back(libtorch::wrap(of_outputs[keyword<Key>{}]));
        });
        gradient.take_gradients(*record.copy, roots, seeds, record.examples);
    }

private:
    /// LibTorch's layers draw from one generator. So a module that draws takes its turn at that, with a seed
    /// of the micro-batch's. One that drew nothing in its first call of this mode runs freely from then on.
    auto call_module(instance& copy, const auto& batch, context& given) const {
        std::atomic<bool>& draws_nothing = (*draws_nothing_)[given.mode == mode::train];
        std::optional<detail::libtorch::seeded_generator> generator;
        if (!draws_nothing) generator.emplace(given.random());

        copy.module->train(given.mode == mode::train);
        std::vector<std::int64_t> versions;
        for (const auto& each : copy.tensors) {
            // A layer without momentum weighs a batch by its count of them.
            if (each.is_buffer_called("num_batches_tracked"))
                each.tensor.add_(static_cast<std::int64_t>(given.step));
            versions.push_back(each.tensor._version());
        }
        auto tensors = call_(copy.module, batch);
        for (std::size_t i = 0; i < versions.size(); ++i) {
            const auto& each = copy.tensors[i];
            if (each.tensor._version() == versions[i] || each.is_running_statistic() ||
                each.is_buffer_called("num_batches_tracked"))
                continue;
            detail::fail(
                "the module's forward changed \"", each.name,
                "\", but replicas can join only the changes to a running_mean or a running_var. Change it "
                "in a hook");
        }
        if (generator && !generator->has_drawn()) draws_nothing = true;
        return tensors;
    }

    /// Fills this model's variables with the gradients of a copy's parameters, and with its running
    /// statistics as `moving_average` takes them.
    void take_gradients(const instance& copy, const std::vector<at::Tensor>& roots,
                        const std::vector<at::Tensor>& seeds, std::size_t examples) {
        std::vector<at::Tensor> parameters;
        for (const auto& each : copy.tensors) {
            if (each.is_trained()) parameters.push_back(each.tensor);
        }
        // A parameter of one element may be a loss's scalar, which gets its gradient from the loss.
        if (roots.empty() &&
            std::ranges::any_of(parameters, [](const at::Tensor& p) { return p.numel() != 1; }))
            detail::fail("no output that the losses read depends on a parameter that requires grad");
        const std::vector<at::Tensor> found =
            roots.empty() ? std::vector<at::Tensor>(parameters.size())
                          : torch::autograd::grad(roots, parameters, seeds, /*retain_graph=*/false,
                                                  /*create_graph=*/false,
                                                  /*allow_unused=*/true);
        const at::NoGradGuard no_graph;
        for (std::size_t i = 0, p = 0; i < own_.tensors.size(); ++i) {
            at::Tensor& ours = own_.tensors[i].tensor;
            if (copy.tensors[i].is_running_statistic())
                at::mul_out(ours, copy.tensors[i].tensor, static_cast<double>(examples));
            if (!copy.tensors[i].is_trained()) continue;
            const at::Tensor& theirs = found[p++];
            if (theirs.defined()) theirs.is_sparse() ? ours.zero_().add_(theirs) : ours.copy_(theirs);
        }
    }

    std::function<Holder()> make_;
    Call call_;
    instance own_;
    std::shared_ptr<detail::libtorch::module_pool<Holder>> pool_ =
        std::make_shared<detail::libtorch::module_pool<Holder>>();
    std::unique_ptr<std::array<std::atomic<bool>, 2>> draws_nothing_ =  // outside training, and in it
        std::make_unique<std::array<std::atomic<bool>, 2>>();
};

/// The model of the modules that `make` returns. The first has the initial weights, and each copy of the
/// model takes another. `call` is the name of the module's output on `features`, or a function of `(module,
/// batch)` that returns a bundle of tensors. The losses read those as `Real`s.
template <std::floating_point Real = float, class Make, class Call = std::decay_t<decltype(logits)>>
auto torch_model(Make make, Call call = logits) {
    constexpr bool makes_modules = requires {
        { *make() } -> std::convertible_to<const torch::nn::Module&>;
    };
    static_assert(makes_modules,
                  "replicas need copies of the module, so torch_model takes a function that makes one: "
                  "xl::torch_model([] { return Net(); })");
    auto wrapped = detail::libtorch::as_module_call(std::move(call));
    return basic_torch_model<decltype(make()), decltype(wrapped), Real>(std::move(make), std::move(wrapped));
}

}  // namespace xloss
