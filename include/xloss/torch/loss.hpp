#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <memory>
#include <type_traits>
#include <utility>

#include <xloss/loss/loss.hpp>
#include <xloss/torch/call.hpp>
#include <xloss/torch/heads.hpp>
#include <xloss/torch/record.hpp>
#include <xloss/torch/share.hpp>

namespace xloss {
namespace detail::libtorch {

/// What a call returns after its compile error. It passes for any result, so that no second error follows.
struct refused : at::Tensor, refused_result {
    operator torch_share() const { return {}; }
};

template <class T>
concept a_tensor = std::derived_from<std::remove_cvref_t<T>, at::Tensor>;

template <class Arg>
struct as_checked : std::conditional<a_tensor<Arg>, dynamic_array, Arg> {};
template <class Key, a_tensor Value>
struct as_checked<argument<Key, Value>> : std::type_identity<argument<Key, dynamic_array>> {};
template <class Key, class Value>
requires binds_head<argument<Key, Value>>
struct as_checked<argument<Key, Value>> : std::type_identity<argument<Key, dynamic_array>> {
};

template <class Key, class Factor>
using is_tensor_factor = mp::mp_bool<a_tensor<Factor>>;

template <class Arg>
concept binds_array_input = input_key<key_of<Arg>> && !label_key<key_of<Arg>> &&
                            !a_tensor<typename Arg::value_type> && !binds_head<Arg>;

template <at::ScalarType Dtype, class Element, bool Anyway, at::ScalarType... Listed>
using if_listed = mp::mp_if_c<(Anyway || ... || (Dtype == Listed)), Element, void>;

/// The element types of a table of kernels for these dtypes. With `Mixed` it has both precisions.
template <bool Mixed, at::ScalarType... Dtypes>
using elements_for = mp::mp_remove<
    mp::mp_list<
        if_listed<at::kHalf, float16, false, Dtypes...>, if_listed<at::kBFloat16, bfloat16, false, Dtypes...>,
        if_listed<at::kFloat, float, Mixed, Dtypes...>, if_listed<at::kDouble, double, Mixed, Dtypes...>>,
    void>;

/// The same for a call with heads, whose products are in float or in double.
template <bool Mixed, at::ScalarType... Dtypes>
using reals_for = mp::mp_unique<mp::mp_transform<real_of, elements_for<Mixed, Dtypes...>>>;

/// Those of a table on a GPU, whose heads have no tiles of float16.
template <bool HasHead, at::ScalarType... Dtypes>
using gpu_elements_for = mp::mp_unique<mp::mp_replace<mp::mp_remove<elements_for<false, Dtypes...>, double>,
                                                      float16, mp::mp_if_c<HasHead, float, float16>>>;

/// Whether a replica's calls return the result of all replicas together.
template <class Replica>
concept joining_replica = Replica::joins_results;

template <class Key, class Value>
void add_argument(tensor_call& c, const argument<Key, Value>& arg) {
    if constexpr (!array_key<Key>) {
        describe_option(c, arg);
    } else if constexpr (one_of<std::remove_cvref_t<Value>, diagonal_labels>) {
        c.add_diagonal(key_name<Key>);
    } else if constexpr (binds_head<argument<Key, Value>>) {
        each_factor(arg,
                    [&](const parameter_name& name, const at::Tensor& factor) { c.given.add(name, factor); });
    } else if constexpr (a_tensor<Value>) {
        c.given.add(key_name<Key>, arg.value);
    } else {
        c.described.push_back(describe_array<Key>(arg.value));
    }
}

/// The front end of a loss on tensors, whose per-element inputs have one of the `Dtypes`.
template <class Kernels, class Device, at::ScalarType... Dtypes>
struct tensor_front_end {
    using formula_type = typename Kernels::formula_type;

    template <class Arg>
    using seen_as = typename as_checked<Arg>::type;

    template <class... Args>
    static constexpr bool takes_heads() {
        if constexpr (!heads_fit_their_names<Args...>()) {
            return false;
        } else {
            static_assert(all_factors<is_tensor_factor, Args...>,
                          "in a loss on tensors, a head is made of tensors");
            return all_factors<is_tensor_factor, Args...>;
        }
    }

    static constexpr std::array dtypes{Dtypes...};

    Kernels kernels;

    template <device_use Use, class... Args>
    std::shared_ptr<const device_loss> on_gpu() const {
        return Device::template compile<gpu_elements_for<has_head<Args...>, Dtypes...>, Use>(kernels);
    }

