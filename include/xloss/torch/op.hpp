#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>
#include <torch/version.h>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <xloss/torch/loss.hpp>
#include <xloss/torch/ranks.hpp>
#include <xloss/torch/schema.hpp>
#include <xloss/torch/step.hpp>

// A loss as operators of PyTorch's dispatcher. For the name `lm` they are:
//
//     lm            What users call. It decides which gradients come with the value, and calls lm_forward.
//     lm_forward    The value and those gradients. Its autograd kernel attaches a `loss_node`.
//     lm_backward   The gradients that had to wait for the upstream one.
//     lm_count      The step of several calls.
//     lm_check      Waits for a GPU, and throws the error of an earlier call on it.
//
// A tracer records the second and the third. Only their kernels for a device touch memory.

namespace xloss::detail::libtorch {

class registered_loss : public std::enable_shared_from_this<registered_loss> {
public:
    using ranks_maker = std::shared_ptr<const communicator> (*)(group_pointer);

    /// `ranks` is null on one device, and `lower` if there are no `heads`.
    registered_loss(std::shared_ptr<const erased_kernels> kernels, std::shared_ptr<const device_loss> gpu,
                    std::vector<at::ScalarType> dtypes, const op_schema::policies& policies,
                    ranks_maker ranks, std::span<const op_parameter> heads, head_lowering lower)
        : kernels_(std::move(kernels)),
          gpu_(std::move(gpu)),
          dtypes_(std::move(dtypes)),
          loss_{*kernels_, dtypes_, policies.per_example, gpu_.get()},
          by_(policies.by),
          schema_(kernels_->formula(), policies, heads),
          make_ranks_(ranks),
          lower_(lower) {}

    void define(torch::Library& library, const std::string& name) {
        using enum c10::DispatchKey;
        op_schema::check_name(name);
        name_ = name;
        const std::string forward = name + "_forward", backward = name + "_backward", count = name + "_count";
        const auto implement = [&](const std::string& op, c10::DispatchKey key, member does) {
            auto kernel = std::make_unique<boxed_kernel>(shared_from_this(), does);
            library.impl(op.c_str(),
                         torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::move(kernel))));
        };
        const auto declare = [&](const std::string& text, bool has_collectives = false) {
            c10::FunctionSchema schema = torch::schema(text.c_str());
            library.def(has_collectives ? ordered(schema) : std::move(schema), {at::Tag::pt2_compliant_tag});
        };
        const bool on_ranks = make_ranks_ != nullptr;

        declare(name + "(" + schema_.public_text() + ") -> Tensor");
        implement(name, CompositeImplicitAutograd, &registered_loss::choose_gradients);

        declare(forward + "(" + schema_.inner_text() + ", int _wanted) -> Tensor[]", on_ranks);
        implement(forward, Autograd, &registered_loss::record);
        implement(forward, Meta, &registered_loss::describe_forward);
        for (const c10::DispatchKey device : {CPU, CUDA})
            implement(forward, device, &registered_loss::run_forward);

        declare(backward + "(" + schema_.inner_text() + ", int _wanted, Tensor _upstream) -> Tensor[]",
                on_ranks);
        library.impl(backward.c_str(),
                     torch::dispatch(Autograd, torch::autograd::autogradNotImplementedFallback()));
        implement(backward, Meta, &registered_loss::describe_backward);
        for (const c10::DispatchKey device : {CPU, CUDA})
            implement(backward, device, &registered_loss::run_backward);

        library.def((name + "_check() -> ()").c_str(), [gpu = gpu_] {
            if (gpu) gpu->check_errors(/*waits=*/true);
        });

        if (!schema_.takes_step()) return;
        library.def((count + "(" + schema_.count_text() + ") -> Tensor").c_str());
        implement(count, CompositeImplicitAutograd, &registered_loss::run_count);
    }

