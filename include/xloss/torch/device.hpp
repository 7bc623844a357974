#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <type_traits>

#include <xloss/reduction/partial_loss.hpp>
#include <xloss/torch/node.hpp>

// What a call on tensors knows of GPUs. <xloss/torch_cuda.hpp> provides the rest, and needs nvcc.

namespace xloss::detail::libtorch {

class tensor_call;

/// A loss's kernels on a GPU. Each call has been described, and its per-element inputs are to have the dtype
/// `element`.
class device_loss {
public:
    /// Whether a tensor lies on such a device.
    virtual bool takes(const at::Tensor& tensor) const = 0;

    /// Returns the value, the examples' values, or for a share a 0.
    virtual at::Tensor forward(tensor_call& c, at::ScalarType element, bool per_example) const = 0;

    /// `upstream` multiplies the gradients, if it is defined.
    virtual void backward(tensor_call& c, at::ScalarType element, const at::Tensor& upstream) const = 0;

    virtual row_count count(tensor_call& c, at::ScalarType element) const = 0;

    virtual device_scaler scaler() const = 0;

    /// Whether autocast would now have a product on such a device take bfloat16.
    virtual bool multiplies_in_bfloat16() const = 0;

    /// Whether a call has ended with an error that has not been thrown.
    virtual bool has_error() const = 0;

    /// Throws that error. With `waits`, the current device finishes first.
    virtual void check_errors(bool waits) const = 0;

protected:
    ~device_loss() = default;
};

/// Which kernels a `device_loss` is compiled with.
enum class device_use { calls, counts, both };

struct no_device {
    template <class Elements, device_use Use, class Kernels>
    static std::shared_ptr<const device_loss> compile(const Kernels& /*kernels*/) {
        return nullptr;
    }
};

/// What compiles a loss's `device_loss`. <xloss/torch_cuda.hpp> specialises it. It is a template argument of
/// all that depends on it, so files with and without that header can share a program.
template <class Loss>
struct device_for : std::type_identity<no_device> {};

}  // namespace xloss::detail::libtorch
