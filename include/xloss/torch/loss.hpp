#pragma once

#include <ATen/core/Tensor.h>

#include <type_traits>
#include <utility>

#include <xloss/loss/loss.hpp>
#include <xloss/torch/call.hpp>
#include <xloss/torch/share.hpp>

namespace xloss {
namespace detail::libtorch {

/// What a call returns after its compile error. It passes for any result, so that no second error follows.
struct refused : at::Tensor, refused_result {
    operator torch_share() const { return {}; }
};

template <class Arg>
struct as_checked : std::conditional<a_tensor<Arg>, dynamic_array, Arg> {};
template <class Key, a_tensor Value>
struct as_checked<argument<Key, Value>> : std::type_identity<argument<Key, dynamic_array>> {};

template <class Arg>
concept binds_array_input =
    input_key<key_of<Arg>> && !label_key<key_of<Arg>> && !a_tensor<typename Arg::value_type>;

/// The front end of a loss on tensors, whose per-element inputs have one of the `Dtypes`.
template <class Kernels, at::ScalarType... Dtypes>
struct tensor_front_end {
    using formula_type = typename Kernels::formula_type;

    template <class Arg>
    using seen_as = typename as_checked<Arg>::type;

    Kernels kernels;

    template <class Reduction, class Context, class... Args>
    auto run(Context& where, const Args&... args) const {
        // An input that is no tensor may raise the precision.
        constexpr bool mixed = (binds_array_input<Args> || ...);
        using elements =
            mp::mp_remove<mp::mp_list<listed<at::kHalf, float16>, listed<at::kBFloat16, bfloat16>,
                                      listed<at::kFloat, float, mixed>, listed<at::kDouble, double, mixed>>,
                          void>;
        constexpr bool per_row = one_of<Reduction, reduction::NONE>;
        constexpr bool is_share = !per_row && gives_share<std::remove_const_t<Context>>;
        constexpr at::ScalarType dtypes[] = {Dtypes...};

        tensor_call c(Reduction::divides_by, describe_context(where), args...);
        c.wants_loss = !per_row && !is_share;
        at::Tensor value =
            c.forward(kernels.template table<Reduction::divides_by, elements>(), per_row, dtypes);
        if constexpr (is_share) {
            return torch_share(c.result, value);
        } else {
            return value;
        }
    }

    template <class... Args>
    row_count count(divisor by, const execution_context& where, const Args&... args) const {
        // Only statistics need kernels, and those of the two precisions convert any other dtype.
        using elements = mp::mp_if_c < requires { requires !Kernels::has_statistics(); }
        , mp::mp_list<>, mp::mp_list < float, double >> ;
        return tensor_call(by, where, args...).count(kernels.template table<divisor::one, elements>());
    }

private:
    template <at::ScalarType Dtype, class Element, bool Anyway = false>
    using listed = mp::mp_if_c<(Anyway || ... || (Dtype == Dtypes)), Element, void>;
};

}  // namespace detail::libtorch

/// A loss that takes CPU tensors, and joins autograd's graph. Build one with `for_torch`.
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
template <at::ScalarType... Dtypes, detail::loss_operators::a_loss Loss>
requires(detail::libtorch::is_real(Dtypes) &&
         ...) constexpr auto for_torch([[maybe_unused]] const Loss& loss) {
    if constexpr (detail::one_of<Loss, detail::refused_loss>) {
        return detail::basic_refused_loss<detail::libtorch::refused>{};
    } else if constexpr (sizeof...(Dtypes) == 0) {
        return for_torch<at::kFloat, at::kDouble, at::kHalf, at::kBFloat16>(loss);
    } else {
        return torch_loss<Loss,
                          detail::libtorch::tensor_front_end<decltype(loss.front_end().kernels), Dtypes...>>(
            loss);
    }
}

}  // namespace xloss
