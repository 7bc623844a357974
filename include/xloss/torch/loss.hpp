#pragma once

#include <ATen/core/Tensor.h>

#include <utility>

#include <xloss/loss/loss.hpp>
#include <xloss/torch/call.hpp>

namespace xloss {
namespace detail::libtorch {

/// What a call returns after its compile error. It passes for any result, so that no second error follows.
struct refused : at::Tensor, refused_result {
    operator torch_share() const { return {}; }
};

template <class T>
concept any_loss = one_of<T, refused_loss> || requires {
    typename T::reduction_type;
    typename T::strategy_type;
};

}  // namespace detail::libtorch

/// A loss that takes CPU tensors, and joins autograd's graph. Build one with `for_torch`.
///
/// A call takes what `Loss` takes, less `grad`, `add_grad`, `grad_scale` and `out`. It returns a tensor, or
/// on a replica a `torch_share`. The tensor holds doubles if the inputs do, and otherwise floats.
template <detail::libtorch::any_loss Loss, class Dtypes>
class torch_loss {
public:
    using arithmetic = typename Loss::arithmetic;

    constexpr explicit torch_loss(const Loss& loss) : loss_(loss) {}

    template <class... Args>
    auto operator()(Args&&... args) const {
        using namespace detail;
        if constexpr (((output_key<key_of<Args>> || given<key::grad_scale, Args>) || ...)) {
            static_assert(never<Args...>,
                          "a loss on tensors returns its values, and autograd holds its gradients. Remove "
                          "grad, add_grad, grad_scale and out, and call backward on the result");
            return libtorch::refused{};
        } else if constexpr (one_of<trial<Args...>, refused_result>) {
            return libtorch::refused{};
        } else {
            return libtorch::call<Dtypes>(loss_, args...);
        }
    }

    /// The step of a batch that takes several calls, as `Loss::count` gives it.
    template <class... Args>
    auto count(Args&&... args) const {
        const auto counter = [this]<class... Bound>(Bound&&... bound) {
            return loss_.count(std::forward<Bound>(bound)...);
        };
        return detail::libtorch::count(counter, std::forward<Args>(args)...);
    }

private:
    /// The result of one of a call's forms. Trying that first reports a misuse once, and not for each dtype.
    template <class... Args>
    using trial = decltype(std::declval<const Loss&>()(
        detail::libtorch::bind<typename Dtypes::first, float>(std::declval<Args&>())...));

    Loss loss_;
};

/// `loss` as a node of LibTorch's autograd. Each call compiles kernels for every one of the `Dtypes`, by
/// default `kFloat`, `kDouble`, `kHalf` and `kBFloat16`, and throws if its inputs have another.
template <at::ScalarType... Dtypes, detail::libtorch::any_loss Loss>
requires(detail::libtorch::is_real(Dtypes) && ...) constexpr auto for_torch(const Loss& loss) {
    if constexpr (sizeof...(Dtypes) == 0) {
        return torch_loss<Loss, detail::libtorch::real_dtypes>(loss);
    } else {
        return torch_loss<Loss, detail::libtorch::dtypes<Dtypes...>>(loss);
    }
}

}  // namespace xloss