private:
    using stack = torch::jit::Stack;
    using type = op_parameter::type;

    /// What the dispatcher tells a kernel.
    struct dispatched {
        const c10::OperatorHandle& op;
        c10::DispatchKeySet keys;
    };

    /// A kernel takes an operator's arguments, and returns its result.
    using member = c10::IValue (registered_loss::*)(const dispatched&, stack&) const;

    struct boxed_kernel final : c10::OperatorKernel {
        boxed_kernel(std::shared_ptr<const registered_loss> of, member kernel)
            : loss(std::move(of)), does(kernel) {}

        void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, stack* values) const {
            const auto first = values->end() - std::ssize(op.schema().arguments());
            stack arguments(std::make_move_iterator(first), std::make_move_iterator(values->end()));
            values->erase(first, values->end());
            values->push_back((*loss.*does)({op, keys}, arguments));
        }

        std::shared_ptr<const registered_loss> loss;
        member does;
    };

    /// A call with the tensors and options among some arguments.
    struct bound_call : tensor_call {
        bound_call(const registered_loss& of, const stack& arguments) : tensor_call(of.by_, {}) {
            for (std::size_t i = 0; const op_parameter& p : of.schema_.parameters())
                op_schema::bind(p, arguments[i++], *this);
            for (const parameter_name& label : of.schema_.diagonals()) add_diagonal(label);
            lower = of.lower_;
        }
    };

    /// The same with its step and its ranks, ready to run.
    struct runnable_call : bound_call {
        runnable_call(const registered_loss& of, const stack& arguments) : bound_call(of, arguments) {
            for (std::size_t i = 0; const op_parameter& p : of.schema_.parameters()) {
                const c10::IValue& value = arguments[i++];
                if (p.takes == type::group) ranks = of.make_ranks_(group_of(value));
                if (p.takes != type::step || value.isNone()) continue;
                if (global_batch) fail("repeated divisor: give one of step and global_batch");
                if (const named_tensor* const first = of.loss_.first_on_gpu(given)) {
                    step_tensor::check_form(value.toTensor(), first->tensor.device());
                    stored_step = {value.toTensor(), of.name_};
                    continue;
                }
                step = step_tensor::decode(of.name_, *this, value.toTensor());
                where.step = &step.found;
                where.statistics = &step.statistics;
            }
            where.replica = ranks.get();
            joins = ranks != nullptr;
        }

        step_count step;
        std::shared_ptr<const communicator> ranks;
    };

    const signature& formula() const { return kernels_->formula(); }

    /// Whether the forward pass returns its divisor last, as a step, which saves a deferred backward pass a
    /// collective.
    bool returns_step() const {
        return make_ranks_ != nullptr && schema_.takes_step() && !formula().whole.reduces_batch;
    }

    /// A compiler may reorder or drop a pure operator, and each rank's would do so differently. It keeps the
    /// order of those that name a class among their parameters. So this adds one that is never given, which
    /// the parser would refuse.
    static c10::FunctionSchema ordered(const c10::FunctionSchema& schema) {
        std::vector<c10::Argument> parameters = schema.arguments();
        parameters.emplace_back("_ordered", c10::getCustomClassType<group_pointer>(), std::nullopt,
                                c10::IValue(),
                                /*kwarg_only=*/true);
        return schema.cloneWithArguments(std::move(parameters));
    }

    /// Calls an operator with the defaults of the parameters that are left.
    static void call_boxed(const c10::OperatorHandle& op, stack& arguments) {
        arguments.resize(op.schema().arguments().size());
        op.callBoxed(arguments);
    }

    /// The set of gradients that follows the loss's own arguments.
    tensor_set wanted_in(const stack& arguments) const {
        const auto wanted = static_cast<tensor_set>(arguments[schema_.parameters().size()].toInt());
        for (std::size_t i = 0; i < 64; ++i) {
            if (contains(wanted, i) &&
                (i >= schema_.inputs() || !arguments[i].toTensor().is_floating_point()))
                fail("_wanted names no real input. Call the operator without _forward or _backward");
        }
        return wanted;
    }

    static group_pointer group_of(const c10::IValue& value) {
        if (value.isString()) return c10d::resolve_process_group(value.toStringRef());
        if (value.isCapsule())
            return c10::dynamic_intrusive_pointer_cast<c10d::ProcessGroup>(value.toCapsule());
        if (value.isCustomClass()) return value.toCustomClass<c10d::ProcessGroup>();
        fail("group takes a process group or its group_name, and got a ", value.tagKind());
    }

    /// One of the operators, given any of them and how their names end.
    static c10::OperatorHandle sibling(const c10::OperatorHandle& op, std::string_view from, const char* to) {
        std::string name = op.schema().name();
        name.replace(name.size() - from.size(), from.size(), to);
        return c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "");
    }

    c10::IValue choose_gradients(const dispatched& from, stack& arguments) const {
        bound_call c(*this, arguments);
        c.given.check_devices();
        loss_.autocast(c.given);
        for (std::size_t i = 0; i < schema_.inputs(); ++i) {
            if (c.given.all[i].is_factor()) arguments[i] = c.given.all[i].tensor;
        }
        const tensor_set wanted = c.given.differentiated();
        if (make_ranks_ != nullptr && !arguments.back().isString())
            arguments.back() = group_of(arguments.back())->getGroupName();
        arguments.emplace_back(
            static_cast<std::int64_t>(c.given.defers(wanted, formula(), loss_.per_example) ? 0 : wanted));
        call_boxed(sibling(from.op, "", "_forward"), arguments);
        return arguments[0].toTensorList().get(0);
    }

    /// A graph that was traced with other tensors may lack a gradient that these need. Then all are deferred.
    c10::IValue record(const dispatched& from, stack& arguments) const {
        const bound_call c(*this, arguments);
        const tensor_set needed = c.given.differentiated(), computed = wanted_in(arguments);
        const bool defers = (needed & ~computed) != 0;
        stack kept(arguments.begin(), arguments.begin() + (defers ? std::ssize(schema_.parameters()) : 0));
        {
            const at::AutoDispatchBelowADInplaceOrView below;
            from.op.redispatchBoxed(from.keys & c10::after_ADInplaceOrView_keyset, &arguments);
        }
        tensors results = arguments[0].toTensorVector();
        if (defers) {
            if (returns_step()) schema_.put_step(kept, results.back());
            kept.emplace_back(static_cast<std::int64_t>(needed));
            defer(results[0], c.given.select(needed), sibling(from.op, "_forward", "_backward"),
                  std::move(kept));
        } else if (needed != 0) {
            tensors gradients;
            for (std::size_t i = 0, next = 1; i < c.given.all.size();
                 next += contains(computed, i++) ? 1U : 0U) {
                if (contains(needed, i)) gradients.push_back(results[next]);
            }
            loss_node::attach(results[0], c.given.select(needed), gradients, loss_.scaler_for(c.given));
        }
        return results;
    }

    /// The node saves the tensors among the arguments, and its rule keeps the others. True marks a tensor's
    /// place.
    static void defer(at::Tensor& value, const tensors& inputs, const c10::OperatorHandle& backward,
                      stack arguments) {
        tensors saved;
        for (c10::IValue& each : arguments) {
            if (each.isTensor()) saved.push_back(std::exchange(each, true).toTensor());
        }
        const auto apply = [backward, arguments](const at::Tensor& upstream, const tensors& unpacked) {
            stack values = arguments;
            for (std::size_t next = 0; c10::IValue & each : values) {
                if (each.isBool()) each = unpacked[next++];
            }
            values.emplace_back(upstream);
            std::optional<at::AutoDispatchBelowADInplaceOrView> below;
            if (!at::GradMode::is_enabled()) below.emplace();
            call_boxed(backward, values);
            return values[0].toTensorVector();
        };
        arguments.emplace_back(backward.schema().name());
        loss_node::defer(value, inputs, saved, {apply, std::move(arguments)});
    }

    c10::IValue run_forward(const dispatched& /*from*/, stack& arguments) const {
        runnable_call c(*this, arguments);
        c.wants_loss = !loss_.per_example && !c.joins;
        c.keeps_divisor = returns_step();
        tensors results = c.forward(loss_, wanted_in(arguments));
        if (!returns_step()) return results;
        results.push_back(c.device ? c.kept_divisor
                                   : step_tensor::encode(name_, c, {{c.result.part().most_divisor}, {}}));
        return results;
    }

    c10::IValue run_backward(const dispatched& /*from*/, stack& arguments) const {
        return runnable_call(*this, arguments)
            .backward(loss_, wanted_in(arguments), arguments[schema_.parameters().size() + 1].toTensor());
    }

    c10::IValue describe_forward(const dispatched& /*from*/, stack& arguments) const {
        constexpr bool keeps_order = TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 16;
        if (!keeps_order && make_ranks_ != nullptr) {
            fail(
                "before PyTorch 2.16 a compiler may reorder the ranks' collectives. Call this operator "
                "outside the compiled function");
        }
        if (loss_.per_example && make_ranks_ != nullptr) {
            fail(
                "under NONE an operator returns the values of all ranks, and a tracer cannot know how many "
                "those are. Reduce in the loss, or call it outside the compiled function");
        }
        const bound_call c(*this, arguments);
        const at::Tensor& any = c.given.all[0].tensor;
        const auto sizes =
            loss_.per_example ? example_sizes(c.given, c, formula()) : std::vector<c10::SymInt>();
        tensors results = describe_gradients(c, wanted_in(arguments));
        results.insert(results.begin(), any.new_empty_symint(sizes, any.options().dtype(real_of(c))));
        if (returns_step()) results.push_back(any.new_empty({step_tensor::header}, at::kDouble));
        return results;
    }

    c10::IValue describe_backward(const dispatched& /*from*/, stack& arguments) const {
        return describe_gradients(bound_call(*this, arguments), wanted_in(arguments));
    }

    at::ScalarType real_of(const tensor_call& c) const {
        c.given.common_dtype(dtypes_);
        return scalar_type_of(precision_of(c.given.all));
    }

    tensors describe_gradients(const tensor_call& c, tensor_set wanted) const {
        tensors gradients;
        for (std::size_t i = 0; i < c.given.all.size(); ++i) {
            if (contains(wanted, i))
                gradients.push_back(
                    empty_like(c.given.all[i].tensor, c.given.gradient_dtype(i, formula(), real_of(c))));
        }
        return gradients;
    }

    c10::IValue run_count(const dispatched& /*from*/, stack& arguments) const {
        refuse_tracing();
        std::vector<const op_parameter*> parameters;
        for (const op_parameter& p : schema_.parameters()) {
            if (op_schema::counts(p)) parameters.push_back(&p);
        }
        std::optional<std::size_t> batches;
        for (std::size_t i = 0; i < parameters.size(); ++i) {
            if (!arguments[i].isList()) continue;
            if (const std::size_t length = arguments[i].toListRef().size();
                batches.emplace(batches.value_or(length)) != length) {
                fail(parameters[i]->keyword, " has ", length,
                     " micro-batches, but an argument before it has ", *batches);
            }
        }
        if (batches.value_or(0) == 0)
            fail(
                "_count needs lists of the micro-batches' labels, masks or weights, or of an input to tell "
                "their shapes");

        const auto bind = [&](std::size_t batch, tensor_call& c) {
            for (std::size_t i = 0; i < parameters.size(); ++i)
                op_schema::bind(*parameters[i],
                                arguments[i].isList() ? arguments[i].toListRef()[batch] : arguments[i], c);
        };
        tensor_call first(by_, {});
        bind(0, first);
        const at::Device device = first.given.all[0].tensor.device();
        const c10::DeviceGuard current(device);

        const auto ranks = make_ranks_ != nullptr ? make_ranks_(group_of(arguments.back())) : nullptr;
        if (ranks) {
            const auto [fewest, most] = std::ranges::minmax(ranks->all_gather(*batches));
            if (fewest != most) {
                fail("the ranks have from ", fewest, " to ", most,
                     " micro-batches, but each call is a collective. Add empty ones to even them out");
            }
        }
        const auto pass = [&](statistics_counter& statistics) {
            row_count total;
            for (std::size_t batch = 0; batch < *batches; ++batch) {
                tensor_call c(by_, {.counter = &statistics});
                bind(batch, c);
                c.lower = lower_;
                total += c.count(loss_);
            }
            return total;
        };
        return step_tensor::encode(
                   name_, first,
                   count_step(ranks ? *ranks : single_device, by_, formula().whole.reduces_batch, pass))
            .to(device);
    }

    std::string name_;
    std::shared_ptr<const erased_kernels> kernels_;
    std::shared_ptr<const device_loss> gpu_;
    std::vector<at::ScalarType> dtypes_;
    erased_loss loss_;
    divisor by_;
    op_schema schema_;
    ranks_maker make_ranks_;
    head_lowering lower_;
};