    template <class Reduction, class Context, class... Args>
    auto run(Context& where, const Args&... args) const {
        // An input that is no tensor may raise the precision.
        constexpr bool mixed = (binds_array_input<Args> || ...);
        using elements =
            mp::mp_if_c<has_head<Args...>, reals_for<mixed, Dtypes...>, elements_for<mixed, Dtypes...>>;
        using executor = executor_t<Context>;
        constexpr divisor by = Reduction::divides_by;
        constexpr bool per_example = one_of<Reduction, reduction::NONE>, joins = joining_replica<executor>;
        constexpr bool is_share = !per_example && !joins && gives_share<std::remove_const_t<Context>>;

        refuse_tracing();
        tensor_call c(by, describe_context(where));
        (add_argument(c, args), ...);
        if constexpr (has_head<Args...>) c.lower = lower_heads<elements>;
        c.joins = joins;
        c.wants_loss = !per_example && !is_share && !joins;
        const auto gpu = on_gpu<device_use::calls, Args...>();
        const auto keep = [&] {
            lasting_parts kept{kernels.template shared_table<by, elements>(), gpu, nullptr};
            if constexpr (joins) kept.ranks = std::make_shared<const executor>(executor_of(where));
            return kept;
        };
        const erased_loss erased{kernels.template table<by, elements>(), dtypes, per_example, gpu.get()};
        erased.autocast(c.given);
        at::Tensor value = run_and_record(c, erased, keep);
        if constexpr (is_share) {
            return torch_share(c.result, value);
        } else if constexpr (per_example && !joins && replica_of_any<executor>) {
            return replica_values(std::move(value));
        } else {
            return value;
        }
    }

    template <class... Args>
    row_count count(divisor by, const execution_context& where, const Args&... args) const {
        // Only statistics need kernels, and those of the two precisions convert any other dtype.
        using elements = mp::mp_if_c < requires { requires !Kernels::has_statistics(); }
        , mp::mp_list<>, mp::mp_list < float, double >> ;
        refuse_tracing();
        tensor_call c(by, where);
        (add_argument(c, args), ...);
        if constexpr (has_head<Args...>) c.lower = lower_heads<mp::mp_list<float, double>>;
        return c.count({kernels.template table<divisor::one, elements>(), dtypes, false,
                        on_gpu<device_use::counts, Args...>().get()});
    }
};

}  // namespace detail::libtorch

/// A loss that takes tensors, and joins autograd's graph. Build one with `for_torch`.
///
/// A call takes what `Loss` takes, less `grad`, `add_grad`, `grad_scale` and `out`. It returns a tensor, or
/// on a replica a `torch_share`. The tensor holds doubles if the inputs do, and otherwise floats.
template <class Loss, class FrontEnd>
class torch_loss
    : public detail::loss_interface<typename Loss::reduction_type, typename Loss::strategy_type, FrontEnd> {
    using base = typename torch_loss::loss_interface;

public:
    constexpr explicit torch_loss(const Loss& loss) : base(loss.front_end().kernels) {}

    template <class... Args>
    auto operator()(Args&&... args) const {
        using namespace detail;
        if constexpr (((output_key<key_of<Args>> || given<key::grad_scale, Args>) || ...)) {
            static_assert(never<Args...>,
                          "a loss on tensors returns its values, and autograd holds its gradients. Remove "
                          "grad, add_grad, grad_scale and out, and call backward on the result");
            return libtorch::refused{};
        } else if constexpr (one_of<decltype(base::operator()(args...)), refused_result>) {
            return libtorch::refused{};
        } else {
            return base::operator()(args...);
        }
    }
};

/// `loss` as a node of LibTorch's autograd. Its calls compile kernels for every one of the `Dtypes`, by
/// default `kFloat`, `kDouble`, `kHalf` and `kBFloat16`, and throw if their inputs have another.
template <at::ScalarType... Dtypes, detail::loss_operators::a_loss Loss,
          class Device = typename detail::libtorch::device_for<Loss>::type>
requires(detail::libtorch::is_real(Dtypes) &&
         ...) constexpr auto for_torch([[maybe_unused]] const Loss& loss) {
    if constexpr (detail::one_of<Loss, detail::refused_loss>) {
        return detail::basic_refused_loss<detail::libtorch::refused>{};
    } else if constexpr (sizeof...(Dtypes) == 0) {
        return for_torch<at::kFloat, at::kDouble, at::kHalf, at::kBFloat16>(loss);
    } else {
        return torch_loss<
            Loss, detail::libtorch::tensor_front_end<decltype(loss.front_end().kernels), Device, Dtypes...>>(
            loss);
    }
}

}  // namespace xloss