template <class Strategy>
concept is_external =
    one_of<Strategy, strategy::external<strategy::averaged>, strategy::external<strategy::summed>>;

template <class Strategy>
inline constexpr registered_loss::ranks_maker ranks_maker_for = nullptr;

template <class Exchange>
inline constexpr registered_loss::ranks_maker ranks_maker_for<strategy::external<Exchange>> =
    [](group_pointer group) -> std::shared_ptr<const communicator> {
    return std::make_shared<torch_ranks<Exchange>>(std::move(group));
};

template <class Key, class Factor>
using is_keyword = std::is_convertible<Factor, std::string>;

/// Whether `Heads` name the arrays of some heads. If not, it fires one error.
template <class... Heads>
constexpr bool heads_are_named() {
    constexpr bool named =
        ((binds_head<Heads> && input_key<key_of<Heads>>)&&...) && all_factors<is_keyword, Heads...>;
    static_assert(
        named,
        "after the loss, define_op takes heads whose arrays are the names of the operator's arguments: "
        "logits = xl::linear(\"hidden\", \"weights\")");
    if constexpr (named && sizeof...(Heads) != 0) return heads_fit_their_names<Heads...>();
    return named;
}

template <class Head>
void add_parts(std::vector<op_parameter>& parts, const Head& bound) {
    if constexpr (label_key<key_of<Head>>) parts.push_back({key_name<key_of<Head>>});
    each_factor(bound, [&](const parameter_name& name, const std::string& keyword) {
        parts.push_back({name, op_parameter::type::tensor, nullptr, keyword});
    });
}

}  // namespace xloss::detail::libtorch

namespace xloss {

/// Registers a loss as an operator of PyTorch, inside `TORCH_LIBRARY`. Its arguments are the formula's inputs
/// and the call's options, by name. Under `strategy::external` it also takes a process `group`, and returns
/// the loss of all its ranks. As `for_torch` does, it compiles kernels for every one of the `Dtypes`.
///
/// With `logits = linear("hidden", "weights")` among the `heads`, it takes those two in place of the logits.
template <at::ScalarType... Dtypes, detail::loss_operators::a_loss Loss, class... Heads,
          class Device = typename detail::libtorch::device_for<Loss>::type>
requires(detail::libtorch::is_real(Dtypes) && ...) void define_op([[maybe_unused]] torch::Library& library,
                                                                  [[maybe_unused]] const std::string& name,
                                                                  [[maybe_unused]] const Loss& loss,
                                                                  [[maybe_unused]] const Heads&... heads) {
    using namespace detail;
    if constexpr (one_of<Loss, refused_loss>) {
        return;
    } else if constexpr (!libtorch::heads_are_named<Heads...>()) {
        return;
    } else if constexpr (sizeof...(Dtypes) == 0) {
        define_op<at::kFloat, at::kDouble, at::kHalf, at::kBFloat16>(library, name, loss, heads...);
    } else {
        using reduction_type = typename Loss::reduction_type;
        constexpr bool replicated = Loss::strategy_type::replicated;
        constexpr auto ranks = libtorch::ranks_maker_for<typename Loss::strategy_type>;
        constexpr bool has_ranks = !replicated || libtorch::is_external<typename Loss::strategy_type>;
        static_assert(has_ranks,
                      "an operator's replicas are those of torch.distributed. Write make_loss<Reduction, "
                      "strategy::external<strategy::averaged>>, or leave the strategy out for one device");
        constexpr libtorch::op_schema::policies policies{
            reduction_type::divides_by, one_of<reduction_type, reduction::NONE>,
            one_of<reduction_type, reduction::SUM_OVER_GLOBAL_BATCH>, replicated};
        using elements = mp::mp_if_c<has_head<Heads...>, libtorch::reals_for<false, Dtypes...>,
                                     libtorch::elements_for<false, Dtypes...>>;
        auto kernels = loss.front_end().kernels.template shared_table<reduction_type::divides_by, elements>();
        auto gpu = Device::template compile<libtorch::gpu_elements_for<has_head<Heads...>, Dtypes...>,
                                            libtorch::device_use::both>(loss.front_end().kernels);
        std::vector<libtorch::op_parameter> parts;
        (libtorch::add_parts(parts, heads), ...);
        libtorch::head_lowering lower = nullptr;
        if constexpr (has_head<Heads...>) lower = libtorch::lower_heads<elements>;
        std::make_shared<libtorch::registered_loss>(std::move(kernels), std::move(gpu),
                                                    std::vector{Dtypes...}, policies, ranks, parts, lower)
            ->define(library, name);
    }
}

}  // namespace xloss
